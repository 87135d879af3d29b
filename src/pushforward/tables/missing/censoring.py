"""Readings such as "<0.5": the law of a blank, cut at a limit."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri, ndtri_exp, softmax

from pushforward.arrays import Floats, Ints
from pushforward.laws.curve import Curve

# The normal scores at which cut normals are tabulated, and their weights.
_GRID = np.linspace(-5, 5, 81)
_GRID_WEIGHTS = softmax(-(_GRID**2) / 2)
_LEAST_SHRINKING = 1e-8
_SWEEPS = 20

# For each feature whose cell is such as "<0.5", the least and the greatest value, or score, that it can have.
Limits: TypeAlias = Mapping[int, tuple[float, float]]


class Cut(NamedTuple):
    """A mixture of normals, and for each feature that was cut the curve from its score to the cut one."""

    weights: Floats
    means: Floats
    covs: Floats
    warps: dict[int, Curve]


def cut(weights: Floats, means: Floats, covs: Floats, features: Ints, limits: Limits) -> Cut:
    """A mixture with `means` [n, d] and `covs` [n, d, d] over rising `features` [d], given their `limits`.

    Each normal takes the moments of its cut self, and a warp then gives the coordinate its cut distribution.
    With one limit that distribution and those moments are exact; several are taken in turn.
    """
    log_weights, sites = np.log(weights), {}
    for feature, (low, high) in limits.items():
        j = features.searchsorted(feature)
        mean, variance = means[:, j], covs[:, j, j]
        log_masses, z = _cut_normals(mean[:, None], np.sqrt(variance)[:, None], low, high, _GRID)
        shift = z @ _GRID_WEIGHTS
        shrinking = ((z - shift[:, None]) ** 2 @ _GRID_WEIGHTS).clip(_LEAST_SHRINKING, 1)
        pull = covs[:, j] / np.sqrt(variance)[:, None]
        means = means + pull * shift[:, None]
        covs = covs - pull[:, None] * pull[..., None] * (1 - shrinking)[:, None, None]
        log_weights = log_weights + log_masses[:, 0]
        sites[feature] = j, 1 / covs[:, j, j] - 1 / variance, means[:, j] / covs[:, j, j] - mean / variance
    weights, warps = softmax(log_weights), {}
    for feature, (j, precision, pull) in sites.items():
        # Taking this limit's own effect out again leaves the normal that all the other limits give.
        mean, variance = means[:, [j]], covs[:, [j], j]
        uncut = 1 / (1 / variance - precision[:, None])
        centre, std = uncut * (mean / variance - pull[:, None]), np.sqrt(uncut)
        within = centre + std * _cut_normals(centre, std, *limits[feature], _GRID)[1]
        scores, values = (_quantiles(weights, each) for each in (mean + np.sqrt(variance) * _GRID, within))
        warps[feature] = Curve.through(scores, values.clip(*limits[feature]), (0, 0))
    return Cut(weights, means, covs, warps)


def with_censored_drawn(train: Floats, lows: Floats, highs: Floats, rng: np.random.Generator) -> Floats:
    """The rows [n, d], in which each NaN with a finite limit is drawn from a censored regression on the others.

    Left blank, they would pass for values like the rest. The regression is of logarithms if all is positive.
    """
    train, censored = train.copy(), np.isfinite(lows) | np.isfinite(highs)
    for j in np.flatnonzero(censored.any(axis=0) & ~np.isnan(train).all(axis=0)):
        used = censored[:, j] | ~np.isnan(train[:, j])
        own, low, high = censored[used, j], lows[censored[:, j], j], highs[censored[:, j], j]
        y = train[used, j]
        y[own] = np.where(np.isfinite(low), low, high)
        if positive := y.min() > 0:
            y, low, high = np.log(y), np.log(low.clip(np.finfo(float).tiny)), np.log(high)
        x = _standardised(np.delete(train[used], j, axis=1))
        solver = np.linalg.solve(x.T @ x + np.eye(x.shape[1]), x.T)
        freedom = max(len(y) - 1 - np.sum(x * solver.T), 1)
        for _ in range(_SWEEPS):
            expected = y.mean() + x @ (solver @ (y - y.mean()))
            std = np.sqrt(np.sum((y - expected) ** 2) / freedom) or 1.0
            z = _cut_normals(expected[own], std, low, high, rng.standard_normal(len(low)))[1]
            y[own] = expected[own] + std * z
        drawn, known = np.exp(y[own]) if positive else y[own], train[~np.isnan(train[:, j]), j]
        if known.min() >= 0:
            drawn = drawn.clip(0)
        if (known % 1 == 0).all():
            drawn = np.where(np.isfinite(lows[censored[:, j], j]), np.ceil(drawn), np.floor(drawn))
        train[censored[:, j], j] = drawn
    return train


def _standardised(x: Floats) -> Floats:
    filled = np.ma.masked_invalid(x)
    return ((filled - filled.mean(axis=0)) / filled.std(axis=0)).filled(0)


def _cut_normals(
    mean: Floats, std: Floats | float, low: Floats | float, high: Floats | float, z: Floats
) -> tuple[Floats, Floats]:
    """The log probability of [low, high], and the standard scores in it that have the ranks of z."""
    start, stop = (low - mean) / std, (high - mean) / std
    # Only the lower tail keeps its digits.
    side = np.where(start + stop > 0, -1.0, 1.0)
    near, far = (
        log_ndtr(np.maximum(side * start, side * stop)),
        log_ndtr(np.minimum(side * start, side * stop)),
    )
    levels = np.logaddexp(far + log_ndtr(-side * z), near + log_ndtr(side * z))
    log_mass = near + np.log(-np.expm1(np.minimum(far - near, -1e-300)))
    return log_mass, (side * ndtri_exp(levels)).clip(start, stop)


def _quantiles(weights: Floats, tables: Floats) -> Floats:
    """The quantiles at `_GRID` of a mixture whose components have the quantiles `tables` [n, grid] there."""
    points = np.unique(tables)
    below = weights @ np.array([ndtr(np.interp(points, table, _GRID, -np.inf, np.inf)) for table in tables])
    return np.interp(_GRID, ndtri(below.clip(1e-12, 1 - 1e-12)), points)
