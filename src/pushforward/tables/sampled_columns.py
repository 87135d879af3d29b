"""The columns of one row, and their 95% errors, from the strata of its sample.

Both classes take a stratum's new values [outputs, replicates, points] and an allowance for their round-off in
`add`. `columns` takes the weight of one point of each stratum, and gives the numbers and the largest error in the
units of `tol`. That error is not finite if more points would not help.
"""

import math
from collections.abc import Sequence

import numpy as np

from pushforward.arrays import Floats
from pushforward.jit import kernel
from pushforward.methods.sampling.schedule import REPLICATES
from pushforward.results.distribution import class_scores
from pushforward.results.info import Estimate
from pushforward.results.sampled_errors import average, scalar_root, with_unseen
from pushforward.results.sampled_marginal import add_counts, sample_quantiles
from pushforward.tables.questions import Limit, Regression, in_stds

# Round-off may take up this share of tol.
_ROUND_OFF_SHARE = 0.25


class ClassSums:
    """Each replicate's summed class probabilities. The weight `ignored` is in no stratum."""

    def __init__(self, probabilities: bool, ignored: float, tol: float) -> None:
        self._probabilities, self._ignored, self._tol = probabilities, ignored, tol
        self._sums: dict[int, Floats] = {}
        self._round_off = 0.0

    def add(self, stratum: int, y: Floats, round_off: Floats) -> None:
        if not self._probabilities:
            y = class_scores(y.T).T
            y = np.exp(y - y.max(axis=0))
            y /= y.sum(axis=0)
        elif len(y) == 1:
            y = np.concatenate([1 - y, y])
        self._sums[stratum] = self._sums.get(stratum, 0.0) + y.sum(axis=2).T
        self._round_off = np.maximum(self._round_off, round_off.max())

    def columns(self, weights: Sequence[float]) -> tuple[list[float], float]:
        replicates = sum(weight * sums for weight, sums in zip(weights, self._sums.values(), strict=True))
        chances, errors = with_unseen(average(replicates / (1 - self._ignored)), REPLICATES / max(weights))
        error = errors.max() + self._ignored + self._round_off
        return [*chances, error], error if self._round_off <= _ROUND_OFF_SHARE * self._tol else math.inf


class OutputValues:
    """Every value of every output."""

    def __init__(self, question: Regression, tol: float) -> None:
        self._question, self._tol = question, tol
        self._strata: dict[int, Floats] = {}
        self._round_off = np.zeros(question.net.outputs.size)

    def add(self, stratum: int, y: Floats, round_off: Floats) -> None:
        known = self._strata.get(stratum)
        self._strata[stratum] = y if known is None else np.concatenate([known, y], axis=2)
        self._round_off = np.maximum(self._round_off, round_off)

    def columns(self, weights: Sequence[float]) -> tuple[list[float], float]:
        numbers, errors = [], []
        for k, limits in enumerate(self._question.limits):
            found, error = self._output(
                [y[k] for y in self._strata.values()], weights, limits, self._round_off[k]
            )
            numbers += found
            errors.append(error)
        return numbers, np.max(errors)

    def _output(
        self, strata: list[Floats], weights: Sequence[float], limits: Sequence[Limit], round_off: float
    ) -> tuple[list[float], float]:
        lower, upper = _quantiles(strata, weights, self._question.levels)
        thresholds = [lower, upper, *(t for _, value in limits for t in _around(value, round_off))]
        mean, variance, below = _estimates(strata, weights, (lower + upper) / 2, np.array(thresholds))
        std, std_error = scalar_root(*variance)
        error = max(in_stds(max(mean.error, std_error), mean.value, std), *below.error[:2])
        tails, largest = [], error
        for (side, _), (far_below, just_below, at, far_above), spread in zip(
            limits, below.value[2:].reshape(-1, 4), below.error[4::4], strict=True
        ):
            # Round-off could have put these on the wrong side, as it does a point mass on the limit.
            doubtful = max(just_below - far_below, 0) + far_above - at
            tails += [min(max(1 - at if side == "above" else at, 0.0), 1.0), spread + doubtful]
            largest = max(
                largest, spread + doubtful if doubtful <= _ROUND_OFF_SHARE * self._tol else math.inf
            )
        # A sample with no spread may only have missed where the output moves.
        resolved = round_off < _ROUND_OFF_SHARE * self._tol * std < math.inf
        return [mean.value, std, lower, upper, *tails, error], largest if resolved else math.inf


def _around(limit: float, round_off: float) -> tuple[float, float, float, float]:
    return limit - round_off, math.nextafter(limit, -math.inf), limit, limit + round_off


def _quantiles(strata: list[Floats], weights: Sequence[float], levels: Floats) -> Floats:
    if len(strata) == 1:
        return sample_quantiles(strata[0].reshape(-1), levels)
    each = np.repeat(weights, [y.size for y in strata])
    return np.quantile(np.concatenate(strata, axis=None), levels, weights=each, method="inverted_cdf")


def _estimates(
    strata: list[Floats], weights: Sequence[float], origin: float, thresholds: Floats
) -> tuple[Estimate, Estimate, Estimate]:
    """The mean, the variance, and the probabilities at or below the thresholds. Sums are about `origin`."""
    sums = sum(weight * _sums(y, origin, thresholds) for y, weight in zip(strata, weights, strict=True))
    shift = sums[:, 0].sum() / REPLICATES
    sums[:, 1] += shift * (shift - 2 * sums[:, 0])
    value, error = average(sums)
    below = with_unseen(Estimate(value[2:], error[2:]), REPLICATES / max(weights))
    return Estimate(origin + shift, error[0]), Estimate(value[1], error[1]), below


@kernel
def _sums(values: Floats, origin: float, thresholds: Floats) -> Floats:
    """For each replicate of values [replicates, points]: two sums of powers, and then the counts."""
    sums = np.zeros((len(values), 2 + len(thresholds)))
    for r in range(len(values)):
        total, squares = 0.0, 0.0
        for i in range(values.shape[1]):
            total += values[r, i] - origin
            squares += (values[r, i] - origin) ** 2
        sums[r, 0], sums[r, 1] = total, squares
        add_counts(values[r], thresholds, sums[r, 2:])
    return sums
