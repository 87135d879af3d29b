"""Gaussian mixtures fitted by expectation-maximisation to standardised rows that may have blanks.

scikit-learn's mixtures take no blanks, and filling them first would understate the variances.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp
from sklearn.cluster import kmeans_plusplus

from pushforward.arrays import Floats
from pushforward.tables.missing.coding import RIDGE

_FOLDS = 3
# A component that accounts for fewer rows than this is dropped.
_LEAST_ROWS = 0.5
_MOST_STEPS = 40
# EM stops when the mean log density of a row gains less than this.
_SETTLED = 3e-3
_SIZES = (1, 2, 3, 5, 8, 12)


@dataclass(frozen=True, eq=False)
class Normals:
    """A mixture with `weights` [k], `means` [k, d] and `covs` [k, d, d]."""

    weights: Floats
    means: Floats
    covs: Floats


def fit_mixture(rows: Floats, rng: np.random.Generator) -> Normals:
    """A mixture for `rows` [n, d], with as many components as held-out rows favour."""
    d = rows.shape[1]
    pooled = _refine(Normals(np.ones(1), np.zeros((1, d)), np.eye(d)[None]), rows, np.eye(d), 1.0)
    filled = _condition(pooled.means[0], pooled.covs[0], rows)[1]
    fold = rng.permutation(len(rows)) % _FOLDS

    def fit(size: int, used: np.ndarray) -> Normals:
        centres = kmeans_plusplus(filled[used], size, random_state=int(rng.integers(2**31)))[0]
        start = Normals(np.full(size, 1 / size), centres, pooled.covs.repeat(size, axis=0))
        return _refine(start, rows[used], pooled.covs[0], d + 2.0)

    scores = {}
    for size in (size for size in _SIZES if size * (d + 2) <= len(rows) / 2):
        scores[size] = sum(_log_density(fit(size, fold != k), rows[fold == k]).sum() for k in range(_FOLDS))
        if max(scores, key=scores.__getitem__) not in list(scores)[-2:]:
            break
    best = max(scores, key=scores.__getitem__, default=1)
    return pooled if best == 1 else fit(best, fold >= 0)


def _refine(mixture: Normals, rows: Floats, prior: Floats, strength: float) -> Normals:
    """EM, with each covariance drawn towards `prior` as if by `strength` more rows."""
    previous, ridge = -np.inf, RIDGE * np.eye(rows.shape[1])
    for _ in range(_MOST_STEPS):
        views = [_condition(mean, cov, rows) for mean, cov in zip(mixture.means, mixture.covs, strict=True)]
        joint = np.log(mixture.weights)[:, None] + [view[0] for view in views]
        total = logsumexp(joint, axis=0)
        if total.mean() - previous < _SETTLED:
            break
        previous, shares = total.mean(), np.exp(joint - total)
        alive = np.flatnonzero(shares.sum(axis=1) >= _LEAST_ROWS)
        means, scatters = zip(*(_moments(*views[k][1:], shares[k]) for k in alive), strict=True)
        counts = shares[alive].sum(axis=1)
        covs = (np.array(scatters) + strength * prior) / (counts + strength)[:, None, None] + ridge
        mixture = Normals(counts / counts.sum(), np.array(means), covs)
    return mixture


def _log_density(mixture: Normals, rows: Floats) -> Floats:
    each = [_condition(mean, cov, rows)[0] for mean, cov in zip(mixture.means, mixture.covs, strict=True)]
    return logsumexp(np.log(mixture.weights)[:, None] + each, axis=0)


# Rows [n] with equally many blanks, where those are [n, b], and their covariances [n, b, b].
_Doubts = list[tuple[np.ndarray, np.ndarray, Floats]]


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
