"""Array types, and the conversion of users' values to them."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pushforward.errors import ArgumentError

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.integer[Any]]
Shape: TypeAlias = tuple[int, ...]


def as_floats(values: Any, name: str, error: type[ArgumentError] = ArgumentError) -> Floats:
    """A float64 copy of a number, sequence, array, pandas object or tensor that the user calls `name`."""
    if hasattr(values, "detach"):
        values = values.detach().cpu().double().numpy()
    try:
        return np.array(values, dtype=np.float64)
    except (TypeError, ValueError) as cause:
        raise error(f"{name} must be numbers in a rectangular array: {cause}.") from None
