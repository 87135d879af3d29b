"""Refusals of the estimators' data."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from pushforward.arrays import Floats, as_floats
from pushforward.errors import ArgumentError, LawError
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


def check_no_blank_target(y: ArrayLike) -> None:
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


def checked_std(input_std: ArrayLike, shape: tuple[int, ...], estimator: BaseEstimator) -> Floats:
    """Standard deviations [rows, features]. Labelled ones are matched to the features by name."""
    std = as_floats(_by_name(input_std, estimator), "input_std")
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


def checked_cov(input_cov: ArrayLike, shape: tuple[int, ...], estimator: BaseEstimator) -> Floats:
    """Covariances [rows, features, features]. A labelled matrix is matched to the features by name."""
    if hasattr(input_cov, "columns"):
        input_cov = _by_name(_by_name(input_cov, estimator).T, estimator).T
    cov, square = as_floats(input_cov, "input_cov"), (shape[1], shape[1])
    if cov.shape not in (square, (shape[0], *square)):
        raise ArgumentError(f"input_cov must have shape {square} or {(shape[0], *square)}; got {cov.shape}.")
    for row, matrix in enumerate(cov.reshape(-1, *square)):
        try:
            Normal(np.zeros(shape[1]), cov=matrix)
        except LawError as cause:
            raise LawError(f"input_cov, at row {row}: {cause}") from None
    return np.broadcast_to(cov, (shape[0], *square))


def _by_name(values: Any, estimator: BaseEstimator) -> Any:
    """A pandas object with its last axis in the order of the features, where those have names."""
    if not hasattr(values, "axes") or not hasattr(estimator, "feature_names_in_"):
        return values
    names, labels = list(estimator.feature_names_in_), list(values.axes[-1])
    if set(labels) != set(names) or len(labels) != len(names):
        raise ArgumentError(f"The input uncertainty is labelled {labels}, but the features are {names}.")
    return values[names]
