"""Blanks under a Gaussian mixture of the training rows, conditioned on the cells that are known."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from pushforward.arrays import Floats, Ints
from pushforward.laws.base import Law
from pushforward.laws.gaussian_mixture import GaussianMixture
from pushforward.tables.missing.coding import LEAST_LIKELY, Coding, Moments, Outcome
from pushforward.tables.missing.em import fit_mixture

# Beyond this many combinations of discrete blanks, a balanced sample stands for them.
MOST_OUTCOMES = 64
_TRIED_SAMPLES = 128
# A component or combination with less than this share of a row's probability is dropped.
_NEGLIGIBLE = 1e-9


@dataclass(frozen=True, eq=False)
class _Belief:
    """For each combination of discrete `values` [c, chosen] so far, a mixture over the `codes` left open.

    `weights` is [c, k] and sums to 1 in all; `means` is [c, k, codes]; `covs` is [k, codes, codes].
    """

    values: Floats
    codes: Ints
    weights: Floats
    means: Floats
    covs: Floats


class ConditionalMixture:
    """Discrete blanks are settled one at a time, each value as a branch, and the others follow from them."""

    def __init__(self, train: Floats, coding: Coding, seed: int) -> None:
        self._coding = coding
        self._normals = fit_mixture(coding.encode(train), np.random.default_rng(seed))

    def outcomes(self, row: Floats, discrete: Ints, continuous: Ints) -> list[Outcome]:
        belief = self._given(self._coding.encode(row[None])[0])
        for feature in discrete:
            belief = _thinned(self._branch(belief, feature), len(self._coding.levels[feature]))
        return [
            Outcome(weights.sum(), values, self._law(belief, c, continuous) if len(continuous) else None)
            for c, (values, weights) in enumerate(zip(belief.values, belief.weights, strict=True))
        ]

    def _given(self, codes: Floats) -> _Belief:
        known, normals = ~np.isnan(codes), self._normals
        # A normal density of indicators favours any component in which one of them happens to be constant.
        # Known choices therefore count by their frequency, and only the numbers, given them, by density.
        choices = known & np.isin(self._coding.feature_of, list(self._coding.levels))
        numbers = self._log_densities(codes, known) - self._log_densities(codes, choices)
        chosen = np.flatnonzero(choices)
        centre, scale = self._coding.units(chosen)
        frequencies = np.maximum(centre + scale * normals.means[:, chosen], LEAST_LIKELY * centre)
        taken = centre + scale * codes[chosen] > 0.5
        weights = softmax(np.log(normals.weights) + numbers + np.log(frequencies[:, taken]).sum(axis=1))
        gain, covs = _regress(normals.covs, known)
        apart = codes[known] - normals.means[:, known]
        means = normals.means[:, ~known] + np.einsum("ki,kij->kj", apart, gain)
        return _Belief(np.empty((1, 0)), np.flatnonzero(~known), weights[None], means[None], covs)

    def _log_densities(self, codes: Floats, used: np.ndarray) -> Floats:
        """Of the `used` codes under each component, but for a constant."""
        apart, block = codes[used] - self._normals.means[:, used], _block(self._normals.covs, used)
        distance = np.einsum("ki,ki->k", apart, np.linalg.solve(block, apart[..., None])[..., 0])
        return -(distance + np.linalg.slogdet(block)[1]) / 2

    def _branch(self, belief: _Belief, feature: int) -> _Belief:
        """Each combination so far, continued by each value of `feature`."""
        own, levels = self._coding.feature_of[belief.codes] == feature, self._coding.levels[feature]
        codes, expected = belief.codes[own], belief.means[..., own]
        before = Moments(self._normals.means[:, codes], _block(self._normals.covs, codes))
        chances = self._coding.level_probabilities(
            feature, before, Moments(expected, _block(belief.covs, own))
        )
        weights = np.einsum("ck,ckl->clk", belief.weights, chances)
        gain, covs = _regress(belief.covs, own)
        apart = self._coding.level_codes(feature)[:, None] - expected[:, None]
        means = belief.means[:, None][..., ~own] + np.einsum("clki,kij->clkj", apart, gain)
        values = np.column_stack([belief.values.repeat(len(levels), axis=0), np.tile(levels, len(weights))])
        return _Belief(values, belief.codes[~own], np.concatenate(weights), np.concatenate(means), covs)

    def _law(self, belief: _Belief, combination: int, features: Ints) -> Law:
        codes = self._coding.codes_of(features)
        at, (centre, scale) = np.searchsorted(belief.codes, codes), self._coding.units(codes)
        weights = belief.weights[combination]
        kept = weights >= _NEGLIGIBLE * weights.sum()
        covs = _block(belief.covs[kept], at) * np.outer(scale, scale)
        return GaussianMixture(centre + scale * belief.means[combination, kept][:, at], covs, weights[kept])


def _block(covs: Floats, codes: np.ndarray) -> Floats:
    return covs[:, codes][:, :, codes]


def _regress(covs: Floats, given: np.ndarray) -> tuple[Floats, Floats]:
    """The slopes [k, given, others] of the other codes on those `given`, and the covariances that remain."""
    cross = covs[:, given][:, :, ~given]
    gain: Any = np.linalg.solve(_block(covs, given), cross)
    rest = _block(covs, ~given) - cross.mT @ gain
    return gain, (rest + rest.mT) / 2


def _thinned(belief: _Belief, levels: int) -> _Belief:
    """At most `MOST_OUTCOMES` combinations: the sample that best keeps every value's probability."""
    totals = belief.weights.sum(axis=1)
    wanted = np.where(totals >= _NEGLIGIBLE, totals, 0)
    if np.count_nonzero(wanted) > MOST_OUTCOMES:
        samples = _sampled_weights(wanted.reshape(-1, levels))
        indicators = np.hstack([column[:, None] == np.unique(column) for column in belief.values.T])
        wanted = samples[np.linalg.norm((samples - totals) @ indicators, axis=1).argmin()]
    kept = wanted > 0
    weights = belief.weights[kept] * (wanted[kept] / totals[kept])[:, None]
    return _Belief(belief.values[kept], belief.codes, weights, belief.means[kept], belief.covs)


def _sampled_weights(weights: Floats) -> Floats:
    """Samples [tries, runs * levels] of `weights` [runs, levels], with `MOST_OUTCOMES` that are not zero.

    Large weights stay as they are. The others are sampled systematically, which keeps each run's total.
    """
    rests = np.sort(weights, axis=None).cumsum()[::-1][:MOST_OUTCOMES]
    threshold = (rests / np.arange(MOST_OUTCOMES, 0, -1)).min()
    order = np.random.default_rng(weights.argmax()).random((_TRIED_SAMPLES, *weights.shape)).argsort()
    chances = np.take_along_axis(np.minimum(weights / threshold, 1)[None], order, -1)
    offsets = (np.arange(_TRIED_SAMPLES)[:, None] + 0.5) / _TRIED_SAMPLES
    hits = np.diff(np.floor(chances.reshape(_TRIED_SAMPLES, -1).cumsum(axis=1) + offsets), prepend=0)
    samples = np.take_along_axis(hits.reshape(order.shape), order.argsort(), -1) * np.maximum(
        weights, threshold
    )
    return samples.reshape(_TRIED_SAMPLES, -1)
