"""Many rows at once, where one at a time would spend longer on set-up than on arithmetic.

Each function gives the question's columns [rows, columns]. A row whose first number is NaN is not answered,
and is left to `propagate`.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from scipy.special import ndtr, ndtri, softmax

from pushforward.analysis.propagate_moments import propagate_moments
from pushforward.arrays import Floats
from pushforward.graph.network import Network
from pushforward.methods.sampling.points import Points
from pushforward.methods.sampling.sampler import Sampler
from pushforward.methods.sampling.schedule import REPLICATES
from pushforward.methods.sampling.work import network_operations
from pushforward.results.distribution import class_scores
from pushforward.results.info import Estimate
from pushforward.results.sampled_errors import average, proportion, with_unseen
from pushforward.results.sampled_marginal import sample_moments, sample_quantiles
from pushforward.tables.job import Job, Reading
from pushforward.tables.questions import Classification, Limit, Regression, in_stds

# Up to this rank `auto` may have an exact answer, which is worth its set-up.
_EXACT_RANK = 3
# A sample of at least this many points over tol settles most rows.
_POINTS_PER_TOL = 32
# A pilot pays for itself on a sample that takes more operations or memory than these.
_TRIFLING_OPERATIONS, _MOST_VALUES = 2**26, 2**15
_CLASS_POINTS = 2**11


def by_moments(job: Job, readings: Sequence[Reading]) -> Floats:
    """Rows through a method that takes their means and covariances, and gives normal outputs."""
    question = job.question
    mean, std = (np.array(part) for part in zip(*readings, strict=True))
    cov = std**2 if job.noise.correlation is None else job.noise.cov(std)
    with torch.no_grad():
        found = propagate_moments(question.net, torch.tensor(mean), torch.tensor(cov), job.settings.method)
    means, covs = (tensor.numpy() for tensor in found)
    finite = np.isfinite(means).all(1) & np.isfinite(covs).all((1, 2))
    numbers = np.full((len(mean), len(question.columns)), np.nan)
    if isinstance(question, Classification):
        numbers[finite, :-1] = _class_probabilities(means[finite], covs[finite], len(question.classes))
    else:
        stds = np.sqrt(covs[finite].diagonal(axis1=1, axis2=2))
        outputs = zip(means[finite].T, stds.T, question.limits, strict=True)
        numbers[finite] = np.hstack([_normal_columns(*output, question.levels) for output in outputs])
    return numbers


def sampling_is_cheap(net: Network, tol: float) -> bool:
    """Whether a sample that is ample for `tol` costs less than finding out how small it could be."""
    size = REPLICATES * _points(tol)
    return size * network_operations(net) <= _TRIFLING_OPERATIONS and size * net.outputs.size <= _MOST_VALUES


def by_sampling(job: Job, readings: Sequence[Reading]) -> Floats:
    """An ample Sobol sample for each row, with no pilot and with the statistics of all rows taken together.

    It answers the rows that have no exact answer, if one doubling brings all their numbers within `tol`.
    """
    question, net, tol = job.question, job.question.net, job.settings.tol
    laws = [job.law(reading) for reading in readings]
    # Class probabilities are means of a smooth function, which need fewer points than quantiles.
    ample = _points(tol if isinstance(question, Regression) else 2 * tol)
    numbers = np.full((len(laws), len(question.columns)), np.nan)
    samplers = {
        row: Sampler(net, law, tol, job.seed(readings[row]), sobol=True)
        for row, law in enumerate(laws)
        if law.variates > _EXACT_RANK
    }
    rows = np.array(list(samplers))
    values = np.empty((len(rows), net.outputs.size, REPLICATES, 0))
    for points in (ample, 2 * ample):
        if len(rows) == 0:
            break
        values = _extended(values, [samplers[row] for row in rows.tolist()], points)
        if isinstance(question, Regression):
            columns, settled = _sampled_outputs(question, values, tol)
        else:
            columns, settled = _sampled_classes(values, tol)
        numbers[rows[settled]] = columns[settled]
        rows, values = rows[~settled], values[~settled]
    return numbers


def _extended(values: Floats, samplers: Sequence[Sampler], points: int) -> Floats:
    """The values [rows, outputs, replicates, points], of which the first are known already."""
    longer, known = np.empty((*values.shape[:3], points)), values.shape[3]
    longer[..., :known] = values
    for row, sampler in zip(longer, samplers, strict=True):
        row[..., known:] = sampler.outputs(range(REPLICATES), known, points).reshape(len(row), REPLICATES, -1)
    return longer


def _sampled_outputs(question: Regression, values: Floats, tol: float) -> tuple[Floats, np.ndarray]:
    """The columns from values [rows, outputs, replicates, points], and which rows are within `tol`."""
    levels = question.levels
    blocks = [_sample_columns(values[:, k], limits, levels) for k, limits in enumerate(question.limits)]
    return np.hstack(blocks), np.all([_is_settled(block, tol) for block in blocks], axis=0)


def _sampled_classes(logits: Floats, tol: float) -> tuple[Floats, np.ndarray]:
    """The same for a classifier."""
    by_replicate = softmax(class_scores(logits.transpose(2, 0, 3, 1)), axis=3).mean(axis=2)
    chances, errors = with_unseen(average(by_replicate), REPLICATES * logits.shape[3])
    error = errors.max(axis=1)
    return np.column_stack([chances, error]), error <= tol


def _is_settled(columns: Floats, tol: float) -> np.ndarray:
    """Which rows of one output are within `tol`. One with no spread may only have missed where it moves."""
    std, tail_errors, error = columns[:, 1], columns[:, 5::2], columns[:, -1]
    return (std > 0) & (tail_errors <= tol).all(axis=1) & (error <= tol)


def _points(tol: float) -> int:
    """The points in each replicate: a power of two."""
    return 1 << int(max(_POINTS_PER_TOL / tol / REPLICATES, 32) - 1).bit_length()


def _normal_columns(mean: Floats, std: Floats, limits: Sequence[Limit], levels: Floats) -> Floats:
    def chance(limit: Limit) -> Estimate:
        excess = mean - limit.value
        score = np.divide(excess, std, out=np.where(excess > 0, np.inf, -np.inf), where=std > 0)
        return Estimate(ndtr(score if limit.side == "above" else -score), unknown)

    unknown = np.where(std > 0, np.nan, 0.0)
    ends = [mean + std * z for z in ndtri(levels)]
    return _columns(mean, std, ends, map(chance, limits), unknown)


def _sample_columns(values: Floats, limits: Sequence[Limit], levels: Floats) -> Floats:
    """The columns of one output from its values [rows, replicates, points]."""

    def chance(hits: np.ndarray) -> Estimate:
        return proportion(hits.sum(axis=2, dtype=np.int32).T.astype(float), values.shape[2])

    values = np.ascontiguousarray(values)
    mean, std = sample_moments(values)
    ends = np.array([sample_quantiles(row.reshape(-1), levels) for row in values]).T
    end_errors = [chance(values <= end[:, None, None]).error for end in ends]
    error = np.max([in_stds(np.maximum(mean.error, std.error), mean.value, std.value), *end_errors], axis=0)
    tails = (chance(values > value if side == "above" else values <= value) for side, value in limits)
    return _columns(mean.value, std.value, ends, tails, error)


def _columns(
    mean: Floats, std: Floats, ends: Iterable[Floats], tails: Iterable[Estimate], error: Floats
) -> Floats:
    return np.column_stack([mean, std, *ends, *(column for tail in tails for column in tail), error])


def _class_probabilities(means: Floats, covs: Floats, classes: int) -> Floats:
    """The mean softmax of normal logits, over Sobol points that all the rows share."""
    values, vectors = np.linalg.eigh(covs)
    roots = (vectors * np.sqrt(values.clip(0))[:, None, :])[..., ::-1]
    z = Points(means.shape[1], 0).normal(range(1), 0, _CLASS_POINTS)[0].T
    logits = ((mean[:, None] + root @ z).T for mean, root in zip(means, roots, strict=True))
    return np.reshape([softmax(class_scores(y), axis=1).mean(0) for y in logits], (-1, classes))
