"""The variance of a sum of ramps and parabolas of correlated normals, beyond its linear part.

This is what a moment method computes for one layer, but without truncation, so that it can serve as a control.
"""

import math
from typing import NamedTuple

import numpy as np

from pushforward.arrays import Floats

# With so many nodes, the covariance of two ramps is right to 1e-7 of the product of their inputs' spreads.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(16)
# What a pair of ramps costs, and a law whatever its pairs, in the operations of `evaluate.work`.
_PAIR_OPERATIONS, _LAW_OPERATIONS = 6000, 1e7
# All pairs are held at once.
_MOST_RAMPS = 1024


class Kinks(NamedTuple):
    """Functions of the standard normals `directions @ z`, where `directions` [n, rank] has rows of length 1.

    Attributes:
        weights: [outputs, n].
        ends: [n]: where each ramp starts. Parabolas have none.
    """

    directions: Floats
    weights: Floats
    ends: Floats | None = None


def variance_operations(ramps: int) -> float:
    return _LAW_OPERATIONS + _PAIR_OPERATIONS * ramps**2 / 2 if 0 < ramps <= _MOST_RAMPS else math.inf


def nonlinear_variance(ramps: Kinks, parabolas: Kinks) -> Floats:
    """The variance [outputs] of the weighted sum of relu(x - end) and x^2, less that of its regression on z."""
    assert ramps.ends is not None
    first, second = np.triu_indices(len(ramps.ends))
    correlations = (ramps.directions @ ramps.directions.T)[first, second].clip(-1, 1)
    pairs = _ramp_covariance(ramps.ends[first], ramps.ends[second], correlations) * (2 - (first == second))
    of_ramps = (ramps.weights[:, first] * ramps.weights[:, second]) @ pairs
    # A parabola is correlated only with a ramp's second Hermite term, which is half its mean curvature.
    bends = ramps.weights * np.exp(-(ramps.ends**2) / 2) / math.sqrt(8 * math.pi)
    of_bends, own = (
        np.einsum("on,ni,nj->oij", weights, terms.directions, terms.directions, optimize=True)
        for weights, terms in ((bends, ramps), (parabolas.weights, parabolas))
    )
    return of_ramps + 2 * (own * (own + 2 * of_bends)).sum(axis=(1, 2))


def _ramp_covariance(a: Floats, b: Floats, correlations: Floats) -> Floats:
    """By Price's theorem, its second derivative in the correlation is the normals' density at (a, b).

    That is integrated twice from 0, over the angle whose sine is the correlation. The nodes crowd towards its
    end, where the density of nearly equal normals falls steeply.
    """
    angles, total = np.arcsin(correlations), np.zeros(len(a))
    squares, products = (a * a + b * b) / 2, a * b
    for node, weight in zip((1 + _NODES) / 2, _WEIGHTS, strict=True):
        sines = np.sin(angles * (1 - node * node))
        density = np.exp((products * sines - squares) / (1 - sines * sines))
        total += weight * node * (correlations - sines) * density
    return total * angles / (2 * math.pi)
