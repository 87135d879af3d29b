"""What every law promises: its draws, moments and parts all describe one distribution."""

import numpy as np
import pytest
from scipy import stats

import pushforward as pf
from pushforward.laws.parts import CubeDensity, UnitNormals

LINKED = [[1, 0.6, 0], [0.6, 1, 0], [0, 0, 1]]
LAWS = {
    "normal": lambda: pf.Normal([1, 2, 3], std=[1, 0, 2]),
    "singular normal": lambda: pf.Normal([0, 1, 2], cov=[[1, 2, 0], [2, 4, 0], [0, 0, 0]]),
    "uniform": lambda: pf.Uniform(0, [1, 0, 2]),
    "shared covariance": lambda: pf.GaussianMixture(
        [[0, 0], [3, 1], [3, 1]], [[1, 0.5], [0.5, 1]], [1, 2, 3]
    ),
    "off the range": lambda: pf.GaussianMixture([[0, 0], [1, 1], [0, 1]], np.ones((2, 2))),
    "own covariances": lambda: pf.GaussianMixture([0, 1, 5], [1, 2, 0], [2, 1, 1]),
    "kde on a line": lambda: pf.KDE([[0, 0, 1], [0.1, 0.3, 1], [0.2, 0.6, 1], [0.7, 2.1, 1]]),
    "partial": lambda: pf.Partial([np.nan, 1, 2, 3], [2, 0], pf.Normal([5, 6], std=[1, 2])),
    "mixture": lambda: pf.Mixture([pf.Normal([0, 1], 0), pf.Uniform([0, 1], [1, 1])], [1, 3]),
    "joint normals": lambda: pf.Joint([stats.norm(1, 2), stats.norm(), 4], LINKED),
    "joint uniforms": lambda: pf.Joint([stats.uniform(1, 2), 3, stats.uniform()]),
    "copula": lambda: pf.Joint([stats.triang(0.2, 1, 2), stats.lognorm(0.2), stats.beta(2, 3)], LINKED),
    "choices": lambda: pf.Joint([stats.norm(), stats.norm(1, 3), stats.binom(3, 0.2)], LINKED),
    "density": lambda: pf.Density(lambda x: x[:, 0] + x[:, 2] ** 2, [0, 5, -1], [1, 5, 2]),
    "nested": lambda: pf.Partial(
        [0, 7], [0], pf.Mixture([pf.Density(lambda x: x, 0, 1), pf.Normal(3, 1)], [3, 1])
    ),
}


@pytest.fixture(params=LAWS, scope="module")
def law(request):
    return LAWS[request.param]()


def sobol(dimensions):
    return stats.qmc.Sobol(dimensions, rng=1).random_base2(15) + 2.0**-31


def assert_moments(law, x, weights=None):
    scale = law.std().max()
    np.testing.assert_allclose(np.average(x, 0, weights), law.mean(), atol=0.01 * scale)
    cov = np.cov(x.T, aweights=weights, ddof=0)
    np.testing.assert_allclose(cov, law.cov(), atol=0.02 * scale**2)


def test_draws_have_the_stated_moments(law):
    u = sobol(law.variates)
    assert_moments(law, law.from_uniform(u))
    assert_moments(law, law.from_normal(stats.norm.ppf(u)))
    x, weights = law.weighted_from_normal(stats.norm.ppf(u))
    assert_moments(law, x, weights)
    assert weights.mean() == pytest.approx(1, abs=1e-3)
    np.testing.assert_allclose(law.std() ** 2, law.cov().diagonal())


def test_only_the_uncertain_inputs_vary(law):
    np.testing.assert_array_equal(np.flatnonzero(np.ptp(law.sample(200), axis=0)), law.uncertain)
    np.testing.assert_array_equal(np.flatnonzero(law.std()), law.uncertain)


def test_a_draw_depends_only_on_its_own_variates(law):
    u = sobol(law.variates)[:512]
    np.testing.assert_allclose(law.from_uniform(u)[300:], law.from_uniform(u[300:]), rtol=1e-13)


def test_the_ends_of_the_unit_interval_give_finite_draws(law):
    assert np.isfinite(law.from_uniform(np.repeat([[0.0], [1.0]], law.variates, axis=1))).all()


def test_parts_have_the_stated_moments(law):
    points, weights = [], []
    for part in law.parts(1e-6):
        u, measure = sobol(part.embedding.rank + 1), part.measure
        z = 2 * u[:, 1:] - 1
        density = measure.pdf(z) if isinstance(measure, CubeDensity) else np.ones(len(z))
        if isinstance(measure, UnitNormals):
            z = stats.norm.ppf(u[:, 1:]) + measure.centres[np.searchsorted(measure.weights.cumsum(), u[:, 0])]
        points.append(part.embedding(z))
        weights.append(part.weight * density / density.sum())
    assert np.sum(weights) == pytest.approx(1)
    assert_moments(law, np.concatenate(points), np.concatenate(weights))
