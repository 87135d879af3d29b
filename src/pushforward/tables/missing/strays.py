"""Training values that are no readings: slips of the hand, and codes for a missing value."""

import re

import numpy as np

from pushforward.arrays import Floats

# A value is astray if it is this many times as far from the median as the next one in. In a heavy tail it must
# be further: by this many typical steps of the log distance, which an honest value is once in a thousand columns.
_LEAST_RATIO, _STEPS = 2.5, 7
# The typical step comes from this many values next to it, and from one of this size.
_NEIGHBOURS, _PRESUMED_STEP = 12, 0.3
# More values than this, and than this share, are a cluster of their own.
_FEW, _FEW_SHARE = 3, 0.01
# One far value that repeats is a code if the others take at least so many values.
_VARIED = 10
_CODE = re.compile(r"-?(9+\.?9*[789]|8{3,}|7{3,})|-[19]")


def stray_values(values: Floats) -> list[float]:
    """Those among a column's values that stand so far from the rest that they must mean something else."""
    distinct, counts = np.unique(values, return_counts=True)
    kept = np.ones(len(distinct), bool)
    for find in (_code, _code, _far_values):
        if kept.sum() > 2:
            kept[kept.nonzero()[0][find(distinct[kept], counts[kept])]] = False
    return distinct[~kept].tolist()


def is_like_a_code(value: float) -> bool:
    return _CODE.fullmatch(f"{value:.15g}") is not None


def _code(distinct: Floats, _: np.ndarray) -> list[int]:
    """The position of an extreme value that is written like a code, such as -999, and stands apart."""
    for at, rest in ((0, distinct[1:]), (-1, distinct[:-1])):
        value, gap = distinct[at], abs(distinct[at] - rest[at])
        if not is_like_a_code(value):
            continue
        lone_sign = value < 0 <= rest[0] and (value < -90 or gap > 3 * np.diff(rest[:_VARIED]).mean())
        if lone_sign or gap > 2 * np.ptp(rest):
            return [at]
    return []


def _far_values(distinct: Floats, counts: np.ndarray) -> np.ndarray:
    """The positions of the values beyond a wide gap in the distances from the middle."""
    distances = abs(
        distinct - distinct[(len(distinct) - 1) // 2 + (len(distinct) % 2 == 0 and distinct[0] < 0)]
    )
    order = np.argsort(-distances)[:-1]
    steps, rows = -np.diff(np.log(distances[order])), counts[order].cumsum()
    few = min(max(_FEW, _FEW_SHARE * counts.sum()), counts.sum() / 5)
    found = 0
    for k in range(min(len(steps), max(int(few), _FEW))):
        # Hill's estimate: under a power law, each step times its rank has the same mean.
        inner = steps[k + 1 : min(k + 1 + _NEIGHBOURS, len(steps) // 2)]
        typical = (inner @ np.arange(1, len(inner) + 1) + _PRESUMED_STEP) / (len(inner) + 1)
        repeated = k < _FEW and len(distinct) > _VARIED and (counts[order[: k + 1]] > 1).any()
        is_code = repeated and 0 not in distinct[order[: k + 1]]
        if steps[k] > max(np.log(_LEAST_RATIO), _STEPS * typical) and (rows[k] <= few or is_code):
            found = k + 1
    return order[:found]
