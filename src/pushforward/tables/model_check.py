"""Checking the model once for a whole table, on rows from the table's extremes."""

from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np

from pushforward.analysis.problem import probes
from pushforward.arrays import Floats
from pushforward.errors import PushforwardError
from pushforward.frontends.origin import Origin
from pushforward.graph.folding import frozen
from pushforward.graph.network import Network
from pushforward.tables.job import Job, Reading
from pushforward.tables.questions import choose_question
from pushforward.tables.reading import Table

# A graph has no branches, so its first rows do. A model in its own runtime is slow enough to read them all.
_FIRST_ROWS = 128
_MOST_COLUMNS = 8


def checked_job(job: Job, net: Network, table: Table) -> Job:
    """The job with the network that is right on this table."""
    whole = net.input.whole
    if not isinstance(net.origin, Origin):
        return job
    points: list[Floats] = []
    for reading in _extreme_readings(job, table, None if net.is_foreign else _FIRST_ROWS):
        with suppress(PushforwardError), np.errstate(all="ignore"):
            drawn = probes(job.law(reading))
            points.append(drawn[[2 + len(points) % 4]] if points else drawn)
    if not points:
        return job
    checked = net.origin.checked(np.vstack(points), fractional=not whole.isdisjoint(job.noise.sources))
    return replace(job, question=choose_question(frozen(checked), job.settings.spec))


def _extreme_readings(job: Job, table: Table, most_rows: int | None) -> list[Reading]:
    """The rows with the least and the greatest value of some columns, and of the sum of all."""
    watched = job.varying[:_MOST_COLUMNS]
    records, holders = np.full(2 * len(watched) + 2, -np.inf), dict[int, Reading]()
    for row in islice(table.rows(), most_rows):
        with suppress(PushforwardError):
            reading = job.read(row)
            values = [*(reading.values[k] for k in watched), sum(v for v in reading.values if v == v)]
            scores = np.array([*values, *(-value for value in values)])
            holders.update(dict.fromkeys((scores > records).nonzero()[0].tolist(), reading))
            records = np.fmax(records, scores)
    return list({id(reading): reading for reading in holders.values()}.values())
