"""Refusals of the estimators' data."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import BaseEstimator

from pushforward.arrays import Floats, Labelled, by_name, labelled, refuse_units
from pushforward.errors import ArgumentError, LawError
from pushforward.labels import Labels, is_numbering
from pushforward.laws.normal import Normal


@contextmanager
def refusing_as_ours() -> Iterator[None]:
    """Give scikit-learn's refusals of data this library's type. It is a `ValueError` too."""
    try:
        yield
    except ValueError as cause:
        raise ArgumentError(str(cause)) from None


def check_finite(name: str, values: Floats, estimator: BaseEstimator | None = None) -> None:
    """Refuse NaN and infinity in values [rows, columns], naming the column as `estimator` knows it."""
    if not (finite := np.isfinite(values)).all():
        row, column = np.argwhere(~finite)[0]
        value = "NaN" if np.isnan(values[row, column]) else values[row, column]
        raise ArgumentError(
            f"{name} holds {value} at row {row}, column {column_name(estimator, column)} "
            f"({(~finite).sum()} such in all). Drop those rows or impute the values."
        )


def unpacked(X: Any) -> tuple[Any, Labels | None, Labels | None]:
    """X in a form from which scikit-learn drops nothing, and the labels of its rows and of its columns."""
    if issparse(X) or (type(X) is np.ndarray and X.dtype.kind not in "mMV"):
        return X, None, None
    given = labelled(X, "X")
    rows, columns = given.axes if given.values.ndim == 2 else (None, None)
    if isinstance(X, pd.DataFrame):
        return pd.DataFrame(given.values, columns=X.columns), rows, columns
    named = columns and not is_numbering(columns)
    return pd.DataFrame(given.values, columns=columns) if named else given.values, rows, columns


def unpacked_targets(y: Any, rows: Labels | None, numeric: bool) -> Any:
    """y likewise, for the rows of X with these labels."""
    refuse_units(y, "y")
    if np.ma.is_masked(y):
        raise ArgumentError(f"y is masked at row {np.argwhere(y.mask)[0, 0]}. Drop such rows.")
    own = None
    if numeric and not (y is None or issparse(y) or type(y) is np.ndarray):
        given = labelled(y, "y")
        y, own = given.values, next(iter(given.axes), None)
    elif isinstance(y, pd.Series | pd.DataFrame):
        own = tuple(map(str, y.index))
    # pandas would pair these rows by label and scikit-learn by position, and either may be meant.
    if rows and own and own != rows and sorted(own) == sorted(rows):
        raise ArgumentError(
            "X and y have the same row labels in different orders. Pass y.loc[X.index] to pair them by label, "
            "or y.to_numpy() to pair them by position."
        )
    _check_no_blank_target(y)
    return y


def _check_no_blank_target(y: ArrayLike) -> None:
    values = np.asarray(y)
    if not values.ndim or not values.size:
        return  # scikit-learn has the right words for these.
    if values.dtype.kind == "f":
        check_finite("y", values.reshape(len(values), -1))
    # As objects, because NumPy turns a NaN in a list of strings into the text "nan".
    elif (blank := pd.isna(np.asarray(y, dtype=object))).any():
        raise ArgumentError(f"y holds a missing label at row {np.argwhere(blank)[0, 0]}. Drop such rows.")


def check_in_range(outputs: Floats, first_row: int) -> None:
    """Refuse the rows of outputs [rows, ...] that have overflowed."""
    if not (finite := np.isfinite(outputs)).all():
        raise ArgumentError(
            f"Row {first_row + np.argwhere(~finite)[0, 0]} of X, or its uncertainty, is too far from the "
            "training data for a finite prediction. Check its units."
        )


def column_name(estimator: BaseEstimator | None, column: int) -> str:
    names = getattr(estimator, "feature_names_in_", None)
    return str(column) if names is None else repr(names[column])


def checked_std(input_std: ArrayLike, x: Labelled, estimator: BaseEstimator) -> Floats:
    """Standard deviations [rows, features]. Labelled ones are matched to the rows and features of x."""
    given, shape = labelled(input_std, "input_std").along(-1, x.axes[1], "the features"), x.values.shape
    if given.values.shape == shape and len(x.values) > 1:
        given = given.along(0, x.axes[0], "the rows of X")
    std = given.values
    if std.shape not in ((), shape[1:], (1, shape[1]), shape):
        raise ArgumentError(f"input_std must be a number, {shape[1:]} or {shape}; got shape {std.shape}.")
    std = np.broadcast_to(std, shape)
    if (bad := ~(np.isfinite(std) & (std >= 0))).any():
        row, column = np.argwhere(bad)[0]
        raise LawError(
            f"input_std is {std[row, column]} at row {row}, column {column_name(estimator, column)}. "
            "Use a finite standard deviation, or 0 for an input that is known exactly."
        )
    return std


def checked_cov(input_cov: ArrayLike, x: Labelled) -> Floats:
    """Covariances [rows, features, features]. A labelled matrix is matched to the features of x."""
    shape = x.values.shape
    cov, square = by_name(input_cov, x.axes[1], "input_cov", square=True), (shape[1], shape[1])
    if cov.shape not in (square, (shape[0], *square)):
        raise ArgumentError(f"input_cov must have shape {square} or {(shape[0], *square)}; got {cov.shape}.")
    for row, matrix in enumerate(cov.reshape(-1, *square)):
        try:
            Normal(np.zeros(shape[1]), cov=matrix)
        except LawError as cause:
            raise LawError(f"input_cov, at row {row}: {cause}") from None
    return np.broadcast_to(cov, (shape[0], *square))
