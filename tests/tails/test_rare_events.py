"""`probability` against closed forms, on events built to mislead a search."""

import math

import numpy as np
import pytest
from scipy import stats

import pushforward as pf
from pushforward.graph import ops
from pushforward.graph.network import Network, Outputs
from pushforward.graph.nodes import Node
from pushforward.methods.tails import costly
from tests.networks import RELU, chain, dense, random_mlp

sf = stats.norm.sf
ABS = ops.Rectifier(leak=-1.0)


def standard(d):
    return pf.Normal(np.zeros(d), std=1)


def black_box(function, d, rotated=False):
    """A model without gradients. A rotation hides its structure from the axes."""
    turn = stats.ortho_group.rvs(d, random_state=1) if rotated else np.eye(d)
    op = ops.Foreign(lambda x: function(x @ turn)[:, None], ("Opaque",), (1,))
    return Network((Node("x", ops.Input(), (), (d,)), Node("y", op, (0,), (1,))), Outputs(1))


def rotated(function, d):
    return black_box(function, d, rotated=True), standard(d)


def summed(law):
    return black_box(lambda x: x.sum(axis=1), law.size), law


def unit_sum(d):
    return dense(np.full(d, d**-0.5))


CENTRES = np.random.default_rng(0).normal(size=(30, 4))
EVENTS = {
    "both sides, no gradient at the mean": lambda: (chain(10, unit_sum(10), ABS), standard(10), 7, 2 * sf(7)),
    "both sides of many inputs": lambda: (chain(200, unit_sum(200), ABS), standard(200), 6, 2 * sf(6)),
    "sixteen regions": lambda: (*rotated(lambda x: abs(x).max(axis=1), 8), 6, 16 * sf(6)),
    "the gradient points elsewhere": lambda: (
        *rotated(lambda x: np.maximum(0.01 * (x[:, 0] - 7), 20 * (x[:, 1] - 5.8)), 10),
        0,
        sf(7) + sf(5.8),
    ),
    "a step": lambda: (*rotated(lambda x: 1.0 * (x[:, 0] > 5), 10), 0.5, sf(5)),
    "every direction": lambda: (*rotated(lambda x: (x**2).sum(axis=1), 4), stats.chi2(4).isf(1e-9), 1e-9),
    "a wedge and a half-space": lambda: (
        *rotated(lambda x: np.maximum(x[:, 0] - 6, x[:, 1:3].min(axis=1) - 4), 6),
        0,
        sf(6) + sf(4) ** 2,
    ),
    "an island": lambda: (
        black_box(lambda x: -np.linalg.norm(x - 2, axis=1), 5),
        standard(5),
        -0.3,
        stats.ncx2(5, 20).cdf(0.09),
    ),
    "the corner of a box": lambda: (*summed(pf.Uniform(np.zeros(7), 1)), 6.8, 0.2**7 / math.factorial(7)),
    "exponentials": lambda: (*summed(pf.Joint([stats.expon()] * 4)), stats.gamma(4).isf(1e-12), 1e-12),
    "a rare component": lambda: (
        *summed(pf.Mixture([standard(4), pf.Normal(np.full(4, 3), 1)], [1, 1e-8])),
        12,
        sf(6) + 0.5e-8,
    ),
    "a mixture": lambda: (
        *summed(pf.GaussianMixture(CENTRES, np.eye(4) / 4)),
        9,
        sf(9 - CENTRES.sum(axis=1)).mean(),
    ),
    "a density": lambda: (
        *summed(pf.Density(lambda x: np.exp(-(x**2).sum(axis=1) / 2), [-9, -9], [9, 9])),
        6 * 2**0.5,
        sf(6),
    ),
    "smooth": lambda: (chain(6, unit_sum(6), ops.Smooth("tanh")), standard(6), math.tanh(4.5), sf(4.5)),
    "unlikely": lambda: (chain(10, unit_sum(10)), standard(10), 2, sf(2)),
    "likely": lambda: (chain(10, unit_sum(10)), standard(10), -0.5, sf(-0.5)),
}


@pytest.mark.parametrize("name", EVENTS)
def test_the_probability_is_found(name):
    net, law, limit, truth = EVENTS[name]()
    p = pf.probability(net, law, above=limit)
    assert p.converged
    assert p.error <= 0.1 * p.value
    assert abs(p.value - truth) <= min(2 * p.error, 0.1 * truth)


def test_stated_errors_hold_against_exact_regions():
    held = []
    for seed in range(10):
        net = random_mlp([2, 16, 16, 1], seed=seed)
        exact = pf.propagate(net, standard(2), method="plt", tol=1e-13)[0]
        limit = exact.ppf(1 - 1e-8)
        opaque = black_box(lambda x, net=net: net(x)[:, 0], 2)
        for draw in range(4):
            p = pf.probability(opaque, standard(2), above=limit, seed=draw)
            held.append(abs(p.value - exact.sf(limit)) <= p.error)
    assert np.mean(held) >= 0.85


def test_a_tight_tolerance_is_reached():
    p = pf.probability(chain(5, unit_sum(5)), standard(5), below=-6, rtol=0.005)
    assert abs(p.value - sf(6)) <= 0.005 * sf(6)
    assert p.error <= 0.005 * p.value


@pytest.mark.parametrize("limit", [4.8916, 7.13])
def test_one_input_is_exact_on_both_sides(limit):
    p = pf.probability(chain(1, ABS), standard(1), above=limit)
    assert p.info.kind == "exact"
    assert abs(p.value - 2 * sf(limit)) <= p.error <= 0.1 * p.value


@pytest.mark.parametrize("d", [1, 12])
def test_certain_and_impossible_events_need_no_sampling(d):
    line, capped = chain(d, unit_sum(d)), chain(d, unit_sum(d), ops.Rectifier(-math.inf, 1.0))
    for net, limit, truth in [(line, -1000, 1), (capped, 2, 0), (line, math.inf, 0), (line, -math.inf, 1)]:
        above, below = (pf.probability(net, standard(d), **{side: limit}) for side in ("above", "below"))
        assert (above.value, below.value) == (truth, 1 - truth)
        assert above.info.kind == "exact"
        assert above.error <= 1e-13


@pytest.mark.parametrize("d", [1, 12])
def test_a_point_mass_at_the_limit_counts_as_below(d):
    net = chain(d, dense(np.full(d, d**-0.5), 0.3), RELU, dense(0.7, 0.1))
    assert pf.probability(net, standard(d), below=0.1, rtol=0.02).value == pytest.approx(sf(0.3), rel=0.03)


def test_an_infinite_limit_is_settled_for_any_model():
    for limit, truth in [(math.inf, 0), (-math.inf, 1)]:
        above, below = (pf.probability(*summed(standard(3)), **{side: limit}) for side in ("above", "below"))
        assert (above.value, below.value) == (truth, 1 - truth)


def test_known_inputs_give_zero_or_one():
    law = pf.Normal([2.0], std=0)
    assert pf.probability(chain(1, RELU), law, above=2).value == 0
    assert pf.probability(chain(1, RELU), law, below=2).value == 1


def test_far_past_the_floor_there_is_a_small_bound():
    for law, limit in [(standard(6), 40), (standard(6), 4000), (pf.Uniform(np.zeros(6), 1), 6.5)]:
        p = pf.probability(*summed(law), above=limit)
        assert p.converged
        assert 0 < p.error <= p.value + p.error <= 1e-13


def test_a_needle_that_is_not_found_is_bounded_and_reported():
    net, law = rotated(lambda x: 1.0 * (abs(x[:, 0] - 1) < 1e-8), 5)
    with pytest.warns(pf.ConvergenceWarning, match="no point of the event"):
        p = pf.probability(net, law, above=0.5)
    assert not p.converged
    assert p.value + p.error >= 2e-8 * stats.norm.pdf(1)


def test_the_work_limit_is_reported():
    with pytest.warns(pf.ConvergenceWarning, match="work limit"):
        p = pf.probability(*rotated(lambda x: x[:, 0], 8), above=5, rtol=1e-4, max_evaluations=30_000)
    assert not p.converged
    assert p.info.work["evaluations"] <= 30_000
    assert abs(p.value - sf(5)) <= 2 * p.error


def test_the_seed_decides_the_result():
    net = random_mlp([6, 8, 2])
    a, b, c = (pf.probability(net, standard(6), above=8, output=1, seed=seed).value for seed in (1, 1, 2))
    assert a == b != c


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either above or below"),
        ({"above": 1, "below": 0}, "either above or below"),
        ({"above": math.nan}, "above must be one number"),
        ({"below": [1, 2]}, "below must be one number"),
        ({"above": 1, "rtol": 0}, "rtol must"),
        ({"above": 1, "output": 1}, "no output 1"),
        ({"above": 1, "max_evaluations": 5}, "max_evaluations must"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(pf.PushforwardError, match=message):
        pf.probability(chain(1, RELU), standard(1), **arguments)


def test_a_model_that_gives_nan_is_refused():
    with pytest.raises(pf.PushforwardError, match="NaN"):
        pf.probability(black_box(lambda x: np.where(x[:, 0] > 0, x[:, 0], np.nan), 1), standard(1), above=3)


def _with_a_rare_wide_part(kind):
    """Ten inputs whose sum has the standard deviation 5 sqrt(10) with probability 1e-4, else about sqrt(10)."""
    weights, stds = [0.5, 1e-4, 0.5 - 1e-4], [1, 5, 1.01]
    if kind == "gaussian mixture":
        return pf.GaussianMixture(np.zeros((3, 10)), [s**2 * np.eye(10) for s in stds], weights)
    law = pf.Mixture([pf.Normal(np.zeros(10), std=s) for s in stds], weights)
    return pf.Partial(np.zeros(10), np.arange(10)[::-1], law) if kind == "partial" else law


@pytest.mark.parametrize("kind", ["mixture", "gaussian mixture", "partial"])
def test_a_rare_component_between_two_common_ones_is_found(kind):
    p = pf.probability(chain(10, dense(np.full(10, 10**-0.5))), _with_a_rare_wide_part(kind), above=5.5)
    assert p.converged
    assert p.value == pytest.approx(1e-4 * sf(1.1) + (sf(5.5) + sf(5.5 / 1.01)) / 2, rel=0.1)


def test_the_extreme_samples_of_a_kernel_density_estimate_are_found():
    samples, weights = np.random.default_rng(0).normal(size=(3000, 6)), np.r_[0, np.ones(5)] / 5**0.5
    sums = samples @ weights
    p = pf.probability(chain(6, dense(weights)), pf.KDE(samples, 0.4), above=5.3)
    assert p.converged
    assert p.value == pytest.approx(sf((5.3 - sums) / (0.4 * sums.std(ddof=1))).mean(), rel=0.1)


def test_a_rare_category_between_two_common_ones_is_found():
    category = stats.rv_discrete(values=([-1, 0, 1], [0.5, 1e-4, 0.5 - 1e-4]))
    # The sum of nine inputs over 3, less 4 unless the category is 0.
    spread = np.r_[0, np.full(9, 1 / 3)]
    net = chain(10, dense([np.eye(10)[0], spread], [0, 100]), ABS, dense([-4, 1], -100))
    p = pf.probability(net, pf.Joint([category(), *[stats.norm()] * 9]), above=1.5)
    assert p.converged
    assert p.value == pytest.approx(1e-4 * sf(1.5) + sf(5.5), rel=0.1)


@pytest.mark.parametrize(
    ("side", "limit", "expected"),
    [
        ("above", 0.3, 0),
        ("below", 0.3, 1),
        ("below", -0.1, sf(0.1 / 6**0.5)),
        ("above", -0.1, sf(-0.1 / 6**0.5)),
    ],
)
def test_a_limit_on_the_end_of_a_final_clip(side, limit, expected):
    net = chain(6, dense(np.ones(6)), ops.Rectifier(-0.1, 0.3))
    p = pf.probability(net, standard(6), **{side: limit})
    assert p.converged
    assert p.value == pytest.approx(expected, abs=2 * p.error)
    assert (p.info.method == "bounds") == (expected in (0, 1))


def test_a_costly_model_that_is_searched_itself_is_not_called_a_surrogate(monkeypatch):
    monkeypatch.setattr(costly, "_MOST_BLIND_STEPS", 0)
    p = pf.probability(lambda a, b: a + b, standard(2), above=5, rtol=0.3, max_evaluations=16_000)
    assert p.info.method == "importance_sampling"
    assert p.lower < sf(5 / math.sqrt(2)) < p.upper
    np.testing.assert_allclose(p.design_points, [[2.5, 2.5]], atol=0.01)


def test_a_refusal_of_bounds_names_only_methods_of_probability():
    with pytest.raises(
        pf.errors.UnsupportedError, match=r"no rule for .*\. Use method 'auto' for an estimate\.$"
    ):
        pf.probability(lambda a, b: a + b, standard(2), above=5, method="bounds")
