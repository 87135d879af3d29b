"""Users' containers keep their meaning: what `np.asarray` would drop is used or refused."""

from collections import namedtuple
from decimal import Decimal

import numpy as np
import pandas as pd
import pint
import polars as pl
import pyarrow as pa
import pytest
import torch
import xarray as xr
from scipy import sparse

from pushforward.arrays import as_floats, by_name
from pushforward.errors import ArgumentError

UNITS = pint.UnitRegistry()

B_THEN_A = {
    "series": lambda b, a: pd.Series({"b": b, "a": a}),
    "object series": lambda b, a: pd.Series({"b": b, "a": Decimal(a)}),
    "frame": lambda b, a: pd.DataFrame({"b": [b], "a": [a]}, index=["row 7"]),
    "dict": lambda b, a: {"b": b, "a": a},
    "dict of columns": lambda b, a: {"b": [b], "a": [a]},
    "named tuple": lambda b, a: namedtuple("Row", "b a")(b, a),
    "structured": lambda b, a: np.array([(b, a)], dtype=[("b", float), ("a", np.float32)]),
    "record": lambda b, a: np.array([(b, a)], dtype=[("b", float), ("a", float)])[0],
    "xarray": lambda b, a: xr.DataArray([b, a], coords={"input": ["b", "a"]}),
    "dataset": lambda b, a: xr.Dataset({"b": b, "a": a}),
    "polars": lambda b, a: pl.DataFrame({"b": [b], "a": [a]}),
    "arrow": lambda b, a: pa.table({"b": [b], "a": [a]}),
    "list of series": lambda b, a: [pd.Series({"b": b, "a": a})],
}


@pytest.mark.parametrize("kind", B_THEN_A)
def test_labels_are_matched_by_name(kind):
    assert by_name(B_THEN_A[kind](2.0, 1.0), ["a", "b"], "x").ravel().tolist() == [1, 2]
    with pytest.raises(ArgumentError, match="it has 'b', and it lacks 'c'"):
        by_name(B_THEN_A[kind](2.0, 1.0), ["a", "c"], "x")


def test_rows_with_labels_in_different_orders_are_aligned():
    rows = [{"a": 1, "b": 2}, pd.Series({"b": 4, "a": 3})]
    assert as_floats(rows, "x").tolist() == [[1, 2], [3, 4]]


def test_both_axes_of_a_matrix_are_matched():
    matrix = pd.DataFrame([[2, 1], [4, 3]], index=["a", "b"], columns=["b", "a"])
    assert by_name(matrix, ["a", "b"], "cov", square=True).tolist() == [[1, 2], [3, 4]]
    assert by_name(matrix, None, "cov", square=True).tolist() == [[4, 3], [2, 1]]


def test_a_default_index_names_nothing_and_repeated_labels_are_refused():
    assert by_name(pd.Series([1, 2]), ["b", "a"], "x").tolist() == [1, 2]
    with pytest.raises(ArgumentError, match="'a' stands more than once"):
        by_name(pd.Series([1, 2, 3], index=["a", "b", "a"]), ["a", "b"], "x")


def test_an_input_may_be_called_unit():
    names = ["units", "unit", "dims", "detach", "columns"]
    assert by_name(pd.Series(range(5), index=names), names[::-1], "x").tolist() == [4, 3, 2, 1, 0]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (UNITS.Quantity([1.0, 2.0], "mm"), "units of millimeter"),
        (UNITS.Quantity(5, "percent"), "units of (percent|%)"),
        ([[1.0, 2 * UNITS.mm]], r"x\[0\]\[1\] is in units"),
        ({"a": 1.0, "b": 2 * UNITS.mm}, r"x\['b'\] is in units"),
        (pd.Series([1 * UNITS.dimensionless, 2 * UNITS.mm]), "units of millimeter"),
        (xr.DataArray([1.0], attrs={"units": "mm"}), "units of mm"),
        (xr.DataArray(UNITS.Quantity([1.0], "mm")), "units of millimeter"),
        (np.array([1 + 2j]), "complex"),
        ([1.0, 2j], "complex"),
        (torch.tensor([1 + 2j]), "complex"),
        (pd.Series([1.0, np.complex128(2j)], dtype=object), "complex"),
        (np.array([3], "timedelta64[h]"), "dates or durations"),
        (pd.Series(pd.to_datetime(["2020-01-01"])), "dates or durations"),
        ([[1, 2], [3]], "rectangular"),
    ],
)
def test_what_would_be_dropped_is_refused(values, cause):
    with pytest.raises(ArgumentError, match=cause):
        as_floats(values, "x")


@pytest.mark.parametrize(
    "values",
    [
        np.ma.array([1, -999], mask=[False, True]),
        [np.ma.array([1, -999], mask=[False, True])],
        [1, np.ma.masked],
        [1, None],
        pd.Series([1, pd.NA], dtype="Int64"),
        pd.DataFrame({"a": [True], "b": pd.array([pd.NA], dtype="Int64")}),
        pl.Series([1, None]),
    ],
)
def test_a_masked_entry_is_missing_and_never_its_hidden_value(values):
    np.testing.assert_array_equal(as_floats(values, "x").ravel(), [1, np.nan])


@pytest.mark.parametrize(
    "values",
    [
        sparse.csr_array([[1.0, 0.0]]),
        torch.tensor([1.0, 0.0], dtype=torch.bfloat16, requires_grad=True),
        [torch.tensor(1.0, requires_grad=True), 0],
        np.array([1 + 0j, 0]),
    ],
)
def test_containers_of_plain_numbers_are_read(values):
    assert as_floats(values, "x").ravel().tolist() == [1, 0]
