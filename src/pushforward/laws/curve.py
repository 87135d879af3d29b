"""A rising piecewise linear function, which may have flats and jumps."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pushforward.arrays import Floats

# The first and last corners are at this score, so that interpolation serves for extrapolation too.
FAR = 1e7


@dataclass(frozen=True, eq=False)
class Curve:
    """The line through the corners (`scores`, `values`), neither of which falls; rounded if `whole`."""

    scores: Floats
    values: Floats
    whole: bool = False

    @classmethod
    def through(cls, scores: Floats, values: Floats, slopes: tuple[float, float]) -> "Curve":
        """The curve that goes on below and above these corners with two `slopes`."""
        ends = values[[0, -1]] + np.array(slopes) * ([-FAR, FAR] - scores[[0, -1]])
        return cls(np.r_[-FAR, scores, FAR], np.r_[ends[0], values, ends[1]])

    def __call__(self, scores: Floats | float) -> Floats:
        values = np.interp(scores, self.scores, self.values).clip(self.values[0], self.values[-1])
        return np.rint(values) + 0.0 if self.whole else values

    def preimage(self, low: float, high: float) -> tuple[float, float]:
        """The least and the greatest score whose value is within [low, high]."""
        if self.whole:
            low, high = np.ceil(low) - 0.5, np.floor(high) + 0.5
        least = -np.interp(-low, -self.values[::-1], -self.scores[::-1])
        return float(least), float(np.interp(high, self.values, self.scores))

    def flattened(self, start: float, stop: float, value: float) -> "Curve":
        """The curve that has `value` between two scores, and jumps to it if need be."""
        before, after = self.scores < start, self.scores > stop
        entry = -np.interp(-start, -self.scores[::-1], -self.values[::-1])
        leave = np.interp(stop, self.scores, self.values)
        scores = np.r_[self.scores[before], start, start, stop, stop, self.scores[after]]
        values = np.r_[self.values[before], entry, value, value, leave, self.values[after]]
        values[: before.sum() + 1] = np.minimum(values[: before.sum() + 1], value) if start > -FAR else value
        values[before.sum() + 3 :] = np.maximum(values[before.sum() + 3 :], value) if stop < FAR else value
        new = np.r_[True, (np.diff(scores) > 0) | (np.diff(values) > 0)]
        return replace(self, scores=scores[new], values=values[new])

    def clipped(self, low: float, high: float) -> "Curve":
        curve = self
        if low > self.values[0]:
            curve = curve.flattened(-FAR, float(np.interp(low, curve.values, curve.scores)), low)
        if high < self.values[-1]:
            curve = curve.flattened(float(np.interp(high, curve.values, curve.scores)), FAR, high)
        return curve

    def after(self, inner: "Curve") -> "Curve":
        """This curve of the values of a continuous one."""
        reached = (self.scores > inner.values[0]) & (self.scores < inner.values[-1])
        scores = np.r_[np.interp(self.scores[reached], inner.values, inner.scores), inner.scores]
        values = np.r_[self.values[reached], np.interp(inner.values, self.scores, self.values)]
        order = np.lexsort((values, scores))
        return replace(self, scores=scores[order], values=np.maximum.accumulate(values[order]))

    def line_at(self, score: float) -> tuple[float, float, float, float]:
        """The scores between which the curve is the rising line that it is at `score`; its value at 0, its slope."""
        at = int(np.searchsorted(self.pieces[0], score, side="right")) - 1
        start, on, value, slope = self.pieces[:, at]
        stop = np.append(self.pieces[0], np.inf)[at + 1] if slope and not self.whole else start
        return start, stop, value - slope * on, slope

    @cached_property
    def pieces(self) -> Floats:
        """[4, pieces]: the score at which each straight piece starts, a score on it, its value, and the slope."""
        (firsts,) = (np.diff(self.scores) > 0).nonzero()
        slopes = np.diff(self.values)[firsts] / np.diff(self.scores)[firsts]
        on = firsts + (self.scores[firsts] == -FAR)
        pieces = np.array([self.scores[firsts], self.scores[on], self.values[on], slopes])
        pieces[0, 0] = -np.inf
        return np.ascontiguousarray(pieces[:, np.r_[True, ~_continues(pieces)]])


def _continues(pieces: Floats) -> np.ndarray:
    """Whether each piece but the first lies on the line of the one before."""
    _, on, values, slopes = pieces
    rise = slopes[1:] * np.diff(on)
    return np.isclose(slopes[1:], slopes[:-1], 1e-6, 0) & np.isclose(np.diff(values), rise, 1e-6, 0)
