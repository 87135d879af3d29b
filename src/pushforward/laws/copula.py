"""The Gaussian copula: its density, and the correlations that it gives to inputs with any marginals."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from pushforward.arrays import Floats
from pushforward.laws.marginals import Continuous, Scalar

_TERMS = 128
# The normal score that stands for an end of a bounded marginal, where the true one is infinite.
_FURTHEST = 8.5


def joint_density(marginals: Sequence[Continuous], correlation: Floats, x: Floats) -> Floats:
    """The density [n] at x [n, marginals], up to a constant. `correlation` has full rank."""
    density = np.prod([marginal.pdf(column) for marginal, column in zip(marginals, x.T, strict=True)], axis=0)
    linked = np.flatnonzero(np.count_nonzero(correlation, axis=0) > 1)
    if len(linked) == 0:
        return density
    scores = np.column_stack([marginals[k].to_normal(x[:, k]) for k in linked.tolist()]).clip(
        -_FURTHEST, _FURTHEST
    )
    excess = np.linalg.inv(correlation[np.ix_(linked, linked)]) - np.eye(len(linked))
    return density * np.exp(-0.5 * (scores @ excess * scores).sum(axis=1))


def pearson(marginals: Sequence[Scalar], correlation: Floats) -> Floats:
    """The correlations of the inputs themselves, given those of their normal scores.

    By Mehler's formula they are a power series in the scores' correlation, whose coefficients are products of
    the marginals' Hermite coefficients. Continuous marginals get about six digits, and discrete ones three.
    """
    z, weights, hermite = _quadrature()
    values = np.array([_at_nodes(marginal, z) for marginal in marginals])
    values -= (values @ weights)[:, None]
    values /= np.sqrt(values**2 @ weights)[:, None]
    weighted = values * weights
    series = np.zeros_like(correlation)
    for coefficients in (hermite @ weighted.T)[::-1]:
        series = correlation * (series + np.outer(coefficients, coefficients))
    # At a correlation of 1 or -1 the series is slow, and one integral does instead.
    perfect = np.where(correlation > 0, weighted @ values.T, weighted @ values[:, ::-1].T)
    return np.where(abs(correlation) >= 1, perfect, series)


def _at_nodes(marginal: Scalar, z: Floats) -> Floats:
    """The quantiles at evenly spaced z. A step between two nodes is shared between them."""
    if isinstance(marginal, Continuous):
        return marginal.from_normal(z)
    around = z[:, None] + (z[1] - z[0]) * (np.arange(16) - 7.5) / 16
    return marginal.from_normal(around.ravel()).reshape(around.shape).mean(axis=1)


@cache
def _quadrature() -> tuple[Floats, Floats, Floats]:
    """A trapezoid rule for the standard normal, and the orthonormal Hermite polynomials from degree 1."""
    z = np.linspace(-10, 10, 4096)
    weights = np.exp(-z * z / 2)
    hermite = [np.ones_like(z), z]
    for k in range(1, _TERMS):
        hermite.append((z * hermite[k] - np.sqrt(k) * hermite[k - 1]) / np.sqrt(k + 1))
    return z, weights / weights.sum(), np.array(hermite[1:])
