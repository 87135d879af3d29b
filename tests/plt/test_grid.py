"""The grid form: edgewise subdivision, its order of convergence, and arbitrary laws."""

import json
import math

import numpy as np
import pytest
from scipy import stats

import pushforward as pf
from pushforward.methods.plt.edgewise import edgewise_subdivision
from tests.networks import RELU, chain, dense, random_mlp
from tests.plt.oracles import empirical_cdf, sobol_draws


@pytest.mark.parametrize("d", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("parts", [2, 3])
def test_edgewise_simplices_tile_their_parent_with_equal_volumes(d, parts):
    corners = edgewise_subdivision(d, parts)
    np.testing.assert_allclose(abs(np.linalg.det(corners)), np.full(parts**d, parts**-d))
    points = np.random.default_rng(0).dirichlet(np.ones(d + 1), 200)
    holders = (points @ np.linalg.inv(corners) > 0).all(-1).sum(0)
    assert (holders == 1).all()


def exponential_density(d):
    """Independent exponentials of rate 2, cut off at 1."""
    return pf.Density(lambda x: np.exp(-2 * x.sum(-1)), np.zeros(d), np.ones(d)), stats.truncexpon(
        2, scale=0.5
    )


@pytest.mark.parametrize(
    ("form", "order", "tols"), [("constant", 1, (2e-2, 5e-3)), ("linear", 2, (1e-4, 4e-6))]
)
def test_order_of_convergence_and_the_bound_by_the_inputs_error(form, order, tols):
    (law, marginal), t = exponential_density(2), np.linspace(0.03, 0.97, 41)
    sizes, errors = [], []
    for tol in tols:
        y = pf.propagate(chain(2, dense(np.eye(2)), RELU), law, method=pf.methods.PLT(grid=form), tol=tol)
        points = stats.qmc.Sobol(2, rng=0).random(256)
        # The network is the identity on the box, so this is the L1 error of the input's density.
        l1 = abs(y.pdf(points) - marginal.pdf(points).prod(1)).mean()
        assert abs(y[0].cdf(t) - marginal.cdf(t)).max() <= l1 <= 1.2 * y[0].error.cdf(0.5) <= 1.2 * tol
        sizes.append(y.info.work["simplices"] ** -0.5)
        errors.append(l1)
    assert math.log(errors[0] / errors[1]) / math.log(sizes[0] / sizes[1]) == pytest.approx(order, abs=0.25)


@pytest.mark.parametrize("form", ["constant", "linear"])
def test_the_grid_agrees_with_the_closed_form(form):
    net, law = random_mlp([2, 8, 2]), pf.KDE(np.random.default_rng(0).normal(size=(4, 2)))
    exact, y = (
        pf.propagate(net, law, method="plt"),
        pf.propagate(net, law, pf.methods.PLT(grid=form), tol=0.03),
    )
    edges = [np.linspace(*each.interval(0.999), 12) for each in exact]
    assert abs(y.histogram(edges) - exact.histogram(edges)).sum() <= y[0].error.cdf(0) <= 0.03
    assert np.all(abs(y.mean() - exact.mean()) <= y.error.mean())
    assert np.all(abs(y.cov() - exact.cov()) <= y.error.cov())


def test_a_copula_with_skewed_marginals():
    law = pf.Joint([stats.lognorm(0.4), stats.beta(2, 5)], correlation=[[1, 0.7], [0.7, 1]])
    y = pf.propagate(chain(2, dense([[1, 0], [0, 1]], [-1, 0]), RELU), law, method="plt")
    t = np.array([0, 0.2, 1.5])
    assert np.all(abs(y[0].cdf(t) - stats.lognorm(0.4).cdf(1 + t)) <= y[0].error.cdf(t))
    below_both_medians = y.histogram([[-1, 1e-12], [0, stats.beta(2, 5).median()]])[0, 0]
    assert below_both_medians == pytest.approx(1 / 4 + np.arcsin(0.7) / (2 * np.pi), abs=1e-3)
    assert abs(y[1].pdf(0.3) - stats.beta(2, 5).pdf(0.3)) <= y[1].error.pdf(0.3) < 0.3


def test_a_narrow_peak_is_not_missed():
    def pdf(x):
        return 1 + 2e4 * np.exp(-((x - [0.3137, 0.6721]) ** 2).sum(-1) / (2 * 0.002**2))

    y = pf.propagate(chain(2, dense([1, 0])), pf.Density(pdf, [0, 0], [1, 1]), method="plt", tol=1e-2)
    peak = 2e4 * 2 * np.pi * 0.002**2
    assert y[0].cdf(0.5) == pytest.approx((0.5 + peak) / (1 + peak), abs=1e-2)


@pytest.mark.parametrize(("name", "d"), [("iris", 4), ("wine", 5)])
def test_four_and_five_dimensions_on_the_papers_networks(data_folder, name, d):
    net = pf.load(data_folder / "plt" / name / "model.onnx")
    x = np.array(json.loads((data_folder / "plt" / name / "cases.json").read_text())["cases"][0]["features"])
    density = pf.Density(lambda v: np.exp(-((v - x[:d]) ** 2).sum(-1)), x[:d] - 0.5, x[:d] + 0.5)
    y = pf.propagate(net, pf.Partial(x, range(d), density), method="plt", tol=0.02)
    marginals = [stats.truncnorm(-(0.5**0.5), 0.5**0.5, centre, 0.5**0.5) for centre in x[:d]]
    draws = sobol_draws(net, pf.Partial(x, range(d), pf.Joint(marginals)), 15)
    t = np.quantile(draws[:, 0], [0.1, 0.5, 0.9])
    np.testing.assert_allclose(y[0].cdf(t), empirical_cdf(draws[:, 0], t), atol=3e-3)
    assert np.all(abs(y.mean() - draws.mean(0)) <= y.error.mean())


def test_the_limit_on_simplices_gives_a_warning():
    law, marginal = exponential_density(3)
    with pytest.warns(pf.ConvergenceWarning, match="simplices"):
        y = pf.propagate(chain(3, dense([1, 0, 0])), law, method=pf.methods.PLT(max_regions=3000), tol=1e-6)
    assert y.info.work["simplices"] <= 3000
    assert abs(y[0].cdf(0.4) - marginal.cdf(0.4)) <= y[0].error.cdf(0.4)
