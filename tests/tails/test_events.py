"""Events of several limits, ways to fail that hide behind others, and where an event happens; against closed forms."""

import math

import numpy as np
import pytest
import torch
from scipy import optimize, stats

import pushforward as pf
from tests.networks import RELU, chain, dense, random_mlp
from tests.tails.test_rare_events import rotated, sf, standard


def identity(d):
    return chain(d, dense(np.eye(d)))


def assert_close(p, truth):
    assert p.converged
    assert p.error <= 0.1 * p.value
    assert abs(p.value - truth) <= max(min(2 * p.error, 0.1 * truth), 1e-9 * truth)


@pytest.mark.parametrize("d", [2, 12])
def test_a_series_system_has_a_design_point_for_each_part(d):
    p = pf.probability(identity(d), standard(d), event="y[0] > 4 or y[1] > 4")
    assert_close(p, 1 - (1 - sf(4)) ** 2)
    assert (p.info.kind == "exact") == (d == 2)
    np.testing.assert_allclose(
        p.design_points[np.argsort(p.design_points[:, 1])], 4 * np.eye(2, d), atol=0.01
    )
    np.testing.assert_allclose(p.importance, 0.5 * (np.arange(d) < 2), atol=0.05)


@pytest.mark.parametrize("d", [2, 12, 40])
def test_a_parallel_system_has_its_design_point_in_the_corner(d):
    p = pf.probability(identity(d), standard(d), event="y[0] > 3 and y[1] > 3")
    assert_close(p, sf(3) ** 2)
    assert (p.info.kind == "exact") == (d == 2)
    np.testing.assert_allclose(p.design_points, [3.0 * (np.arange(d) < 2)], atol=0.01)


@pytest.mark.parametrize(
    ("event", "truth"),
    [
        ("not -4 < y[0] <= 5", sf(4) + sf(5)),
        ("4 < y[0] < 4.001", sf(4) - sf(4.001)),
        ("abs(y[0] - x[1]) > 6", 2 * sf(6 / 2**0.5)),
        ("(y[0] > 2 or y[1] > 2) and (y[2] > 3 or y[3] < -3)", (1 - sf(-2) ** 2) * (1 - sf(-3) ** 2)),
        ("argmax(y[0] + 7, y[1], y[2] - 30) != 0", sf(7 / 2**0.5)),
        ("1e6 * y[0] > 4e6 or 1e-6 * y[1] > 4e-6", 2 * sf(4)),
        ("y[0] + normal() > 7", sf(7 / 2**0.5)),
        ("y[0] > 1000 or y[1] > 4", sf(4)),
        ("sum(y > 2) >= 5", sf(2) ** 5),
    ],
)
def test_an_expression(event, truth):
    assert_close(pf.probability(identity(5), standard(5), event=event), truth)


@pytest.mark.parametrize("d", [1, 12])
def test_a_contradiction_and_a_point_mass(d):
    net = chain(d, dense(np.ones(d)), RELU)
    never = pf.probability(net, standard(d), event="y[0] > 1 and y[0] < 0")
    assert (never.value, never.error, never.info.kind, never.design_points.shape) == (0, 0, "exact", (0, d))
    assert np.isnan(never.importance).all()
    assert_close(pf.probability(net, standard(d), event="y[0] == 0"), 0.5)


def test_a_point_mass_inside_a_compound_event_is_on_the_right_side():
    net = chain(2, RELU, dense([[1, 1], [1, -1]]))
    assert_close(pf.probability(net, standard(2), event="y[0] <= 0 or y[1] > 9"), 0.25)
    assert_close(pf.probability(net, standard(2), event="y[0] > 0 and y[1] >= 0"), 0.375)


@pytest.mark.parametrize("seed", range(6))
def test_random_events_agree_with_counting(seed):
    rng, net = np.random.default_rng(seed), random_mlp([2, 6, 3], seed=seed)
    y = net(x := stats.norm.ppf(stats.qmc.Sobol(2, seed=seed).random_base2(16)))
    a, b, c = (np.quantile(y[:, k], rng.uniform(0.3, 0.9)) for k in range(3))
    event = f"(y[0] > {a} or not y[1] < {b}) and (max(y[2], x[0]) < {c} or argmin(y) == 1)"
    holds = ((y[:, 0] > a) | (y[:, 1] >= b)) & ((np.maximum(y[:, 2], x[:, 0]) < c) | (y.argmin(axis=1) == 1))
    p = pf.probability(net, standard(2), event=event, rtol=0.02)
    assert p.error <= 0.02 * p.value or p.upper < 1e-12
    assert p.value == pytest.approx(holds.mean(), abs=2 * p.error + 1e-3)


def test_a_change_of_class_behind_a_softmax_stays_exact():
    model = torch.nn.Sequential(torch.nn.Linear(1, 3), torch.nn.Softmax(1))
    model[0].weight.data, model[0].bias.data = torch.tensor([[0.0], [1], [-1]]), torch.tensor([0.0, -5, -6])
    p = pf.probability(model, standard(1), event="argmax(y) != 0")
    assert p.info.kind == "exact"
    assert p.value == pytest.approx(sf(5) + sf(6), rel=1e-6)


QUIET = stats.chi2(20).ppf(1e-5)
HIDDEN = {
    "a corner": (8, lambda x: 10 * (x.min(axis=1) - 0.8), sf(0.8) ** 8),
    "all near the middle": (20, lambda x: QUIET - (x**2).sum(axis=1), 1e-5),
    "an island": (
        6,
        lambda x: np.where(((x - 1) ** 2).sum(axis=1) < 0.6, 1, -9.0),
        stats.ncx2(6, 6).cdf(0.6),
    ),
}


@pytest.mark.parametrize("name", HIDDEN)
def test_an_easy_way_to_fail_hides_no_likelier_one_in_a_function(name):
    d, mode, chance = HIDDEN[name]
    net, law = rotated(lambda x: np.maximum(x[:, 0] - 5, mode(x[:, 1:])), d + 1)
    assert_close(pf.probability(net, law, above=0), chance + sf(5))


@pytest.mark.parametrize("spelling", ["event", "maximum"])
def test_nor_in_a_graph(spelling):
    if spelling == "event":
        p = pf.probability(identity(11), standard(11), event="x[0] > 5 or min(x[1:]) > 0.5")
    else:
        p = pf.probability(
            identity(11).derive(m="max(y[0] - 5, 10 * (min(y[1:]) - 0.5))"), standard(11), above=0
        )
    assert_close(p, sf(5) + sf(0.5) ** 10)
    np.testing.assert_allclose(p.design_points, [[0, *[0.5] * 10], [5, *[0] * 10]], atol=0.02)


def test_the_search_keeps_to_the_support():
    def root(x):
        assert np.all((x > 0) & (x < np.inf))
        return np.sqrt(x)

    p = pf.probability(root, pf.Joint({"x": stats.lognorm(0.4)}), event="y[0] > 2.8")
    assert_close(p, sf(math.log(2.8**2) / 0.4))
    assert p.design_points == pytest.approx(np.array([[2.8**2]]), rel=1e-3)


def test_a_model_may_raise_where_the_law_hardly_goes():
    net = pf.load(lambda a, b: math.sqrt(a) + b)
    assert_close(pf.probability(net, pf.Normal([100, 0], std=[10, 0]), above=12), sf(4.4))


def test_what_the_model_leaves_open_is_part_of_the_error():
    net = pf.load(lambda x: np.where(x[:, 1] > 4.2, np.nan, x[:, 0]), input_shape=(2,))
    with pytest.warns(pf.ConvergenceWarning, match="no value"):
        p = pf.probability(net, standard(2), above=5)
    assert p.upper >= sf(4.2) / 2


def test_design_points_and_importance_of_a_curved_limit_match_an_optimiser():
    def margin(load, width, depth):
        return load / (width * depth**2) - 3

    marginals = {
        "load": stats.gumbel_r(10, 1),
        "width": stats.lognorm(0.05, scale=2),
        "depth": stats.norm(2, 0.08),
    }

    def inputs(z):
        return [law.ppf(stats.norm.cdf(score)) for law, score in zip(marginals.values(), z, strict=True)]

    edge = {"type": "eq", "fun": lambda z: margin(*inputs(z))}
    z = optimize.minimize(lambda z: z @ z, [3, -1, -1], constraints=edge, tol=1e-12).x
    p = pf.probability(margin, pf.Joint(marginals), above=0)
    np.testing.assert_allclose(p.design_points, [inputs(z)], rtol=5e-3)
    np.testing.assert_allclose(p.importance, z**2 / (z @ z), atol=0.01)
    assert p.names == ("load", "width", "depth")
    assert "design point, 100%: load = " in repr(p)
    assert "importance: load " in repr(p)


def test_an_input_that_is_only_correlated_has_no_importance():
    law = pf.Normal([0, 0, 1], cov=[[1, 0.8, 0], [0.8, 1, 0], [0, 0, 4]])
    p = pf.probability(chain(3, dense([1, 0, 1])), law, above=11)
    np.testing.assert_allclose(p.design_points, [[2, 1.6, 9]], atol=0.01)
    np.testing.assert_allclose(p.importance, [0.2, 0, 0.8], atol=1e-3)


@pytest.mark.parametrize("chance", [0.01, 0.3, 0.9])
def test_a_design_point_lies_on_the_edge_beside_a_discrete_input(chance):
    p = pf.probability(
        lambda c, x: 4 * c + x, pf.Joint({"c": stats.bernoulli(chance), "x": stats.norm()}), above=6
    )
    np.testing.assert_allclose(p.design_points, [[1, 2]], atol=0.005)
    # A value that the middle of the law already has takes no step to reach.
    assert p.importance[1] == pytest.approx(4 / (4 + max(stats.norm.isf(chance), 0) ** 2), abs=0.005)


def test_a_design_point_keeps_to_a_clip_whatever_the_order_of_its_labels():
    law = pf.Clipped(pf.Joint({"b": stats.norm(), "a": stats.norm(-1)}), low=[-9, 0])
    np.testing.assert_allclose(
        pf.probability(lambda a, b: b, law, above=4).design_points, [[0, 4]], atol=0.01
    )


def test_a_surrogates_design_points_are_in_the_event():
    law = pf.KDE(np.random.default_rng(0).normal(size=(2000, 2)))
    p = pf.probability(lambda a, b: a + b, law, above=5, max_evaluations=3000)
    assert 5 <= p.design_points.sum(axis=1).min() < 5.5


def test_components_that_fail_at_one_place_share_a_design_point():
    law = pf.GaussianMixture([[0.0], [0.5]], [[[1.0]], [[0.7]]], [0.8, 0.2])
    np.testing.assert_allclose(pf.probability(lambda x: x, law, above=3).design_points, [[3]], atol=0.02)


def test_the_models_own_noise_has_an_importance():
    p = pf.probability(pf.load(lambda a: a, residual=2.0), standard(1), above=10)
    assert_close(p, sf(10 / 5**0.5))
    assert p.names == ("a", "noise")
    np.testing.assert_allclose(p.design_points, [[2]], atol=0.01)
    np.testing.assert_allclose(p.importance, [0.2, 0.8], atol=1e-3)


def test_an_event_that_holds_at_the_middle_takes_its_importance_from_the_way_out():
    p = pf.probability(chain(2, dense([3, 4])), standard(2), above=-5)
    np.testing.assert_allclose(p.design_points, [[0, 0]])
    np.testing.assert_allclose(p.importance, [0.36, 0.64], atol=1e-3)


def test_an_ensemble_fails_by_its_worst_member():
    members = [chain(4, dense(np.full(4, 0.5), shift)) for shift in (0, 1.5, 0.2)]
    p = pf.probability(pf.load(members), standard(4), event="y[0] > 6 or x[0] < -6")
    assert_close(p, np.mean(sf([6, 4.5, 5.8])) + sf(6))
    assert p.names[-1] == "model"


COSTLY = {
    "linear": (10, lambda x: x.sum(axis=1) / 10**0.5 - 5, sf(5)),
    "a sphere": (3, lambda x: (x**2).sum(axis=1) - stats.chi2(3).isf(1e-5), 1e-5),
    "steep, on two sides": (2, lambda x: np.cosh(2 * x[:, 0]) - np.cosh(8), 2 * sf(4)),
    "a step": (2, lambda x: (x[:, 0] > 3) - 0.5, sf(3)),
    "infinite": (2, lambda x: np.where(x[:, 0] > 2.5, np.inf, -np.inf), sf(2.5)),
    "common": (4, lambda x: x[:, 0] - 0.3, sf(0.3)),
}


@pytest.mark.parametrize("name", COSTLY)
def test_a_few_thousand_evaluations_do_for_a_costly_model(name):
    (d, margin, truth), rows = COSTLY[name], []
    p = pf.probability(lambda x: rows.append(len(x)) or margin(x), standard(d), above=0, max_evaluations=4000)
    assert p.converged
    assert abs(p.value - truth) <= 1.5 * p.error <= 0.15 * p.value
    assert sum(rows) <= 4000
    assert len(p.design_points)


@pytest.mark.parametrize(("d", "limit"), [(3, 500), (40, 700), (300, 3000), (3, 17_000)])
def test_max_evaluations_is_kept_to(d, limit):
    rows = []
    with pytest.warns(pf.ConvergenceWarning):
        p = pf.probability(
            lambda x: rows.append(len(x)) or x[:, 0], standard(d), above=4, rtol=1e-3, max_evaluations=limit
        )
    assert sum(rows) <= limit
    assert p.lower <= sf(4) <= p.value + 2 * p.error


def test_atol_is_the_smallest_probability_that_matters():
    p = pf.probability(*rotated(lambda x: 1.0 * (abs(x[:, 0] - 1) < 1e-9), 3), above=0.5, atol=1e-4)
    assert p.converged
    assert 0 < p.upper <= 1e-4
    assert repr(p).startswith("<Probability: at most ")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"event": "y[0] > 1", "above": 1}, "or else an event"),
        ({"event": "y[0] - 1"}, "made of comparisons"),
        ({"event": "y > 1"}, "2 entries"),
        ({"event": "z > 1"}, "'z' is not known"),
        ({"event": ["y[0] > 1"]}, "must be text"),
        ({"event": "y[0] > 1", "output": 1}, "output goes with"),
        ({"above": 1, "method": "form"}, "method must"),
        ({"above": 1, "atol": 0}, "atol must"),
        ({"above": 1, "max_seconds": 1}, "max_seconds with method 'bounds'"),
        ({"above": 1, "method": "bounds", "max_evaluations": 999}, "max_evaluations goes with"),
        ({"above": 1, "method": "bounds", "max_seconds": -1}, "max_seconds must"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(pf.PushforwardError, match=message):
        pf.probability(identity(2), standard(2), **arguments)


def test_bounds_hold_the_value_and_say_where_it_lies():
    p = pf.probability(
        identity(3), standard(3), event="y[0] > 3 and y[1] + y[2] > 2", method="bounds", rtol=0.01
    )
    assert p.lower <= sf(3) * sf(2**0.5) <= p.upper <= 1.03 * p.lower
    assert (p.info.method, p.info.kind, p.converged) == ("bounds", "exact", True)
    np.testing.assert_allclose(p.design_points, [[3, 1, 1]], atol=0.01)


def test_bounded_inputs_give_a_proof_where_ranges_do_not():
    # The sum of |x| reaches 8, but 16 by intervals.
    net = chain(8, dense(np.vstack([np.eye(8), -np.eye(8)])), RELU, dense(np.ones(16)))
    p = pf.probability(net, pf.Uniform(-np.ones(8), 1), above=8.5)
    assert (p.value, p.error, p.info.kind) == (0, 0, "exact")


@pytest.mark.filterwarnings("ignore::pushforward.ConvergenceWarning")
def test_walks_that_stop_far_out_do_not_make_an_event_negligible():
    p = pf.probability(lambda x: 1.0 * (x[:, 0] > 5.5), standard(150), above=0.5, max_evaluations=2**16)
    assert p.lower <= sf(5.5) <= p.value + 2 * p.error
