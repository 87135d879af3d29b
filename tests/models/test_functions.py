"""Functions and predictors as models, against closed forms and the published examples of JCGM 101:2008."""

import math
import time
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.ensemble import HistGradientBoostingClassifier

import pushforward as pf
from pushforward.errors import ModelError
from pushforward.methods.sampling import method as sampling

LAW = pf.Normal([2.0, 3.0], std=[0.1, 0.2])
PRODUCT = 6.0, math.sqrt(4.01 * 9.04 - 36)


def assert_moments(y, mean, std):
    assert abs(y.mean() - mean) <= 1.5 * y.error.mean() + 1e-12 <= 0.02 * std
    assert abs(y.std() - std) <= 1.5 * y.error.std() + 1e-12 <= 0.02 * std


def in_place(x):
    x[:, 0] *= x[:, 1]
    return x[:, 0]


class Predictor:
    def predict(self, x):
        return x.prod(axis=1)


PRODUCTS = {
    "array": lambda x: x[:, 0] * x[:, 1],
    "column": lambda x: x[:, :1] * x[:, 1:],
    "in place": in_place,
    "one row": lambda x: x[0] * x[1],
    "whole array": lambda x: np.prod(x),
    "list": lambda x: [a * b for a, b in x],
    "named": lambda a, b: a * b,
    "positional": lambda a, b, /: a * b,
    "keywords and defaults": lambda a, *, b, scale=1.0: scale * a * b,
    "scalars": lambda a, b: math.exp(math.log(a) + math.log(b)) if a > 0 else 0.0,
    "predictor": Predictor(),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_product_in_every_form(name):
    assert_moments(pf.propagate(PRODUCTS[name], LAW, tol=0.01)[0], *PRODUCT)
    assert pf.load(PRODUCTS[name], input_shape=2)([[2.0, 3.0]]) == pytest.approx(np.array([[6.0]]))


@pytest.mark.parametrize("size", [1, 3, 4, 5])
def test_a_function_of_one_row_is_not_taken_for_one_of_many(size):
    assert (
        pf.load(lambda x: x[0] ** 2, input_shape=size)(np.full((size, size), 3.0)).tolist() == [[9.0]] * size
    )


def test_named_arguments_are_features_and_keys_are_outputs():
    net = pf.load(lambda load, width: {"stress": load / width, "load": load})
    assert (net.feature_names, net.outputs.names) == (("load", "width"), ("stress", "load"))
    y = pf.propagate(net, {"width": 2.0, "load": stats.gumbel_r(5, 1)}, tol=0.01)
    assert_moments(y["stress"], stats.gumbel_r(5, 1).mean() / 2, stats.gumbel_r(5, 1).std() / 2)
    table = pf.propagate_table(net, pd.DataFrame({"width": [2.0], "load": 8.0}), {"load": 1.0}, tol=0.01)
    assert table[["mean_stress", "std_stress"]].iloc[0].tolist() == pytest.approx([4, 0.5], abs=0.005)
    pair = namedtuple("Pair", "low high")
    assert pf.load(lambda a: pair(a - 1, a + 1)).outputs.names == ("low", "high")


def test_fixed_arguments_and_an_example_of_valid_values():
    def strict(kelvin, gas):
        assert (kelvin > 200).all()
        return kelvin * {"argon": 2.0}[gas]

    with pytest.raises(ModelError, match="example="):
        pf.load(strict, fixed={"gas": "argon"})
    assert pf.load(strict, fixed={"gas": "argon"}, example={"kelvin": 300})([[250.0]]) == 500


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: np.array([x[:, 0], x[:, 1]]), "first axis is not the rows"),
        (lambda x: x[::-1], "rows affect each other"),
        (lambda x: None, "must be numbers"),
        (lambda x: x * 1j, "complex"),
        (lambda x: x[:, 7], "IndexError"),
        (lambda x: x + np.random.default_rng().normal(size=x.shape), "random=True"),
        (Predictor, "is a class"),
    ],
)
def test_a_function_that_cannot_be_used_is_told_why(function, message):
    with pytest.raises(ModelError, match=message):
        pf.load(function, input_shape=2)


def test_a_value_that_is_not_finite_is_refused_with_its_input():
    with pytest.raises(ModelError, match="nan at the input"):
        pf.propagate(lambda a: np.sqrt(a), pf.Normal([1.0], std=1.0))


def test_boosted_trees_and_their_bare_method_agree_with_brute_force():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 2))
    trees = HistGradientBoostingClassifier(max_iter=10).fit(x, np.where(x.sum(axis=1) > 0, "up", "down"))

    class Wrapper:
        classes_, predict_proba = trees.classes_, staticmethod(trees.predict_proba)

    law = pf.Normal([0.3, 0.0], std=0.5)
    truth = trees.predict_proba(law.sample(100_000)).mean(axis=0)
    for model in (trees, Wrapper()):
        y = pf.propagate(model, law, tol=0.01)
        assert y.outputs.classes == ("down", "up")
        assert y.class_probabilities() == pytest.approx(truth, abs=0.01)


@pytest.mark.parametrize("limit", [300, 1000, 5000])
def test_every_call_counts_towards_max_evaluations(limit):
    rows = []
    with pytest.warns(pf.ConvergenceWarning):
        y = pf.propagate(
            lambda x: rows.append(len(x)) or x.prod(axis=1), LAW, tol=1e-5, max_evaluations=limit
        )[0]
    assert limit / 4 < sum(rows) <= limit
    assert abs(y.mean() - PRODUCT[0]) <= 1.5 * y.error.mean() < 0.15 * PRODUCT[1]


def test_a_slow_model_is_given_fewer_rows(monkeypatch):
    rows, clock = [], [0.0]

    def slow(x):
        rows.append(len(x))
        clock[0] += 0.25 * len(x)
        return x.prod(axis=1)

    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    with pytest.warns(pf.ConvergenceWarning, match="limit of work"):
        pf.propagate(slow, LAW)
    assert sum(rows) < 1500 < sampling._COSTLY


def between(low, high):
    return stats.uniform(low, high - low)


def test_the_mass_calibration_of_jcgm_101():
    def deviation(reference, added, air, weight_density, reference_density):
        return (reference + added) * (
            1 + (air - 1.2) * (1 / weight_density - 1 / reference_density)
        ) - 100_000

    law = [
        stats.norm(100_000, 0.05),
        stats.norm(1.234, 0.02),
        between(1.1, 1.3),
        between(7000, 9000),
        between(7950, 8050),
    ]
    y = pf.propagate(deviation, pf.Joint(law))[0]
    # The standard's own numerical tolerance is 0.005 mg; its figures come from a sample too.
    assert (y.mean(), y.std()) == pytest.approx((1.2341, 0.0754), abs=3e-4)
    assert y.interval(0.95) == pytest.approx((1.0834, 1.3825), abs=0.005)


@pytest.mark.parametrize(
    ("real", "r", "mean", "std"),
    [
        (0, 0, 50, 50),
        (0.01, 0, 150, 112),
        (0.05, 0, 2550, 502),
        (0, 0.9, 50, 67),
        (0.01, 0.9, 150, 121),
        (0.05, 0.9, 2550, 505),
    ],
)
def test_the_comparison_loss_of_jcgm_101(real, r, mean, std):
    law = pf.Normal([real, 0], cov=0.005**2 * np.array([[1, r], [r, 1]]))
    y = pf.propagate(lambda real, imaginary: 1e6 * (real**2 + imaginary**2), law)[0]
    assert (y.mean(), y.std()) == pytest.approx((mean, std), abs=0.5 + 1e-3 * std)


def test_the_gauge_block_of_jcgm_101():
    def deviation(standard, d, d1, d2, alpha, theta, cycle, da, da_width, dt, dt_width):
        return (
            standard
            + d
            + d1
            + d2
            - standard * (da * da_width * (theta + cycle) + alpha * dt * dt_width)
            - 5e7
        )

    lengths = [stats.t(18, 50_000_623, 25), stats.t(24, 215, 6), stats.t(5, 0, 4), stats.t(8, 0, 7)]
    heat = [between(9.5e-6, 13.5e-6), stats.norm(-0.1, 0.2), stats.arcsine(-0.5, 1)]
    # A curvilinear trapezoid is a rectangle whose half-width is itself rectangular.
    trapezoids = [between(-1, 1), between(0.9e-6, 1.1e-6), between(-1, 1), between(0.025, 0.075)]
    y = pf.propagate(deviation, pf.Joint(lengths + heat + trapezoids), tol=2e-3)[0]
    assert (y.mean(), y.std()) == pytest.approx((838, 36), abs=0.5)
    assert y.interval(0.99) == pytest.approx((745, 932), abs=2)


BEAMS = pd.DataFrame({"width": [2.0, 3.0], "load": [10.0, 20.0]})


@pytest.mark.parametrize(
    "twice", [lambda load: 2 * load, lambda load: 2 * math.fabs(load)], ids=["arrays", "numbers"]
)
@pytest.mark.parametrize("events", [None, {"high": "y[0] > load"}], ids=["plain", "event"])
def test_a_single_argument_takes_the_column_of_its_name(twice, events):
    assert pf.propagate_table(twice, BEAMS, events=events)["mean"].tolist() == [20, 40]


def test_a_single_argument_is_not_given_other_labelled_inputs():
    with pytest.raises(pf.errors.LawError, match="it has 'width'"):
        pf.probability(lambda load: 2 * load, {"width": stats.norm(2), "load": stats.norm(10)}, above=22)
    with pytest.raises(pf.errors.ArgumentError, match="'width'"):
        pf.propagate_batch(lambda load: 2 * load, BEAMS, 0.1)


@pytest.mark.parametrize("reordering", [lambda x: np.sort(x), lambda x: np.flip(x, -1)], ids=["sort", "flip"])
def test_a_function_that_reorders_a_row_is_not_taken_for_one_of_a_column(reordering):
    with pytest.raises(ModelError, match="or the whole row"):
        pf.propagate_table(reordering, pd.DataFrame({"x": [11.0], "y": [5.0], "z": [9.0]}), std={"x": 0.1})


def test_a_function_of_one_column_may_have_several_outputs():
    out = pf.propagate_table(lambda load: (load, 2 * load), BEAMS)
    assert out.filter(like="mean").to_numpy().tolist() == [[10, 20], [20, 40]]


def test_a_function_of_a_row_may_share_its_argument_with_a_column():
    points = pd.DataFrame({"x": [3.0], "y": [4.0]})
    assert pf.propagate_table(lambda x: np.linalg.norm(x, axis=1), points)["mean"].tolist() == [5]
    for events in (None, {"far": "y[0] > y"}):
        with pytest.raises(ModelError, match=r"or the whole row.*input_shape=2"):
            pf.propagate_table(lambda x: np.linalg.norm(x), points, events=events)
    with pytest.raises(ModelError, match=r"or the whole row.*input_shape=2"):
        pf.propagate_table(lambda x: np.sum(x * np.array([1, 2]), axis=-1), points.assign(id=7))
