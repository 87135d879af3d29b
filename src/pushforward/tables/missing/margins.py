"""What one column of numbers can hold, and the curve from a latent normal score to its values."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from pushforward.arrays import Floats
from pushforward.laws.curve import FAR, Curve

# A value is a spike if it has this share of the rows: at an end of the column, or elsewhere, where it must also
# be this many times as frequent as its neighbours.
_END_SHARE, _SPIKE_SHARE, _SPIKE_RATIO, _FEWEST_TIES = 0.02, 0.05, 4, 3
# A column with at most so many values, all of which repeat, takes no others.
_MOST_STEPS = 12
_FEWEST_FOR_EDGES = 30
# A column that never reaches a natural bound, such as 0, may come this much nearer to it than it has.
_APPROACH = 0.1
# The distance between a curve's corners, in standard deviations of the score.
_CORNER_SPACING = 0.5
# On a straight curve, scores this near to a spike's give its value.
_SNAP = 0.03
# Normal scores must raise a row's log density by the first of these. A spike's own counts up to the second.
_LEAST_GAIN, _MOST_GAIN = 0.03, 0.7
_RIDGE = 1e-3
_VALLEY = 3


class Support(NamedTuple):
    """The values that a column shows to be possible.

    Attributes:
        values, counts: The distinct ones in rising order, and how often each occurs.
        is_spike: Which of them have a probability of their own.
        low, high: The bounds, which may be infinite.
    """

    values: Floats
    counts: np.ndarray
    is_spike: np.ndarray
    low: float
    high: float
    whole: bool

    @classmethod
    def of(cls, column: Floats) -> "Support":
        column = np.sort(column)
        values, counts = np.unique(column, return_counts=True)
        whole, is_spike = bool((values % 1 == 0).all() and abs(values).max() < 2**52), _spikes(counts)
        low = column[0] if is_spike[0] or _has_edge(column) else _natural_bound(column, whole)
        high = (
            column[-1] if is_spike[-1] or _has_edge(-column[::-1]) else -_natural_bound(-column[::-1], whole)
        )
        return cls(values, counts, is_spike, low, high, whole)

    @property
    def moments(self) -> tuple[float, float]:
        """The mean and the standard deviation; for a constant, any positive scale."""
        mean = np.average(self.values, weights=self.counts)
        return mean, math.sqrt(np.average((self.values - mean) ** 2, weights=self.counts)) or abs(mean) or 1.0


@dataclass(frozen=True, eq=False)
class Margin:
    """A column's values as a function of its score, which has about mean 0 and variance 1.

    Attributes:
        base: Rises strictly and without end, so that any reading has a score.
        curve: The same, kept to the support. Draws go through it.
        is_straight: Whether the scores are standard scores.
    """

    support: Support
    base: Curve
    curve: Curve
    is_straight: bool

    @classmethod
    def straight(cls, support: Support) -> "Margin":
        """Standard scores, which keep every linear relation between columns."""
        (mean, std), values = support.moments, support.values
        scores = (values - mean) / std
        edges = np.r_[-FAR, (scores[1:] + scores[:-1]) / 2, FAR]
        starts, stops = edges[:-1].copy(), edges[1:].copy()
        if not support.is_spike.all():
            reach = max(_SNAP, support.whole / 2 / std)
            starts[1:], stops[:-1] = (
                np.maximum(starts, scores - reach)[1:],
                np.minimum(stops, scores + reach)[:-1],
            )
        base = Curve.through(np.zeros(1), np.array([mean]), (std, std))
        return cls(support, base, _kept_to(support, base, starts, stops), is_straight=True)

    @classmethod
    def scored(cls, support: Support) -> "Margin":
        """Normal scores, which give the column its own distribution, and a spike its own probability."""
        values, counts, is_spike = support[:3]
        below, gaps = counts.cumsum() / counts.sum(), np.diff(values)
        edges = ndtri(below[:-1])
        # Between a spike and its neighbour there may be a gap, which the curve is to jump.
        room = np.minimum(gaps, np.median(gaps)) / 2
        between = np.where(is_spike[:-1] & ~is_spike[1:], values[1:] - room, values[:-1] + gaps / 2)
        between = np.where(is_spike[1:] & ~is_spike[:-1], values[:-1] + room, between)
        scores = np.r_[ndtri(below[0] / 2), edges, -ndtri(counts[-1] / counts.sum() / 2)]
        grid = np.linspace(scores[0], scores[-1], 2 + int(np.ptp(scores) / _CORNER_SPACING))
        corners = np.r_[False, is_spike[:-1] | is_spike[1:], False]
        corners[abs(scores[:, None] - grid).argmin(axis=0)] = True
        scores, heights = scores[corners], np.r_[values[0], between, values[-1]][corners]
        first, last = np.maximum((np.diff(heights) / np.diff(scores))[[0, -1]], support.moments[1])
        base, starts, stops = (
            Curve.through(scores, heights, (first, last)),
            np.r_[-FAR, edges],
            np.r_[edges, FAR],
        )
        return cls(support, base, _kept_to(support, base, starts, stops), is_straight=False)

    def score(self, values: Floats) -> Floats:
        return np.interp(values, self.base.values, self.base.scores)

    def gain(self) -> float:
        """By how much these scores fit a row better than standard ones, in log density, beyond chance."""
        support, std = self.support, self.support.moments[1]
        scores, heights = self.base.scores[1:-1], self.base.values[1:-1]
        piece = np.searchsorted(heights[1:-1], support.values)
        slopes = np.diff(heights) / np.diff(scores)
        own, counts = np.unique(piece[~support.is_spike]), np.diff(ndtr(scores)) * support.counts.sum()
        if _has_valley(slopes[own], counts[own], np.diff(heights)[own], _has_empty_stretch(support)):
            # A mixture keeps clusters apart, and normal scores would join them.
            return 0.0
        slopes = slopes[piece]
        slopes[support.is_spike & ~support.is_spike.all()] = std / 10
        gain = np.average(np.log(std / slopes), weights=support.counts)
        return min(gain, _MOST_GAIN) - len(scores) / support.counts.sum()

    def within(self, low: float, high: float) -> tuple[float, float, Curve] | None:
        """The interval of the scores whose values are in [low, high], and a curve that never leaves those.

        None if that leaves no whole number in a column of them, which no reading should.
        """
        curve = self.curve
        start, stop = curve.preimage(low, high)
        if not start < stop:
            # The reading shows that the column goes beyond what the training rows hold.
            low, high = self.natural_limits(low, high)
            curve = replace(self.base, whole=self.support.whole and np.ceil(low) <= np.floor(high))
            start, stop = curve.preimage(low, high)
            if not start < stop:
                return None
        inside = 1e-9 * min(stop - start, 1)
        least, most = curve(np.array([start + inside, stop - inside])).clip(low, high)
        return start, stop, curve.clipped(least, most)

    def natural_limits(self, low: float, high: float) -> tuple[float, float]:
        """A censored reading's limits, closed on the open side if the column keeps one sign, or is a share."""
        first, last = self.support.values[[0, -1]]
        if low == -math.inf and first >= 0 and high > 0:
            low = 0.0 if self.support.whole and high >= 1 else _APPROACH**2 * high
        if high == math.inf and last <= 0 and low < 0:
            high = _APPROACH**2 * low
        elif high == math.inf and first >= 0 and last <= 1 and low < 1:
            high = 1 - _APPROACH**2 * (1 - low)
        return low, high


def choose_margins(columns: Mapping[int, Floats], others: Floats) -> dict[int, Margin]:
    """For columns [rows] with NaN for a blank, the margins under which one normal fits the rows best.

    Normal scores suit a skewed column, but spoil a linear relation that it has with the rest, or with
    `others` [rows, any], whose coding is settled.
    """
    supports = {j: Support.of(column[~np.isnan(column)]) for j, column in columns.items()}
    straight = {j: Margin.straight(support) for j, support in supports.items()}
    scored = {j: Margin.scored(support) for j, support in supports.items()}
    gains = np.array([margin.gain() for margin in scored.values()])
    if not (worthwhile := gains > _LEAST_GAIN).any():
        return straight
    scores = np.array([each[j].score(columns[j]) for each in (straight, scored) for j in columns])
    correlation, positions = (
        np.corrcoef(np.nan_to_num(np.vstack([scores, others.T]))),
        np.arange(len(columns)),
    )

    def fit(chosen: np.ndarray) -> float:
        at = np.r_[positions + len(columns) * chosen, len(scores) : len(correlation)]
        volume = np.linalg.slogdet(correlation[np.ix_(at, at)] + _RIDGE * np.eye(len(at)))[1]
        return (gains - _LEAST_GAIN) @ chosen - volume / 2

    best, chosen = max(
        ((fit(start), start) for start in (worthwhile, worthwhile & False)), key=lambda f: f[0]
    )
    for k in worthwhile.nonzero()[0]:
        if (found := fit(flipped := chosen ^ (positions == k))) > best:
            best, chosen = found, flipped
    return {j: (scored if chosen[k] else straight)[j] for k, j in enumerate(columns)}


def _kept_to(support: Support, base: Curve, starts: Floats, stops: Floats) -> Curve:
    """The curve with the support's bounds, and each spike between its scores at `starts` and `stops`."""
    curve = base.clipped(support.low, support.high)
    for k in support.is_spike.nonzero()[0]:
        curve = curve.flattened(starts[k], stops[k], support.values[k])
    return replace(curve, whole=support.whole and not support.is_spike.all())


def _has_valley(slopes: Floats, counts: Floats, widths: Floats, empty_stretch: bool) -> bool:
    """Whether a piece of a curve is much steeper than some on both sides, its rough ends apart.

    A uniform's is too, so the piece's rows must also lie further apart than theirs, beyond chance. A small
    cluster has too few rows to show that, but an `empty_stretch` before it will do.
    """

    def above_both_sides(own: Floats, others: Floats) -> np.ndarray:
        return own > np.maximum(np.minimum.accumulate(others), np.minimum.accumulate(others[::-1])[::-1])

    slopes, gaps, chance = slopes[2:-2], (widths / counts)[2:-2], np.exp(2 / np.sqrt(counts[2:-2]))
    sparse = above_both_sides(gaps / chance, gaps * chance) | empty_stretch
    return bool((above_both_sides(slopes, _VALLEY * slopes) & sparse).any())


def _has_empty_stretch(support: Support) -> bool:
    """Whether a gap between values is too wide for chance, beside the mean gap on either side of it."""
    values, gaps, below = support.values, np.diff(support.values), np.cumsum(support.counts)
    left, right = (values[1:] - values[0]) / below[:-1], (values[-1] - values[:-1]) / (below[-1] - below[:-1])
    # Rounded values all lie a step apart. The widest of n exponential gaps is about log n times their mean.
    return bool((gaps - np.median(gaps) > (math.log(below[-1]) + 2) * np.maximum(left, right)).any())


def _spikes(counts: np.ndarray) -> np.ndarray:
    if 1 < len(counts) <= _MOST_STEPS and counts.min() > 1:
        return np.ones(len(counts), bool)
    shares, padded = counts / counts.sum(), np.pad(counts, 2)
    beside = np.max([padded[k : k + len(counts)] for k in (0, 1, 3, 4)], axis=0)
    is_spike = (shares >= _SPIKE_SHARE) & (counts >= _SPIKE_RATIO * np.maximum(beside, 2))
    is_spike[[0, -1]] = ((shares >= _END_SHARE) & (counts >= np.maximum(_FEWEST_TIES, beside / 2)))[[0, -1]]
    return is_spike & (len(counts) > 1)


def _has_edge(column: Floats) -> bool:
    """Whether sorted values are dense right down to the least, as a uniform's are, and do not taper off."""
    if (n := len(column)) < _FEWEST_FOR_EDGES:
        return False
    least, tenth, third, half = column[[0, n // 10, 3 * n // 10, n // 2]]
    # These ratios are 1/4 and 1/2 for a uniform. For a normal they are 1 and 1.6 at 100 rows, and grow.
    return bool(
        tenth - least < min(0.1 * math.log(n), 0.5) * (half - tenth) and tenth - least < third - tenth
    )


def _natural_bound(column: Floats, whole: bool) -> float:
    """The lower bound that sorted values suggest: 0, or that of a negated share or percentage."""
    least, most = column[[0, -1]]
    is_share, is_percentage = least >= -1 and most <= 0, 0 <= least + 100 < column.std() and most <= 0
    is_correlation = 0 <= least + 1 < column.std() / 2 and most <= 1
    if not (least >= 0 or is_share or is_percentage or is_correlation):
        return -math.inf
    natural = 0 if least >= 0 else -1 if least >= -1 else -100
    bound = natural + _APPROACH * (least - natural)
    return float(np.ceil(bound)) if whole else bound
