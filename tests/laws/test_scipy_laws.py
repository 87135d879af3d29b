"""SciPy's distributions are laws, known by their types."""

import math

import numpy as np
import pytest
from scipy import integrate, stats

import pushforward as pf
from pushforward.errors import LawError, UnsupportedError
from tests.networks import chain, dense

SAME = chain(1, dense([1]))
SHAPE = np.array([[2, 1, 0], [1, 1, 0.3], [0, 0.3, 1]])


def custom(base=stats.rv_continuous, **given):
    """A user's subclass with the hooks that are given, such as `_pdf`; the other keywords are its support."""
    hooks = {name: given.pop(name) for name in list(given) if name.startswith("_")}
    methods = {name: staticmethod(hook) for name, hook in hooks.items()}
    return type("custom", (base,), methods)(**given)


MOMENTS = {
    "Normal": (lambda: stats.Normal(mu=1, sigma=2), 1, 2),
    "standard Normal": (lambda: stats.Normal(), 0, 1),
    "Uniform": (lambda: stats.Uniform(a=1, b=4), 2.5, math.sqrt(0.75)),
    "shifted": (lambda: 3 * stats.Uniform(a=0, b=1) + 1, 2.5, math.sqrt(0.75)),
    "truncated": (
        lambda: stats.truncate(stats.Normal(), lb=0),
        math.sqrt(2 / np.pi),
        math.sqrt(1 - 2 / np.pi),
    ),
    "Mixture": (lambda: stats.Mixture([stats.Normal(mu=-1.0), stats.Normal(mu=1.0)]), 0, math.sqrt(2)),
    "made": (lambda: stats.make_distribution(stats.gamma)(a=4), 4, 2),
    "Binomial": (lambda: stats.Binomial(n=4, p=0.5), 2, 1),
    "made discrete": (lambda: stats.make_distribution(stats.poisson)(mu=9), 9, 3),
    "frozen": (lambda: stats.gamma(4), 4, 2),
    "named uniform": (
        lambda: stats.rv_discrete(name="uniform", values=([10, 20, 30], [1 / 3] * 3)),
        20,
        math.sqrt(200 / 3),
    ),
    "named norm": (lambda: type(stats.expon)(a=0, name="norm")(), 1, 1),
    "shifted atoms": (lambda: stats.bernoulli(0.5, loc=0.9), 1.4, 0.5),
    "shifted binom": (lambda: stats.binom(4, 0.5, loc=0.1), 2.1, 1),
    "shifted poisson": (lambda: stats.poisson(9, loc=0.9), 9.9, 3),
    "only pdf": (lambda: custom(a=0, b=1, _pdf=lambda x: 2 * x), 2 / 3, math.sqrt(1 / 18)),
    "only pmf": (lambda: custom(stats.rv_discrete, _pmf=lambda k: 0.5 ** (k + 1)), 1, math.sqrt(2)),
}


@pytest.mark.parametrize("name", MOMENTS)
def test_a_distribution_of_one_variable_is_a_law(name):
    make, mean, std = MOMENTS[name]
    law = pf.Joint([make()])
    np.testing.assert_allclose([law.mean()[0], law.std()[0]], [mean, std], rtol=1e-6, atol=1e-8)
    y = pf.propagate(SAME, make(), tol=3e-3)
    np.testing.assert_allclose([y[0].mean(), y[0].std()], [mean, std], atol=5e-3 * std)


def gapped(x):
    return np.where((x < 1) | (x > 2.3), 1 / 1.7, 0)


INVERTED = {
    "normal": (lambda: custom(_pdf=stats.norm.pdf)(loc=5, scale=2), stats.norm(5, 2)),
    "far and narrow": (lambda: custom(_pdf=stats.norm(1e4, 1).pdf), stats.norm(1e4, 1)),
    "cauchy": (lambda: custom(_pdf=stats.cauchy.pdf), stats.cauchy()),
    "unbounded density": (lambda: custom(a=0, _pdf=stats.gamma(0.5).pdf), stats.gamma(0.5)),
    "branching formula": (lambda: custom(_pdf=lambda x: math.exp(-x) if x > 0 else 0.0), stats.expon()),
    "only cdf": (lambda: custom(_cdf=stats.logistic.cdf, _sf=stats.logistic.sf), stats.logistic()),
    "gap": (
        lambda: custom(a=0, b=3, _pdf=gapped),
        stats.rv_histogram(([1, 0, 0.7], [0, 1, 2.3, 3]), density=False),
    ),
}


@pytest.mark.parametrize("name", INVERTED)
def test_a_tabulated_law_keeps_its_relative_accuracy_in_the_tails(name):
    make, truth = INVERTED[name]
    z = np.linspace(-7, 7 if name != "gap" else 5, 2001)
    x = pf.Joint([make()]).from_normal(z[:, None])[:, 0]
    np.testing.assert_allclose(np.where(z < 0, truth.cdf(x), truth.sf(x)), stats.norm.sf(abs(z)), rtol=1e-5)


def test_a_tabulated_law_has_no_moment_that_diverges():
    law = pf.Joint([custom(_pdf=stats.t(2, loc=1).pdf)])
    assert law.mean()[0] == pytest.approx(1, abs=1e-6)
    with pytest.raises(UnsupportedError, match="no finite variance"):
        law.std()


def test_a_density_that_is_not_normalised_is_refused():
    with pytest.raises(LawError, match="does not integrate to 1"):
        pf.Joint([custom(a=0, b=1, _pdf=lambda x: 3 * x)])


def test_arrays_of_parameters_are_independent_inputs():
    for law in (stats.norm([1, 2], [3, 4]), stats.Normal(mu=[1, 2], sigma=[3, 4])):
        y = pf.propagate(chain(2, dense([1, 1])), law)
        np.testing.assert_allclose([y[0].mean(), y[0].std()], [3, 5])


@pytest.mark.parametrize("method", ["auto", "sobol", "ptpe"])
@pytest.mark.parametrize(
    ("law", "mean", "cov"),
    [
        (stats.multivariate_normal([1, 2, 3], SHAPE), [1, 2, 3], SHAPE),
        (stats.multivariate_t([1, 2, 3], SHAPE, df=10), [1, 2, 3], SHAPE * 10 / 8),
        (stats.dirichlet([2, 3, 5]), [0.2, 0.3, 0.5], stats.dirichlet([2, 3, 5]).cov()),
    ],
)
def test_multivariate_distributions_are_laws(law, mean, cov, method):
    y = pf.propagate(chain(3, dense(np.eye(3))), law, method, tol=3e-3)
    np.testing.assert_allclose(y.mean(), mean, atol=5e-3 * np.sqrt(cov.max()))
    np.testing.assert_allclose(y.cov(), cov, atol=0.01 * cov.max())


def test_a_weighted_kernel_estimate_is_a_law():
    kde = stats.gaussian_kde([0.0, 1.0, 5.0], weights=[1, 1, 2])
    assert pf.propagate(SAME, kde)[0].cdf(2.0) == pytest.approx(kde.integrate_box_1d(-np.inf, 2), abs=1e-6)


@pytest.mark.parametrize("method", ["auto", "sobol", "ptpe"])
def test_shares_sum_to_one(method):
    y = pf.propagate(chain(3, dense([1, 1, 1])), stats.dirichlet([2, 3, 5]), method)
    assert y.info.converged
    np.testing.assert_allclose([y[0].mean(), y[0].std()], [1, 0], atol=1e-8)


def test_tails_of_the_t_and_dirichlet_laws():
    net = chain(3, dense([1, 0, 1]))
    p = pf.probability(net, stats.multivariate_t(shape=SHAPE, df=4), above=100 * math.sqrt(3))
    assert p.converged
    assert p.value == pytest.approx(stats.t.sf(100, 4), rel=0.15)
    p = pf.probability(net, stats.dirichlet([2, 3, 5]), below=0.05)
    assert p.converged
    assert p.value == pytest.approx(stats.beta.cdf(0.05, 7, 3), rel=0.15)


def shapley_of_two(first, second, variance):
    """The first input's share, from the variances that each input explains alone."""
    return (first + variance - second) / 2 / variance


def test_budgets_of_the_t_and_dirichlet_laws():
    # Both have linear conditional means, so that y = x1 is explained by x2 to the extent of their correlation.
    for law, squared in [
        (stats.multivariate_t([1, 2], SHAPE[:2, :2], df=12), 0.5),
        (stats.dirichlet([2, 3]), 1.0),
    ]:
        shares = pf.budget(chain(2, dense([1, 0])), law).shares
        assert shares[0] == pytest.approx(shapley_of_two(1, squared, 1), abs=0.015)
    # Of three shares, any two give the third. One alone explains the square of its correlation.
    cov = stats.dirichlet([2, 3, 5]).cov()
    second, third = cov[0, 1:] ** 2 / cov[0, 0] / cov.diagonal()[1:]
    shares = pf.budget(chain(3, dense([1, 0, 0])), stats.dirichlet([2, 3, 5])).shares
    assert shares[1] == pytest.approx(second / 3 + (1 - third) / 6, abs=0.015)


@pytest.mark.parametrize(
    ("laws", "margins", "means", "ends"),
    [
        (
            [stats.multivariate_t([0, 0], df=6), stats.multivariate_t([2, 3], df=9)],
            [stats.t(6), stats.t(9, loc=3)],
            [lambda b: 0, lambda b: 2],
            (-40, 40),
        ),
        (
            [stats.dirichlet([2, 6]), stats.multivariate_normal([3, 0.4], [0.01, 0.04])],
            [stats.beta(6, 2), stats.norm(0.4, 0.2)],
            [lambda b: 1 - b, lambda b: 3],
            (-1, 2),
        ),
    ],
)
def test_budgets_of_their_mixtures_weigh_the_components_by_bayes(laws, margins, means, ends):
    def squared_mean(b):
        densities = np.array([margin.pdf(b) for margin in margins]) / 2
        return (densities @ [mean(b) for mean in means]) ** 2 / densities.sum()

    law = pf.Mixture(laws)
    explained = integrate.quad(squared_mean, *ends, points=[0, 1])[0] - law.mean()[0] ** 2
    variance, shares = law.std()[0] ** 2, pf.budget(chain(2, dense([1, 0])), law).shares
    assert shares[0] == pytest.approx(shapley_of_two(variance, explained, variance), abs=0.015)


def test_correlated_discrete_inputs_have_their_covariance_to_three_digits():
    law = pf.Joint([stats.bernoulli(0.3), stats.bernoulli(0.6)], [[1, 0.7], [0.7, 1]])
    both = stats.multivariate_normal.cdf(stats.norm.ppf([0.3, 0.6]), cov=[[1, 0.7], [0.7, 1]])
    assert law.cov()[0, 1] == pytest.approx(both - 0.18, rel=2e-3)
