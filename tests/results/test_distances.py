"""Distances against closed forms for normals."""

import numpy as np
import pytest
from scipy import linalg, stats

from pushforward.results.distances import histogram_distances, moment_distances


def test_histogram_distances_between_shifted_normals():
    edges = np.linspace(-8, 9, 3401)
    p, q = (np.diff(stats.norm(mean).cdf(edges)) for mean in (0, 1))
    l1, l2 = 4 * stats.norm.cdf(0.5) - 2, np.sqrt((1 - np.exp(-1 / 4)) / np.sqrt(np.pi))
    expected = (l1, l2, np.sqrt(1 - np.exp(-1 / 8)))
    assert histogram_distances(p, q, 0.005) == pytest.approx(expected, rel=1e-5)


def test_mass_outside_the_bins_counts():
    distances = histogram_distances(np.zeros((2, 2)), np.full((2, 2), 0.25), 1.0)
    assert (distances.l1, distances.hellinger) == pytest.approx((2, 1))


@pytest.mark.parametrize("seed", range(3))
def test_moment_distances_against_the_formula_by_traces(seed):
    rng = np.random.default_rng(seed)
    shift, (a, b) = rng.normal(size=4), (root @ root.T for root in rng.normal(size=(2, 4, 4)))
    square = shift @ shift + np.trace(a + b - 2 * linalg.sqrtm(a @ b).real)
    expected = (
        np.sqrt(shift @ shift / b.trace()),
        linalg.norm(a - b) / linalg.norm(b),
        np.sqrt(square / b.trace()),
    )
    assert moment_distances(shift, a, np.zeros(4), b) == pytest.approx(expected)


def test_singular_covariances():
    zero, line = np.zeros(2), np.array([[1.0, -1], [-1, 1]])
    assert moment_distances(zero, line, zero, line).wasserstein < 1e-12
    assert moment_distances(zero, 0 * line, zero, line) == pytest.approx((0, 1, 1))
    assert moment_distances(np.array([3.0, 4]), 0 * line, zero, 0 * line) == pytest.approx((5, 0, 5))
