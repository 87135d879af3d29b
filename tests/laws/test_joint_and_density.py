import numpy as np
import pytest
from scipy import stats

import pushforward as pf
from pushforward.errors import UnsupportedError

CONTINUOUS = [
    stats.norm(1, scale=2),
    stats.uniform(-1, 3),
    stats.triang(0.3, 1, 2),
    stats.triang(c=0, scale=2),
    stats.triang(1),
    stats.lognorm(0.4, 1, 3),
    stats.gamma(3, scale=2),
]
DISCRETE = [stats.binom(9, 0.3, loc=2), stats.poisson(3), stats.rv_discrete(values=([-1, 2.5], [0.3, 0.7]))]


@pytest.mark.parametrize("frozen", CONTINUOUS + DISCRETE)
def test_quantiles_and_moments_are_scipys(frozen):
    law, levels = pf.Joint([frozen]), np.array([1e-12, 1e-4, 0.23, 0.49])
    z = stats.norm.ppf(levels)[:, None]
    np.testing.assert_allclose(law.from_normal(z)[:, 0], frozen.ppf(levels), atol=1e-9)
    np.testing.assert_allclose(law.from_normal(-z)[:, 0], frozen.isf(levels), atol=1e-9)
    np.testing.assert_allclose([law.mean()[0], law.std()[0]], [frozen.mean(), frozen.std()])
    assert np.isfinite(law.from_normal(np.array([[-30.0], [30.0]]))).all()


def test_the_upper_tail_goes_past_the_resolution_of_one_minus_q():
    x = pf.Joint([stats.expon()]).from_normal(np.array([[12.0]]))
    assert x[0, 0] == pytest.approx(-stats.norm.logsf(12))


@pytest.mark.parametrize("frozen", CONTINUOUS)
def test_the_copulas_density(frozen):
    correlation = [[1, -0.5], [-0.5, 1]]
    (part,) = pf.Joint([frozen, stats.beta(2, 2)], correlation).parts(1e-4)
    z = np.random.default_rng(0).uniform(-0.9, 0.9, (20, 2))
    a, b = part.embedding(z).T
    scores = stats.norm.ppf([frozen.cdf(a), stats.beta(2, 2).cdf(b)]).T
    copula = stats.multivariate_normal(cov=correlation).pdf(scores) / stats.norm.pdf(scores).prod(axis=1)
    ratio = part.measure.pdf(z) / (copula * frozen.pdf(a) * stats.beta(2, 2).pdf(b))
    np.testing.assert_allclose(ratio, ratio[0])
    assert part.measure.outside <= 1e-4
    assert np.isfinite(part.measure.pdf(np.array([[-1.0, -1], [1, 1], [1, -1]]))).all()


@pytest.mark.parametrize("rho", [-1, -0.7, 0.3, 0.99, 1])
def test_the_copulas_covariance_matches_closed_forms(rho):
    correlation = [[1, rho], [rho, 1]]
    uniforms = pf.Joint([stats.uniform()] * 2, correlation).cov()
    assert uniforms[0, 1] == pytest.approx(np.arcsin(rho / 2) / (2 * np.pi), abs=1e-9)
    lognormals = pf.Joint([stats.lognorm(1), stats.lognorm(0.5)], correlation).cov()
    assert lognormals[0, 1] == pytest.approx(np.exp(1.25 / 2) * np.expm1(rho / 2), abs=1e-8)


def test_a_singular_copula_ties_its_inputs():
    law = pf.Joint([stats.expon(), stats.expon()], np.ones((2, 2)))
    assert law.variates == 1
    assert not np.diff(law.sample(50)).any()


def test_zero_spread_is_known_exactly():
    law = pf.Joint([stats.norm(1, 0), stats.uniform(2, 0), stats.bernoulli(1), 4], np.eye(4))
    assert law.variates == 0
    np.testing.assert_array_equal(law.mean(), [1, 2, 1, 4])
    assert law.parts()[0].embedding.rank == 0


@pytest.mark.parametrize(
    ("marginals", "rho", "why"),
    [
        ([stats.poisson(2), 1], 0, "discrete choices"),
        ([stats.bernoulli(0.5), stats.norm()], 0.5, "discrete and correlated"),
        ([stats.expon(), stats.norm()], 1, "singular"),
        ([stats.cauchy(), 1], 0, "tails too long"),
        ([stats.beta(0.5, 0.5), 1], 0, "unbounded"),
    ],
)
def test_laws_that_can_only_be_sampled_say_so(marginals, rho, why):
    with pytest.raises(UnsupportedError, match=why):
        pf.Joint(marginals, [[1, rho], [rho, 1]]).parts()


def test_a_missing_mean_is_refused():
    with pytest.raises(UnsupportedError, match="no finite mean in column 1"):
        pf.Joint([0, stats.cauchy()]).mean()


@pytest.mark.parametrize("dimensions", [1, 2, 3, 5])
def test_draws_follow_a_density_with_a_jump(dimensions):
    # In a uniform ball, the radius to the power of the dimension is uniform.
    law = pf.Density(lambda x: (x**2).sum(axis=1) < 1, [-1.1] * dimensions, [1.3] * dimensions)
    radii = np.linalg.norm(law.sample(40_000), axis=1)
    assert radii.max() < 1
    assert stats.kstest(radii**dimensions, "uniform").pvalue > 0.001


def test_draws_follow_a_smooth_density_on_a_coarse_grid():
    law = pf.Density(lambda x: np.exp(-0.5 * (x**2).sum(axis=1)), [-6] * 4, [6] * 4)
    assert stats.kstest((law.sample(100_000) ** 2).sum(axis=1), stats.chi2(4).cdf).pvalue > 0.001
