"""Blanks under a Gaussian mixture of the training rows, conditioned on the cells that are known."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pushforward.arrays import Floats, Ints
from pushforward.laws.base import Law
from pushforward.laws.gaussian_mixture import GaussianMixture
from pushforward.methods.sampling.component import Component
from pushforward.tables.missing.coding import LEAST_LIKELY, Coding, Moments, Outcome
from pushforward.tables.missing.em import fit_mixture
from pushforward.tables.missing.normals import Normals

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
        belief = self._settled(row, discrete)
        means, covs = self._in_units(belief, continuous)

        def law(weights: Floats, means: Floats) -> Law | None:
            kept = weights >= _NEGLIGIBLE * weights.sum()
            return GaussianMixture(means[kept], covs[kept], weights[kept]) if len(continuous) else None

        return [
            Outcome(weights.sum(), values, law(weights, own))
            for values, weights, own in zip(belief.values, belief.weights, means, strict=True)
        ]

    def components(self, row: Floats, discrete: Ints, continuous: Ints, noise: Component) -> list[Component]:
        """The same outcomes, each of their normals added to the `noise` of the row with its blanks at 0."""
        belief = self._settled(row, discrete)
        means, covs = self._in_units(belief, continuous)
        shifts, factors = np.zeros((*belief.weights.shape, len(row))), np.zeros((*covs.shape[:2], len(row)))
        shifts[..., discrete], shifts[..., continuous] = belief.values[:, None], means
        factors[..., continuous] = np.linalg.cholesky(covs).mT
        return [
            noise.plus_normal(belief.weights[c, k], shifts[c, k], factors[k])
            for c, k in np.argwhere(belief.weights >= _NEGLIGIBLE).tolist()
        ]

    def _settled(self, row: Floats, discrete: Ints) -> _Belief:
        belief = self._given(self._coding.encode(row[None]))
        for feature in discrete:
            belief = _thinned(self._branch(belief, feature), len(self._coding.levels[feature]))
        return belief

    def _given(self, codes: Floats) -> _Belief:
        """The belief that the known ones among one row's `codes` [1, codes] leave."""
        normals, unknown = self._normals, np.isnan(codes[0])
        log_densities, filled, covs = normals.given(codes)
        if len(chosen := (~unknown & self._coding.is_choice).nonzero()[0]):
            # A normal density of indicators favours any component in which one of them happens to be constant.
            # Known choices therefore count by their frequency, and only the numbers, given them, by density.
            choices = Normals(normals.weights, normals.means[:, chosen], _block(normals.covs, chosen))
            log_densities -= choices.given(codes[:, chosen]).log_densities
            centre, scale = self._coding.units(chosen)
            frequencies = np.maximum(centre + scale * choices.means, LEAST_LIKELY * centre)
            log_densities[:, 0] += np.log(frequencies[:, centre + scale * codes[0, chosen] > 0.5]).sum(axis=1)
        (blank,), weights = unknown.nonzero(), normals.memberships(log_densities)[1].T
        covs = _symmetric(covs.reshape(-1, len(blank), len(blank)))
        return _Belief(np.empty((1, 0)), blank, weights, filled[None, :, 0][..., blank], covs)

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

    def _in_units(self, belief: _Belief, features: Ints) -> tuple[Floats, Floats]:
        """The means [c, k, features] and covariances [k, features, features] of continuous features."""
        codes = np.searchsorted(self._coding.feature_of, features)
        at, (centre, scale) = np.searchsorted(belief.codes, codes), self._coding.units(codes)
        return centre + scale * belief.means[..., at], _block(belief.covs, at) * scale * scale[:, None]


def _symmetric(covs: Floats) -> Floats:
    return (covs + covs.mT) / 2


def _block(covs: Floats, codes: np.ndarray) -> Floats:
    return covs[:, codes][:, :, codes]


def _regress(covs: Floats, given: np.ndarray) -> tuple[Floats, Floats]:
    """The slopes [k, given, others] of the other codes on those `given`, and the covariances that remain."""
    cross = covs[:, given][:, :, ~given]
    gain: Any = np.linalg.solve(_block(covs, given), cross)
    return gain, _symmetric(_block(covs, ~given) - cross.mT @ gain)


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
