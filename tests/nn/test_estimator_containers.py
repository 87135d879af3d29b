"""The estimators use or refuse whatever a container holds beside its numbers."""

import numpy as np
import pandas as pd
import pint
import polars as pl
import pyarrow as pa
import pytest
import torch
import xarray as xr

from pushforward.errors import ArgumentError
from pushforward.nn import DVIClassifier, DVIRegressor

X = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 2)), columns=["a", "b"])
Y = 3 * X.a
UNITS = pint.UnitRegistry()
COV = pd.DataFrame([[4.0, 0.5], [0.5, 1.0]], ["b", "a"], ["b", "a"])


def linear(x, y=Y):
    return DVIRegressor((), noise="homoscedastic", max_steps=300, random_state=0).fit(x, y)


def labelled_array(frame):
    return xr.DataArray(frame.to_numpy(), dims=("row", "feature"), coords={"feature": list(frame)})


@pytest.fixture(scope="module")
def model():
    return linear(X)


@pytest.mark.parametrize(
    "noise",
    [
        {"input_std": pd.Series({"b": 2, "a": 1})},
        {"input_std": {"b": 2, "a": 1}},
        {"input_std": pl.DataFrame({"b": [2, 2], "a": [1, 1]})},
        {"input_std": xr.DataArray([2, 1], coords={"feature": ["b", "a"]})},
        {"input_cov": COV},
        {"input_cov": COV.loc[["a", "b"]]},
        {"input_cov": [COV, COV.loc[["a", "b"], ["a", "b"]]]},
    ],
)
def test_noise_is_matched_to_the_features(model, noise):
    assert model.predict_variance(X[:2], **noise).input == pytest.approx([9, 9], rel=0.02)


def test_noise_is_matched_to_the_rows(model):
    std = pd.DataFrame({"b": 0, "a": [2, 1]}, ["second", "first"])
    x = X[:2].set_axis(["first", "second"])
    assert model.predict_variance(x, input_std=std).input == pytest.approx([9, 36], rel=0.02)
    with pytest.raises(ArgumentError, match="it lacks 'third'"):
        model.predict(x.set_axis(["first", "third"]), input_std=std)


@pytest.mark.filterwarnings("ignore:X has feature names")
def test_noise_is_matched_to_x_if_the_model_has_no_names():
    parts = linear(X.to_numpy()).predict_variance(X[:1], input_std=pd.Series({"b": 2, "a": 1}))
    assert parts.input == pytest.approx([9], rel=0.02)


@pytest.mark.parametrize(
    "container", [labelled_array, pa.Table.from_pandas, pl.from_pandas, lambda x: x.to_records(index=False)]
)
def test_the_names_in_any_container_count(model, container):
    assert model.predict(container(X[:3])) == pytest.approx(Y[:3], abs=0.05)
    with pytest.raises(ArgumentError, match="same order"):
        model.predict(container(X[["b", "a"]]))
    assert DVIRegressor((), max_steps=1).fit(container(X), Y).feature_names_in_.tolist() == ["a", "b"]


def test_tensors_with_gradients_are_read():
    x = torch.tensor(X.to_numpy(), requires_grad=True)
    assert linear(x, 3 * x[:, 0]).predict(x[:3]) == pytest.approx(Y[:3], abs=0.05)


@pytest.mark.parametrize("kind", [DVIRegressor, DVIClassifier])
@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (np.ma.masked_equal(X.to_numpy(), X.b[7]), Y > 0, "row 7, column 1"),
        (X, np.ma.array(Y > 0, mask=X.index == 7), "y is masked at row 7"),
        (UNITS.Quantity(X.to_numpy(), "mm"), Y > 0, "X is in units of millimeter"),
        (X, UNITS.Quantity(np.sign(Y.to_numpy()), "mm"), "y is in units of millimeter"),
        (np.arange(200).astype("m8[s]").reshape(100, 2), Y > 0, "dates or durations"),
        (X[::-1], Y > 0, "same row labels in different orders"),
    ],
)
def test_training_data_that_would_lose_its_meaning_is_refused(kind, x, y, message):
    with pytest.raises(ArgumentError, match=message):
        kind(max_steps=1).fit(x, y)


@pytest.mark.parametrize(
    ("noise", "message"),
    [
        ({"input_std": UNITS.Quantity([1, 2], "mm")}, "units of millimeter"),
        ({"input_cov": UNITS.Quantity(np.eye(2), "mm**2")}, "units of millimeter"),
        ({"input_std": np.ma.array([1, 2], mask=[0, 1])}, "nan at row 0, column 'b'"),
        ({"input_std": {"a": 1, "c": 2}}, "it has 'c', and it lacks 'b'"),
    ],
)
def test_noise_that_would_lose_its_meaning_is_refused(model, noise, message):
    with pytest.raises(ArgumentError, match=message):
        model.predict(X[:2], **noise)
