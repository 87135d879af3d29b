import math
from contextlib import contextmanager

import pytest

from pushforward.tables import workers


@contextmanager
def watching_rows(interrupt_at=math.inf):
    """The rows that are computed, from 0. Ctrl-C comes with the first chunk that starts at `interrupt_at` or later."""
    computed, answer = [], workers.answer_chunk

    def watched(job, chunk):
        if chunk.start >= interrupt_at:
            raise KeyboardInterrupt
        computed.extend(range(chunk.start, chunk.start + len(chunk.rows)))
        return answer(job, chunk)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(workers, "answer_chunk", watched)
        yield computed
