"""A law's labels are matched to each other and to the model's features, for every law and every question."""

import numpy as np
import pandas as pd
import pint
import pytest
import xarray as xr
from scipy import stats
from sklearn.linear_model import LinearRegression

import pushforward as pf
from pushforward.errors import LawError
from tests.networks import chain, dense

# y = 3a + 10c. In every law below, a has mean 1 and std 1, b is 0 give or take, and c is 2.
NET = chain(3, dense([3, 0, 10]), feature_names=("a", "b", "c"))
MEAN = pd.Series({"b": 0.0, "c": 2.0, "a": 1.0})
STD = pd.Series({"c": 0.0, "a": 1.0, "b": 2.0})
COV = pd.DataFrame(np.diag(STD**2), STD.index, STD.index)
ROOT_3 = np.sqrt(3)

LAWS = {
    "std": lambda: pf.Normal(MEAN, STD),
    "bare std follows the mean": lambda: pf.Normal(MEAN, [2, 0, 1]),
    "dicts": lambda: pf.Normal(MEAN.to_dict(), STD.to_dict()),
    "one-row frame": lambda: pf.Normal(MEAN.to_frame().T, STD),
    "one-column frame": lambda: pf.Normal(MEAN.to_frame(), STD),
    "xarray": lambda: pf.Normal(MEAN.to_xarray(), STD.to_xarray()),
    "cov": lambda: pf.Normal(MEAN, cov=COV),
    "cov with rows in another order": lambda: pf.Normal(MEAN, cov=COV.loc[["b", "a", "c"]]),
    "cov with only columns": lambda: pf.Normal(MEAN, cov=COV.reset_index(drop=True)),
    "uniform": lambda: pf.Uniform(MEAN - ROOT_3 * STD, (MEAN + ROOT_3 * STD)[::-1]),
    "joint": lambda: pf.Joint({"c": 2, "a": stats.norm(1, 1), "b": stats.uniform()}),
    "joint of our laws": lambda: pf.Joint(
        {"c": pf.Normal(2, 0), "a": pf.Normal(1, 1), "b": pf.Uniform(0, 1)}
    ),
    "joint series": lambda: pf.Joint(pd.Series({"c": 2, "a": stats.norm(1, 1), "b": 0})),
    "plain dict": lambda: {"c": 2, "a": stats.norm(1, 1), "b": 0},
    "scipy parameters": lambda: stats.norm(MEAN, STD),
    "gaussian mixture": lambda: pf.GaussianMixture(
        pd.DataFrame([MEAN, MEAN + 5], index=["near", "far"]),
        [COV, COV.iloc[::-1, ::-1]],
        {"far": 0, "near": 1},
    ),
    "kde": lambda: pf.KDE(pd.DataFrame({"c": [2, 2], "a": [0, 2], "b": [5, 7]}), bandwidth=0),
    "mixture": lambda: pf.Mixture([pf.Normal(MEAN, STD), pf.Normal(MEAN[::-1], STD)]),
    "partial by label": lambda: pf.Partial(MEAN, ["a", "b"], pf.Normal([1, 0], [1, 2])),
    "partial by mask": lambda: pf.Partial(MEAN, STD > 0, pf.Normal({"a": 1, "b": 0}, [1, 2])),
    "partial of a bare row": lambda: pf.Partial([0, 0, 2], [0], {"a": stats.norm(1, 1)}),
}


@pytest.mark.parametrize("method", ["auto", "sobol", "ptpe"])
@pytest.mark.parametrize("name", LAWS)
def test_labels_decide_which_input_is_which(name, method):
    y = pf.propagate(NET, LAWS[name](), method)
    np.testing.assert_allclose([y[0].mean(), y[0].std()], [23, 3], atol=0.01)


def test_every_question_matches_labels():
    law = pf.Normal(MEAN, cov=COV)
    assert pf.probability(NET, law, above=32).value == pytest.approx(stats.norm.sf(3), rel=1e-6)
    np.testing.assert_allclose(pf.budget(NET, law).shares, [1, 0, 0], atol=0.01)


def test_a_density_takes_points_in_the_order_of_its_corners():
    law = pf.Density(lambda x: x[:, 1], {"c": 2, "a": 0, "b": 0}, {"a": 1, "b": 0, "c": 2})
    assert pf.propagate(NET, law)[0].mean() == pytest.approx(3 * 2 / 3 + 20, abs=2e-3)


def test_a_fitted_estimator_gives_the_features():
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 2)), columns=["a", "b"])
    cov = pd.DataFrame(np.diag([4, 1]), ["b", "a"], ["b", "a"])
    y = pf.propagate(LinearRegression().fit(x, 3 * x["a"]), pf.Normal(pd.Series({"b": 0, "a": 1}), cov=cov))
    np.testing.assert_allclose([y[0].mean(), y[0].std()], [3, 3], atol=0.01)


def test_a_model_without_names_takes_the_first_argument_s_order_and_its_labels():
    shares = pf.budget(chain(3, dense([0, 0, 1])), pf.Normal(MEAN, STD))
    assert shares.names == ("b", "c", "a")
    np.testing.assert_allclose(shares.shares, [0, 0, 1], atol=0.01)


@pytest.mark.parametrize("names", [["d", "a", "b"], ["b", "c", "d", "a"]])
def test_a_labelled_correlation_is_matched_and_may_leave_out_known_inputs(names):
    correlation = pd.DataFrame(np.eye(len(names)), names, names)
    correlation.loc["a", "d"] = correlation.loc["d", "a"] = 0.5
    law = pf.Joint({"a": stats.norm(0, 2), "b": stats.norm(), "c": 7, "d": stats.norm()}, correlation)
    np.testing.assert_allclose(law.cov(), [[4, 0, 0, 1], [0, 1, 0, 0], [0, 0, 0, 0], [1, 0, 0, 1]])


def test_frames_of_several_rows_are_aligned_on_both_axes():
    std = pd.DataFrame([[1, 2], [3, 4]], ["early", "late"], ["a", "b"])
    assert pf.Normal(0 * std, std.iloc[::-1, ::-1]).std().tolist() == [1, 2, 3, 4]
    assert pf.Normal(0 * std, {"b": 2, "a": 1}).std().tolist() == [1, 2, 1, 2]


UNITS = pint.UnitRegistry()
SQUARE = xr.DataArray(np.ones((2, 2)), dims=["row", "column"])
REFUSALS = {
    "std do not match those of mean: it has 'z', and it lacks 'c'": lambda: pf.Normal(
        MEAN, STD.rename({"c": "z"})
    ),
    "the model's features: it has 'id'": lambda: pf.Normal({**MEAN, "id": 7}, 1),
    "the model's features: it lacks 'c'": lambda: {"a": stats.norm(), "b": 1},
    "cov do not match": lambda: pf.Normal(MEAN, cov=COV.rename(columns={"a": "z"})),
    "mean has no labels": lambda: pf.Normal([1, 0, 2], cov=COV),
    "marginals has no labels": lambda: pf.Joint(
        [stats.norm(), stats.norm(), 1], pd.DataFrame(np.eye(3), STD.index, STD.index)
    ),
    r"laws\[1\] has no labels": lambda: pf.Mixture([pf.Normal(MEAN, 1), pf.Normal([1, 0, 2], 1)]),
    "x has no labels": lambda: pf.Partial([0, 0, 2], [0, 1], pf.Normal({"b": 0, "a": 1}, 1)),
    "std has only 'a'": lambda: pf.Normal([1, 0, 2], {"a": 1}),
    "indices names 'z'": lambda: pf.Partial(MEAN, ["z"], stats.norm()),
    "got -1 in column a": lambda: pf.Normal(MEAN, {"a": -1, "b": 0, "c": 0}),
    "std has the dimensions": lambda: pf.Normal(SQUARE, SQUARE.T),
    "mean is in units of meter": lambda: pf.Normal([1, 2, 3] * UNITS.m, [1, 2, 3] * UNITS.mm),
    r"marginals\['a'\] is in units": lambda: {"a": 1 * UNITS.m, "b": 0, "c": 0},
    "scale of marginals.*is in units": lambda: {"a": stats.norm(1, 1 * UNITS.mm), "b": 0, "c": 0},
    "mean must be finite; got nan in column 1": lambda: pf.Normal(np.ma.masked_equal([1, -999, 2], -999), 1),
}


@pytest.mark.filterwarnings("ignore::pint.UnitStrippedWarning")
@pytest.mark.parametrize("message", REFUSALS)
def test_what_cannot_be_matched_is_refused_by_name(message):
    with pytest.raises(LawError, match=message):
        pf.propagate(NET, REFUSALS[message]())
