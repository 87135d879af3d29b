"""The checks that laws make of their arguments. Positions in messages count from 0 in the flattened input."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pushforward.arrays import Floats, Ints, Labelled, Shape, labelled
from pushforward.errors import LawError
from pushforward.labels import Labels, is_numbering

_MOST_LISTED = 8


def listed(positions: Sequence[int] | Ints, names: Sequence[str] | None = None) -> str:
    """Columns as a message names them: "column 3", "columns bmi, bp"."""
    shown = ", ".join(str(i if names is None else names[i]) for i in positions[:_MOST_LISTED])
    more = f" and {len(positions) - _MOST_LISTED} more" if len(positions) > _MOST_LISTED else ""
    return f"column{'s' * (len(positions) > 1)} {shown}{more}"


def require(holds: Any, values: Floats, demand: str, names: Labels | None = None) -> None:
    """Refuse unless `holds` is true for all of `values`, naming the first offender."""
    if not holds.all():
        offenders = np.flatnonzero(~holds)
        raise LawError(f"{demand}; got {values.flat[offenders[0]]:g} in {listed(offenders, names)}.")


def finite(values: Any, name: str) -> Labelled:
    """`values`, which must have some entries, all finite."""
    given = labelled(values, name, LawError)
    if given.values.size == 0:
        raise LawError(f"{name} is empty.")
    require(np.isfinite(given.values), given.values, f"{name} must be finite", given.labels)
    return given


def finite_rows(values: Any, name: str) -> Labelled:
    """`values` as [rows, ...], all finite. A flat list is one column."""
    given = labelled(values, name, LawError)
    rows = given.values
    if rows.ndim == 0 or rows.size == 0:
        raise LawError(f"{name} must have at least one row of at least one number; got shape {rows.shape}.")
    if rows.ndim == 1:
        given = replace(given, values=rows[:, None], axes=(*given.axes, None))
    flat = rows.reshape(len(rows), -1)
    for row in np.flatnonzero(~np.isfinite(flat).all(axis=1))[:1]:
        require(np.isfinite(flat[row]), flat[row], f"Row {row} of {name} must be finite", columns_of(given))
    return given


def columns_of(rows: Labelled) -> Labels | None:
    """The inputs' labels in [rows, ...], if those are flat."""
    return rows.axes[1] if len(rows.axes) == 2 else None


def naming(first: Labelled, own: Labels | None, other: Labels | None) -> tuple[Labels | None, str]:
    """`Law.names` and `Law.bare`, from the labels of the inputs in a `first` argument and in another.

    A later argument without labels follows the first, as in pandas. But a first one without labels could be
    in the other's order or in the model's, unless all its entries are alike.
    """
    if own and not is_numbering(own):
        return own, ""
    if other and not is_numbering(other):
        return other, first.name if (first.values != first.values.flat[0]).any() else ""
    return None, ""


def paired(first: Labelled, second: Labelled) -> tuple[Shape, Floats, Floats, tuple[Labels | None, str]]:
    """The input's shape, both arrays flat and in one order, and their `naming`.

    One must broadcast to the other, or be its flat form.
    """
    if any(second.axes) or second.dims:
        second = second.like(first)
    a, b = first.values, second.values
    if a.shape == b.shape or (a.size == b.size and 1 in (a.ndim, b.ndim)):
        shape, both = max(a.shape, b.shape, key=len) or (1,), (a, b)
    else:
        shape = max(a, b, key=lambda array: (array.size, array.ndim)).shape
        both = np.empty(shape), np.empty(shape)
        try:
            both[0][...], both[1][...] = a, b
        except ValueError:
            raise LawError(
                f"{first.name} and {second.name} have shapes {a.shape} and {b.shape}. Give one value for "
                "each input, or a single number for all."
            ) from None
    own, other = (each.labels if each.values.size == both[0].size else None for each in (first, second))
    for each in (first, second):
        if each.values.size == 1 < both[0].size and each.labels and not is_numbering(each.labels):
            raise LawError(f"{each.name} has only {each.labels[0]!r}. Give a value for each input.")
    return shape, both[0].ravel(), both[1].ravel(), naming(first, own, other)


def box(low: Any, high: Any) -> tuple[Shape, Floats, Floats, tuple[Labels | None, str]]:
    """The shape, the flat corners and the `naming` of a box."""
    shape, low, high, named = paired(finite(low, "low"), finite(high, "high"))
    require(low <= high, high, "high must be at least low", named[0])
    return shape, low, high, named


def probabilities(weights: Any, count: int, labels: Labels | None = None) -> Floats:
    """The `weights` of `count` components, scaled to sum to 1; equal if None."""
    if weights is None:
        return np.full(count, 1 / count)
    weights = labelled(weights, "weights", LawError).ordered(labels, "the components").values
    if weights.shape != (count,):
        raise LawError(f"There are {count} components, but weights has shape {weights.shape}.")
    for k in np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))[:1]:
        raise LawError(f"weights must be finite and 0 or more; got {weights[k]:g} for component {k}.")
    if not weights.any():
        raise LawError("weights are all 0. At least one component needs a positive weight.")
    return weights / weights.sum()
