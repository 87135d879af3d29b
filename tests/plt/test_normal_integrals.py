"""Integrals of normals over single polygons and polyhedra, against products of one-dimensional closed forms."""

import numpy as np
import pytest
from scipy import special, stats

from pushforward.geometry.cells import box, scratch
from pushforward.geometry.mesh import Mesh, integrate_cells


def box_moments(low, high, centre):
    """The integrals of (1, z)(1, z)^T."""
    a, b = low - centre, high - centre
    mass = special.ndtr(b) - special.ndtr(a)
    first = centre * mass + stats.norm.pdf(a) - stats.norm.pdf(b)
    second = centre * first + mass + low * stats.norm.pdf(a) - high * stats.norm.pdf(b)
    picks = np.eye(1 + len(low), dtype=int)[:, 1:]
    return np.array([mass, first, second])[picks[:, None] + picks, np.arange(len(low))].prod(-1)


@pytest.mark.parametrize("d", [2, 3])
def test_turned_boxes_from_slivers_to_needles(d):
    rng = np.random.default_rng(d)
    for _ in range(400):
        low, sides = rng.normal(size=d) * 3, 10 ** rng.choice([-13, -7, -2, 0, 0.5, 1.4], d) * rng.random(d)
        # Centres on and just beside faces, edges and corners, where the formulas have removable poles.
        offsets = rng.choice([0, 1e-12, 1e-6, 1e-3, 0.05, 1, 5], (3, d)) * rng.normal(size=(3, d))
        centres, weights = low + rng.choice([0, 0.37, 1], (3, d)) * sides + offsets, rng.dirichlet(np.ones(3))
        turn, (points, links) = np.eye(1 + d), box(low, low + sides)
        turn[1:, 1:] = stats.special_ortho_group.rvs(d, random_state=rng)
        points, turned = points @ turn[1:, 1:].T, centres @ turn[1:, 1:].T
        mesh = Mesh(points, links, np.array([0, len(points)]), turned, weights, np.zeros((1, 1 + d)))
        truth = turn @ np.average([box_moments(low, low + sides, c) for c in centres], 0, weights) @ turn.T
        mass, moments = np.empty((1, 1, 1)), np.empty((1, 1 + d, 1 + d))
        for out in (mass, moments):
            integrate_cells(mesh, scratch(d), out)
            assert out[0, 0, 0] == pytest.approx(truth[0, 0], abs=3e-15)
        np.testing.assert_allclose(moments[0], truth, rtol=0, atol=3e-15 * (1 + (centres**2).sum(1).max()))
