"""How a replicated sample grows until its errors are within the tolerance."""

import math
from collections.abc import Callable
from typing import NamedTuple

REPLICATES = 16
_MOST_REPLICATES = 64
# Errors up to this many tolerances are removed by more replicates, with less work than a doubling.
_NEAR = 1.35


class Size(NamedTuple):
    """`replicates` of `points` each. Points are a power of two, which keeps Sobol's balance."""

    replicates: int
    points: int

    @property
    def total(self) -> int:
        return self.replicates * self.points


def grow(extend: Callable[[Size], float], first: Size, tol: float, limit: int) -> tuple[Size, float]:
    """Call `extend(size)`, which returns the largest error, with rising sizes until that is within `tol`.

    Returns the last size and its error, which exceeds `tol` only if `limit` points in all did not suffice.
    """
    size = first
    while (error := extend(size)) > tol and (larger := _next_size(size, error / tol, limit)) != size:
        size = larger
    return size, error


def _next_size(size: Size, excess: float, limit: int) -> Size:
    replicates, points = size
    room = min(limit // points, _MOST_REPLICATES)
    if 2 * size.total > limit or (excess <= _NEAR and replicates * excess**2 < room):
        wanted = math.ceil(replicates * min(excess, 2) ** 2) + 1
        return Size(max(replicates, min(wanted, room)), points)
    # Errors seldom fall faster than 1 / points, so this step seldom overshoots.
    doublings = max(1, int(math.log2(min(excess, 16, limit / size.total))))
    return Size(replicates, points << doublings)
