"""Guaranteed bounds on the probability of an event, by branch and bound over boxes of the inputs."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from pushforward.arrays import Floats
from pushforward.errors import UnsupportedError, WorkLimitError
from pushforward.graph.conditions import ALWAYS, NEVER, Limit
from pushforward.graph.criteria import Criterion
from pushforward.graph.lowering import needs_values
from pushforward.graph.stages import OUTPUT, Stages
from pushforward.laws.base import Law
from pushforward.laws.independent import IndependentPart, independent_parts
from pushforward.laws.rows import Frames
from pushforward.methods.bounds.axes import Axes, is_bounded
from pushforward.methods.bounds.circuits import (
    METHOD,
    Lowered,
    axes_read,
    entries_of,
    hidden_arrays,
    lowered,
    turned,
)
from pushforward.methods.bounds.gates import flattened
from pushforward.methods.bounds.layout import Circuit
from pushforward.methods.bounds.rounds import MOST_BYTES, BoxQueue, Territory
from pushforward.progress import Progress

# So few boxes are over before a thread has started, or turned axes have paid.
_FEW_BOXES = 256
# The share of the time that tables of quantiles may take, and the turning of axes too.
_PREPARATION = 0.2
_TICK = 0.1
_INTERRUPTED = "interrupted"


class Bounds(NamedTuple):
    """`boxes` were bounded. `shortfall` is "" if the goal was met, and else the cause."""

    lower: float
    upper: float
    boxes: int
    shortfall: str

    @property
    def interrupted(self) -> bool:
        return self.shortfall == _INTERRUPTED


def fits_in_boxes(law: Law) -> bool:
    """Whether boxes can cover all of it, and so prove that an event is impossible."""
    try:
        return all(is_bounded(own) for part in independent_parts(law, METHOD) for own in part.variables)
    except UnsupportedError:
        return False


def bound_probability(
    criterion: Criterion,
    law: Law,
    *,
    atol: float,
    rtol: float,
    max_seconds: float = math.inf,
    max_boxes: int | None = None,
) -> Bounds:
    """Narrow the bounds until they are `atol` apart, or half that gap is `rtol` times their middle.

    `max_seconds` is on the clock, and leaves out the loading or compiling of kernels. Without it the result is the
    same on any number of threads. Ctrl-C gives the bounds so far.

    Raises:
        UnsupportedError: An op has no rule, or the law has no independent form.
    """
    if criterion.condition in (ALWAYS, NEVER):
        holds = float(criterion.condition == ALWAYS)
        return Bounds(holds, holds, 0, "")
    started, most = time.monotonic(), math.inf if max_boxes is None else max_boxes
    parts = independent_parts(law, METHOD, apart=needs_values(criterion.net))
    # The first is lowered now, so that a refusal need not wait for the kernels.
    forms = chain([lowered(criterion.net, parts[0])], (lowered(criterion.net, part) for part in parts[1:]))
    seconds = max_seconds - (time.monotonic() - started)
    _load_kernels()
    deadline, queue = time.monotonic() + seconds, BoxQueue()

    def is_enough(lower: float, upper: float) -> bool:
        return upper - lower <= max(atol, rtol * (lower + upper))

    def search() -> str:
        # A table's cells leave a gap of about 3 / cells, or 200 / cells of a rare event's probability.
        cells = min(16 * most, 64 * len(law.uncertain) / max(atol, rtol / 32, 1e-300))
        added = _fill(queue, criterion, parts, forms, cells, most > _FEW_BOXES, deadline)
        return queue.narrow(is_enough, most) if added else "stop"

    few = most <= _FEW_BOXES and deadline == math.inf
    ending, interrupted = (search(), False) if few else _watched(search, queue, deadline)
    gap = queue.upper - queue.lower
    if ending == "stop":
        ending = _INTERRUPTED if interrupted else "time"
    elif ending == "floor":
        ending = "the far tails" if 2 * (queue.outside + queue.misplaced) > gap else "round-off"
        ending = "the tables of quantiles" if queue.misplaced and gap > 1e3 * queue.misplaced else ending
    return Bounds(queue.lower, queue.upper, queue.boxes, ending)


def _fill(
    queue: BoxQueue,
    criterion: Criterion,
    parts: Sequence[IndependentPart],
    forms: Iterable[Lowered],
    cells: float,
    turn: bool,
    deadline: float,
) -> bool:
    """Add every part to the queue, unless it is stopped first."""
    allowed = _PREPARATION * (deadline - time.monotonic())
    every = Axes([variable for part in parts for variable in part.variables], cells, allowed)
    shared, size, turning_ends = dict[int, tuple[Stages, Floats, Floats]](), 0, time.monotonic() + allowed
    for part, (net, stages, frames) in zip(parts, forms, strict=True):
        if queue.stopped:
            return False
        if turn and time.monotonic() < turning_ends:
            frames.factors[0] = turned(criterion._replace(net=net), part)
        if id(stages) not in shared:
            shared[id(stages)] = stages, *hidden_arrays(stages)
            size += stages.weights.nbytes + shared[id(stages)][1].nbytes
        space, axes = every.space(part.variables)
        entries = entries_of(stages, frames, np.array([axis.size for axis in axes], float))
        gates = flattened(criterion.condition, axes_read(stages, frames))
        circuit = Circuit(entries, *shared[id(stages)][1:], *gates)
        if (size := size + circuit.entries.nbytes) > MOST_BYTES and len(parts) > 1:
            raise WorkLimitError(
                f"Method {METHOD!r} would need over {MOST_BYTES >> 20} MiB for the {len(parts):,} parts of this law "
                "or ensemble. Use method 'auto' for an estimate."
            )
        queue.add(Territory(part.weight, circuit, space), axes)
    return True


def _watched(search: Callable[[], str], queue: BoxQueue, deadline: float) -> tuple[str, bool]:
    """Search on another thread, since a kernel sees neither the clock nor Ctrl-C. Also returns whether that came."""
    interrupted, shown = False, 0
    with Progress("Boxes") as progress, ThreadPoolExecutor(1) as pool:
        try:
            running = pool.submit(copy_context().run, search)
            while (left := deadline - time.monotonic()) > 0 and not wait([running], min(left, _TICK)).done:
                progress.description = f"Between {queue.lower:.6g} and {queue.upper:.6g}; boxes"
                progress.advance(-shown + (shown := queue.boxes))
        except KeyboardInterrupt:
            interrupted = True
        finally:
            queue.stop()
    return running.result(), interrupted


@cache
def _load_kernels() -> None:
    """By bounding a constant."""
    stages = Stages(np.array([[0, 1, 0, 0, 0, OUTPUT]]), np.zeros((1, 1)), np.zeros(0), *np.zeros((3, 1)))
    frames, queue = Frames(np.zeros((1, 0)), np.zeros((1, 0), int), np.zeros((1, 0, 0))), BoxQueue()
    circuit = Circuit(
        entries_of(stages, frames, np.zeros(0)), *hidden_arrays(stages), *flattened(Limit(0, 1.0, 1.0), [0])
    )
    queue.add(Territory(1.0, circuit, Axes([], 0, 0).space([])[0]), [])
    queue.narrow(float.__eq__, 1)
