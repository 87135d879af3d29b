"""The answers to a chunk of rows. A bad row gets its reason in `status`, and the others finish."""

import math
import warnings
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pushforward import methods
from pushforward.analysis.budget import budget, measure_next
from pushforward.analysis.probability import probability
from pushforward.errors import ConvergenceWarning, PushforwardError, UnsupportedError
from pushforward.tables.batches import by_moments
from pushforward.tables.job import Chunk, Job, Reading
from pushforward.tables.questions import NEGLIGIBLE, TAIL_RTOL, Regression, Tail
from pushforward.tables.sampled_rows import sample_row

OK, NOT_CONVERGED, ERROR = "ok", "not converged", "error"

# An absurd row can break a numerical routine in ways that no check foresaw. That must not cost the others.
_ROW_FAULTS = (PushforwardError, ArithmeticError, ValueError, RuntimeError)


class Draft(NamedTuple):
    """A row's numbers so far, the method that gave them, and in what they fall short of the tolerance."""

    numbers: list[float]
    method: str
    shortfalls: list[str]

    @property
    def status(self) -> str:
        return f"{NOT_CONVERGED}: {'; '.join(self.shortfalls)}" if self.shortfalls else OK


def answer_chunk(job: Job, chunk: Chunk) -> pa.RecordBatch:
    """One row of `job.schema` for each row of the chunk."""
    readings: dict[int, Reading] = {}
    faults: dict[int, Exception] = {}
    for position, row in enumerate(chunk.rows):
        try:
            readings[position] = job.read(row)
        except PushforwardError as fault:
            faults[position] = fault
    numbers = np.full((len(chunk.rows), len(job.number_columns)), np.nan)
    texts = {name: [""] * len(chunk.rows) for name in ("measure_next", "method", "status")}
    # Shortfalls and overflows are reported by row, in `status`.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), np.errstate(all="ignore"):
        drafts = _draft_together(job, readings)
        for position, reading in readings.items():
            try:
                draft, texts["measure_next"][position] = _finish(job, reading, drafts.get(position))
            except _ROW_FAULTS as fault:
                faults[position] = fault
                continue
            numbers[position], texts["method"][position] = draft.numbers, draft.method
            texts["status"][position] = draft.status
    # A method that takes none of the first rows is the wrong method; the rows are not at fault.
    if chunk.start == 0 and readings and all(isinstance(faults.get(k), UnsupportedError) for k in readings):
        raise faults[min(readings)]
    for position, cause in faults.items():
        reason = cause if isinstance(cause, PushforwardError) else f"the computation failed: {cause!r}"
        texts["status"][position] = f"{ERROR}: row {chunk.start + position + 1}, {reason}"
    columns = [pa.array(column, mask=np.isnan(column)) for column in numbers.T]
    return pa.record_batch(columns + [texts[name] for name in job.text_columns], schema=job.schema)


def _draft_together(job: Job, readings: dict[int, Reading]) -> dict[int, Draft]:
    """Drafts of the rows that a moment method can take in one batch."""
    complete = {k: reading for k, reading in readings.items() if not reading.has_blanks}
    if not (job.batches_moments and complete):
        return {}
    name = methods.resolve(job.settings.method).name
    answered = zip(complete, _around_faults(job, list(complete.values())), strict=True)
    return {k: Draft(numbers, name, []) for k, numbers in answered if not math.isnan(numbers[0])}


def _around_faults(job: Job, rows: list[Reading]) -> list[list[float]]:
    """The batch's answers, halving it until a row that it refuses stands alone, to be explained later."""
    with suppress(*_ROW_FAULTS):
        return by_moments(job, rows).tolist()
    if len(rows) == 1:
        return [[math.nan]]
    return _around_faults(job, rows[: len(rows) // 2]) + _around_faults(job, rows[len(rows) // 2 :])


def _draft_alone(job: Job, reading: Reading) -> Draft:
    if (components := job.components(reading)) and (
        numbers := sample_row(job.question, components, job.settings.tol, job.seed(reading))
    ):
        return Draft(numbers, "sobol", [])
    y = job.propagate(reading)
    return Draft(
        job.question_for(reading).summarise(y), y.info.method, [] if y.info.converged else [y.info.shortfall]
    )


def _finish(job: Job, reading: Reading, draft: Draft | None) -> tuple[Draft, str]:
    """A row's whole answer, and the blank that is most worth measuring."""
    question, draft = job.question, draft or _draft_alone(job, reading)
    if isinstance(question, Regression) and (tails := question.rare_tails(draft.numbers)):
        _sharpen(job, reading, draft, tails)
    return draft, _add_budget(job, reading, draft) if job.settings.budget else ""


def _sharpen(job: Job, reading: Reading, draft: Draft, tails: list[Tail]) -> None:
    """Compute rare events again, to a relative error."""
    (net, law), seed = job.problem(reading), job.seed(reading)
    for column, output, (side, value) in tails:
        above, below = (value, None) if side == "above" else (None, value)
        p = probability(net, law, above=above, below=below, output=output, rtol=TAIL_RTOL, seed=seed)
        draft.numbers[column : column + 2] = p.value, p.error
        if not p.converged and p.value + p.error > NEGLIGIBLE:
            draft.shortfalls.append(f"{job.number_columns[column]} is known only to within {p.error:.2g}")


def _add_budget(job: Job, reading: Reading, draft: Draft) -> str:
    """Extend the draft by the shares. Returns the name of the blank to measure next, if there is one."""
    (net, law), seed = job.problem(reading), job.seed(reading)
    for output, _ in job.budgets:
        found = budget(net, law, output, seed=seed)
        draft.numbers.extend(found.shares[job.varying])
        if not found.converged:
            draft.shortfalls.append(f"the shares are known only to within {found.error.max():.2g}")
    blanks = np.setdiff1d(np.flatnonzero(np.isnan(reading.values)), job.undrawn(reading))
    return job.features.names[measure_next(net, law, blanks, seed=seed)] if len(blanks) else ""
