"""Quantiles from a CDF that is exact but costly."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

from pushforward.arrays import Floats
from pushforward.jit import lean_kernel

_MOST_STEPS = 200
_SECANT_STEPS = 10


def invert_cdf(
    cdf: Callable[[Floats], Floats], q: Floats, support: tuple[float, float], mean: float, std: float
) -> Floats:
    """Where a CDF that rises across `support` passes each q, by secant steps kept inside a bracket.

    On the normal scale a CDF is nearly straight, so about five steps from the normal with this `mean` and `std`
    reach round-off. All levels share each call of `cdf`. SciPy's vectorised root finders take several times as
    long for their bookkeeping as this does in all.
    """
    target, (low, high) = ndtri(q), support
    t, state = (mean + std * target).clip(low, high), np.empty((len(q), 4))
    state[:] = low, high, np.nan, np.nan
    # Only near zero does this end a search before the spacing of floats does.
    resolution = 1e-30 * (high - low)
    for step in range(_MOST_STEPS):
        level = cdf(t)
        bisecting = step >= _SECANT_STEPS and step % 2 == 1
        if _step(t, level - q, ndtri(level) - target, q, state, std, resolution, bisecting):
            break
    return t


@lean_kernel
def _step(
    t: Floats,
    excess: Floats,
    miss: Floats,
    q: Floats,
    state: Floats,
    std: float,
    resolution: float,
    bisecting: bool,
) -> bool:
    """Move each unfinished t, and say whether all were finished.

    `state` holds each level's bracket, then its last point and that point's `miss` on the normal scale.
    """
    finished = True
    for k in range(len(t)):
        state[k, 0 if excess[k] < 0 else 1] = t[k]
        lower, upper, before, missed = state[k]
        pinned = upper - lower <= resolution + 3e-16 * abs(t[k])
        # The CDF itself is only right to round-off, which matters near 1.
        if abs(excess[k]) <= 1e-11 * min(q[k], 1 - q[k]) + 4e-16 * q[k] or pinned:
            continue
        slope = std if np.isnan(before) else (t[k] - before) / (miss[k] - missed)
        secant, finished = t[k] - miss[k] * slope, False
        state[k, 2], state[k, 3] = t[k], miss[k]
        t[k] = secant if lower < secant < upper and not bisecting else (lower + upper) / 2
    return finished
