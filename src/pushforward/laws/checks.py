"""The checks that laws make of their arguments. Positions in messages count from 0 in the flattened input."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pushforward.arrays import Floats, Ints, Shape, as_floats
from pushforward.errors import LawError
from pushforward.laws.base import Law

_MOST_LISTED = 8


def listed(positions: Sequence[int] | Ints, names: Sequence[str] | None = None) -> str:
    """Columns as a message names them: "column 3", "columns bmi, bp"."""
    shown = ", ".join(str(i if names is None else names[i]) for i in positions[:_MOST_LISTED])
    more = f" and {len(positions) - _MOST_LISTED} more" if len(positions) > _MOST_LISTED else ""
    return f"column{'s' * (len(positions) > 1)} {shown}{more}"


def require(holds: Any, values: Floats, demand: str) -> None:
    """Refuse unless `holds` is true for all of `values`, naming the first offender."""
    if not holds.all():
        offenders = np.flatnonzero(~holds)
        raise LawError(f"{demand}; got {values.flat[offenders[0]]:g} in {listed(offenders)}.")


def finite(values: Any, name: str) -> Floats:
    """`values` as a float64 array that has some entries, all finite."""
    array = as_floats(values, name, LawError)
    if array.size == 0:
        raise LawError(f"{name} is empty.")
    require(np.isfinite(array), array, f"{name} must be finite")
    return array


def finite_rows(values: Any, name: str) -> Floats:
    """`values` as [rows, ...], all finite. A flat list is one column."""
    rows = as_floats(values, name, LawError)
    if rows.ndim == 0 or rows.size == 0:
        raise LawError(f"{name} must have at least one row of at least one number; got shape {rows.shape}.")
    flat = rows.reshape(len(rows), -1)
    for row in np.flatnonzero(~np.isfinite(flat).all(axis=1))[:1]:
        finite(flat[row], f"Row {row} of {name}")
    return flat if rows.ndim == 1 else rows


def paired(first: Floats, second: Floats, names: str) -> tuple[Shape, Floats, Floats]:
    """The input's shape and both arrays, flat. One must broadcast to the other, or be its flat form."""
    if first.shape == second.shape or (first.size == second.size and 1 in (first.ndim, second.ndim)):
        return max(first.shape, second.shape, key=len) or (1,), first.ravel(), second.ravel()
    shape = max(first, second, key=lambda array: (array.size, array.ndim)).shape
    both = np.empty((2, *shape))
    try:
        both[0], both[1] = first, second
    except ValueError:
        raise LawError(
            f"{names} have shapes {first.shape} and {second.shape}. Give one value for each input, or a "
            "single number for all."
        ) from None
    return shape, both[0].ravel(), both[1].ravel()


def box(low: Any, high: Any) -> tuple[Shape, Floats, Floats]:
    """The shape and the flat corners of a box."""
    shape, low, high = paired(finite(low, "low"), finite(high, "high"), "low and high")
    require(low <= high, high, "high must be at least low")
    return shape, low, high


def probabilities(weights: Any, count: int) -> Floats:
    """The `weights` of `count` components, scaled to sum to 1; equal if None."""
    if weights is None:
        return np.full(count, 1 / count)
    weights = as_floats(weights, "weights", LawError)
    if weights.shape != (count,):
        raise LawError(f"There are {count} components, but weights has shape {weights.shape}.")
    for k in np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))[:1]:
        raise LawError(f"weights must be finite and 0 or more; got {weights[k]:g} for component {k}.")
    if not weights.any():
        raise LawError("weights are all 0. At least one component needs a positive weight.")
    return weights / weights.sum()


def check_law(law: Any, name: str) -> None:
    if not isinstance(law, Law):
        raise LawError(
            f"{name} must be a law such as pushforward.Normal(mean, std=...); got {type(law).__name__}. "
            "Wrap SciPy distributions in pushforward.Joint([...])."
        )
