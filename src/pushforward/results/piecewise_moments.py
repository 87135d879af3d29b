"""The mean and covariance of outputs that are affine on each of many regions, with bounds on their errors."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from pushforward.arrays import Floats
from pushforward.errors import WorkLimitError
from pushforward.results.info import Estimate
from pushforward.results.regions import Regions


class Moments(NamedTuple):
    mean: Estimate
    std: Estimate
    cov: Estimate


def estimate_moments(parts: Sequence[Regions], tol: float) -> Moments:
    """The moments, from a wider domain if what lies outside this one could move them by more than `tol`.

    That happens in deep networks, where the only bound on the outputs out there is very loose.
    """
    mean, cov = _mean_and_cov(parts)
    variance = np.diag(cov)
    outside = sum(part.domain.lost * _reach(part, mean) ** 2 for part in parts if part.widen)
    excess = np.max(outside / np.where(variance > 0, variance, np.inf)) / tol
    if 0.5 < excess < np.inf:
        with suppress(WorkLimitError):
            parts = [part.widen(0.01 / excess) if part.widen else part for part in parts]
            mean, cov = _mean_and_cov(parts)
    return _with_errors(parts, mean, cov)


def _mean_and_cov(parts: Sequence[Regions]) -> tuple[Floats, Floats]:
    total = sum(part.domain.moments[:, 0, 0].sum() for part in parts)
    # Measuring from a typical value first keeps a tiny spread on a large mean.
    typical = parts[0].maps[parts[0].domain.moments[:, 0, 0].argmax(), :, 0]
    centred = [part.maps.copy() for part in parts]
    step, cov = np.zeros(len(typical)), np.zeros((len(typical), len(typical)))
    for part, maps in zip(parts, centred, strict=True):
        maps[:, :, 0] -= typical
        step += np.einsum("cot,ct->o", maps, part.domain.moments[:, 0]) / total
    for part, maps in zip(parts, centred, strict=True):
        maps[:, :, 0] -= step
        cov += np.tensordot(maps @ part.domain.moments, maps, axes=([0, 2], [0, 2])) / total
    return typical + step, (cov + cov.T) / 2


def _reach(part: Regions, mean: Floats) -> Floats:
    """How far from the mean the outputs of the lost probability may be."""
    middle, half_width = part.lost_outputs
    return abs(middle - mean) + half_width


def _with_errors(parts: Sequence[Regions], mean: Floats, cov: Floats) -> Moments:
    std = np.sqrt(np.diag(cov).clip(0))
    mean_error, squared_slack, variance_error = np.zeros((3, len(std)))
    for part in parts:
        if part.slack is not None:
            mean_error += abs(part.domain.masses) @ part.slack
            squared_slack += abs(part.domain.masses) @ part.slack**2
        if part.domain.doubt is not None:
            distances = abs(part.ranges - mean).max(0)
            mean_error += part.domain.doubt @ distances
            variance_error += part.domain.doubt @ np.maximum(distances, std) ** 2
        if part.domain.lost > 0:
            reach = _reach(part, mean)
            mean_error += part.domain.lost * reach
            variance_error += part.domain.lost * np.maximum(reach, std) ** 2
    slack = np.sqrt(squared_slack)
    lowest, highest = np.sqrt((std**2 - variance_error).clip(0)), np.sqrt(std**2 + variance_error)
    from_measure = np.sqrt(variance_error).clip(max=1e150)
    return Moments(
        Estimate(mean, mean_error),
        Estimate(std, slack + np.maximum(std - lowest, highest - std)),
        Estimate(
            cov, np.outer(std + slack, slack) + np.outer(slack, std) + np.outer(from_measure, from_measure)
        ),
    )
