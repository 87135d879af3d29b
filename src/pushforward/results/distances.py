"""Distances between a distribution and a reference: by histogram, and by mean and covariance."""

from typing import NamedTuple

import numpy as np

from pushforward.arrays import Floats


class HistogramDistances(NamedTuple):
    """For densities p and q: the integral of |p - q| (0 to 2), the root of that of (p - q)^2, and the root
    of half that of (sqrt p - sqrt q)^2 (0 to 1)."""

    l1: float
    l2: float
    hellinger: float


class MomentDistances(NamedTuple):
    """Errors relative to the reference's spread, the root of its summed variance.

    Attributes:
        mean: The Euclidean distance between the means, over the spread.
        cov: The Frobenius distance between the covariances, over the norm of the reference's.
        wasserstein: The 2-Wasserstein distance between the normals with these moments, over the spread. It
            is a lower bound on that between any distributions that have them.
    """

    mean: float
    cov: float
    wasserstein: float


def histogram_distances(masses: Floats, reference: Floats, bin_volume: float) -> HistogramDistances:
    """Distances between the masses of equal bins. What either lacks of 1 counts as one more bin."""
    p, q = (np.append(m, 1 - m.sum()).clip(0) for m in (masses, reference))
    return HistogramDistances(
        l1=float(abs(p - q).sum()),
        l2=float(np.linalg.norm(p - q) / np.sqrt(bin_volume)),
        hellinger=float(np.linalg.norm(np.sqrt(p) - np.sqrt(q)) / np.sqrt(2)),
    )


def moment_distances(
    mean: Floats, cov: Floats, reference_mean: Floats, reference_cov: Floats
) -> MomentDistances:
    """Distances between means [n] and covariances [n, n]; absolute ones if the reference has no spread."""
    spread, size = np.sqrt(np.trace(reference_cov)) or 1.0, np.linalg.norm(reference_cov) or 1.0
    shift = np.linalg.norm(mean - reference_mean)
    return MomentDistances(
        mean=float(shift / spread),
        cov=float(np.linalg.norm(cov - reference_cov) / size),
        wasserstein=float(np.hypot(shift, _bures(cov, reference_cov)) / spread),
    )


def _bures(a: Floats, b: Floats) -> float:
    """The distance between the best aligned roots, which unlike the formula by traces does not cancel."""
    root_a, root_b = _root(a), _root(b)
    left, _, right = np.linalg.svd(root_b @ root_a)
    return float(np.linalg.norm(root_a - root_b @ left @ right))


def _root(cov: Floats) -> Floats:
    values, vectors = np.linalg.eigh(cov)
    return vectors * np.sqrt(values.clip(0)) @ vectors.T
