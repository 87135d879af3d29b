"""Gaussian mixtures fitted by expectation-maximisation to standardised rows that may have blanks.

scikit-learn's mixtures take no blanks, and filling them first would understate the variances.
"""

from dataclasses import dataclass

import numpy as np
from scipy.stats import sem
from sklearn.cluster import kmeans_plusplus
from sklearn.metrics import pairwise_distances_argmin

from pushforward.arrays import Floats
from pushforward.tables.missing.coding import RIDGE

_FOLDS = 3
# A component that accounts for fewer rows than this is dropped.
_LEAST_ROWS = 0.5
# Time and memory grow with the pairs of blanks within rows. Rows beyond this many pairs are left out.
_MOST_PAIRS = 2**21
_MOST_STEPS = 40
# The single normal that starts and regularises every mixture is settled more closely.
_SETTLED, _SETTLED_POOLED = 3e-3, 1e-5
_SIZES = (1, 2, 3, 5, 8, 12)

# Rows [n] with equally many blanks, where those are [n, b], and their covariances [n, b, b].
_Doubts = list[tuple[np.ndarray, np.ndarray, Floats]]


@dataclass(frozen=True, eq=False)
class Normals:
    """A mixture with `weights` [k], `means` [k, d] and `covs` [k, d, d]."""

    weights: Floats
    means: Floats
    covs: Floats


def fit_mixture(rows: Floats, rng: np.random.Generator) -> Normals:
    """A mixture for `rows` [n, d], with more components only where held-out rows clearly favour them."""
    rows, d = rng.permutation(rows), rows.shape[1]
    rows = rows[np.cumsum(np.isnan(rows).sum(axis=1) ** 2) <= _MOST_PAIRS]
    standard = Normals(np.ones(1), np.zeros((1, d)), np.eye(d)[None])
    pooled = _refine(standard, rows, np.eye(d), 1.0, _SETTLED_POOLED)
    _, filled, _ = _condition(pooled.means[0], pooled.covs[0], rows)
    fold = np.arange(len(rows)) % _FOLDS

    def refined(start: Normals, used: np.ndarray) -> Normals:
        return _refine(start, rows[used], pooled.covs[0], d + 2.0, _SETTLED)

    def cross_validated(size: int) -> tuple[list[Normals], Floats]:
        """A fit without each fold, and the log density of every row under the fit that lacked it."""
        kept = [fold != k for k in range(_FOLDS)]
        starts = (_clusters(filled[used], size, pooled.covs[0], rng) if size > 1 else pooled for used in kept)
        fits = list(map(refined, starts, kept))
        return fits, np.concatenate([_log_density(fit, rows[fold == k]) for k, fit in enumerate(fits)])

    sizes = [size for size in _SIZES if size * (d + 2) <= len(rows) / 2]
    if len(sizes) < 2:
        return pooled
    best, (fits, scores) = 0, cross_validated(1)
    for k in range(1, len(sizes)):
        larger, gained = cross_validated(sizes[k])
        if np.mean(gained - scores) > 2 * sem(gained - scores):
            best, fits, scores = k, larger, gained
        elif k - best == 2:
            break
    # A fresh start could end at a worse optimum than those that won.
    return refined(max(fits, key=lambda fit: _log_density(fit, rows).sum()), fold >= 0) if best else pooled


def _clusters(rows: Floats, size: int, prior: Floats, rng: np.random.Generator) -> Normals:
    """A start for EM: the moments of the complete rows nearest to each of some scattered centres."""
    centres = kmeans_plusplus(rows, size, random_state=int(rng.integers(2**31)))[0]
    nearest = pairwise_distances_argmin(rows, centres)
    shares = nearest == np.unique(nearest)[:, None]
    return _maximise(
        [_moments(rows, [], share) for share in shares], shares.sum(axis=1), prior, len(prior) + 2.0
    )


def _maximise(
    moments: list[tuple[Floats, Floats]], counts: Floats, prior: Floats, strength: float
) -> Normals:
    """Components from their means and scatters, each drawn towards `prior` as if by `strength` more rows."""
    means, scatters = map(np.array, zip(*moments, strict=True))
    covs = (scatters + strength * prior) / (counts + strength)[:, None, None] + RIDGE * np.eye(len(prior))
    return Normals(counts / counts.sum(), means, covs)


def _refine(mixture: Normals, rows: Floats, prior: Floats, strength: float, settled: float) -> Normals:
    """EM, until the mean log density of a row gains less than `settled`."""
    previous = -np.inf
    for _ in range(_MOST_STEPS):
        views = [_condition(mean, cov, rows) for mean, cov in zip(mixture.means, mixture.covs, strict=True)]
        joint = np.log(mixture.weights)[:, None] + [view[0] for view in views]
        total = np.logaddexp.reduce(joint)
        if total.mean() - previous < settled:
            break
        previous, shares = total.mean(), np.exp(joint - total)
        alive = np.flatnonzero(shares.sum(axis=1) >= _LEAST_ROWS)
        moments = [_moments(*views[k][1:], shares[k]) for k in alive]
        mixture = _maximise(moments, shares[alive].sum(axis=1), prior, strength)
    return mixture


def _log_density(mixture: Normals, rows: Floats) -> Floats:
    each = [_condition(mean, cov, rows)[0] for mean, cov in zip(mixture.means, mixture.covs, strict=True)]
    return np.logaddexp.reduce(np.log(mixture.weights)[:, None] + each)


def _condition(mean: Floats, cov: Floats, rows: Floats) -> tuple[Floats, Floats, _Doubts]:
    """Under one normal: the log density of each row's known cells but for a constant, the rows with each
    blank at its conditional mean, and the blanks' covariances. Only the blanks' block is inverted."""
    blank, precision = np.isnan(rows), np.linalg.inv(cov)
    apart, counts = np.where(blank, 0, rows - mean), blank.sum(axis=1)
    pull, log_volume = apart @ precision, np.full(len(rows), np.linalg.slogdet(cov)[1])
    doubts: _Doubts = []
    for count in np.unique(counts[counts > 0]):
        which = np.flatnonzero(counts == count)
        at = blank[which].nonzero()[1].reshape(-1, count)
        covs = np.linalg.inv(precision[at[:, :, None], at[:, None, :]])
        apart[which[:, None], at] = -np.einsum("nij,nj->ni", covs, pull[which[:, None], at])
        log_volume[which] -= np.linalg.slogdet(covs)[1]
        doubts.append((which, at, covs))
    return -(np.einsum("ni,ni->n", apart, pull) + log_volume) / 2, mean + apart, doubts


def _moments(filled: Floats, doubts: _Doubts, weights: Floats) -> tuple[Floats, Floats]:
    """The weighted mean of the rows, and their expected scatter about it."""
    d, mean = filled.shape[1], weights @ filled / weights.sum()
    scatter = (weights * (filled - mean).T) @ (filled - mean)
    for which, at, covs in doubts:
        cells, added = d * at[:, :, None] + at[:, None, :], weights[which, None, None] * covs
        scatter += np.bincount(cells.ravel(), added.ravel(), d * d).reshape(d, d)
    return mean, (scatter + scatter.T) / 2
