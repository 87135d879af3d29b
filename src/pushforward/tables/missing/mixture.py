"""Blanks under a Gaussian mixture of the training rows, conditioned on the cells that are known."""

from dataclasses import replace

import numpy as np

from pushforward.arrays import Floats, Ints
from pushforward.laws.curve import Curve
from pushforward.tables.missing.belief import Belief, OneAtATime, block, symmetric
from pushforward.tables.missing.censoring import Limits, cut
from pushforward.tables.missing.coding import LEAST_LIKELY, Coding
from pushforward.tables.missing.em import fit_mixture
from pushforward.tables.missing.imputation import NEGLIGIBLE, Imputation
from pushforward.tables.missing.normals import Normals

# More combinations of discrete blanks than this are not listed, but drawn.
MOST_OUTCOMES = 64
_LEAST_FREEDOM = 0.7


class ConditionalMixture:
    """Discrete blanks are settled one at a time, each value as a branch, and the others follow from them."""

    def __init__(self, train: Floats, coding: Coding, seed: int) -> None:
        self._coding = coding
        self._normals = fit_mixture(coding.encode(train), np.random.default_rng(seed))
        # Each normal of several also leans on the pooled one, by about a row for each code.
        shares = self._normals.weights
        self._rows = shares * len(train) + (len(coding.feature_of) if len(shares) > 1 else 1)

    def impute(
        self, codes: Floats, discrete: Ints, continuous: Ints, limits: Limits
    ) -> tuple[Imputation | OneAtATime, dict[int, Curve]]:
        """Some of the features whose `codes` [1, codes] are NaN, and the warps of those with `limits`."""
        start, warps = self._given(codes), dict[int, Curve]()
        if limits:
            start, warps = self._within(start, limits)
        belief, values = start, np.empty((1, 0))
        for feature in discrete:
            weights = belief.weights[..., None] * belief.chances(feature)
            cases, levels = (weights.sum(axis=1) >= NEGLIGIBLE).nonzero()
            if len(cases) > MOST_OUTCOMES:
                return OneAtATime(start, discrete, continuous), warps
            chosen = self._coding.level_codes(feature)[levels]
            belief = belief.cases(cases).given(feature, chosen, weights[cases, :, levels])
            values = np.column_stack([values[cases], self._coding.levels[feature][levels]])
        means, covs = belief.scores(continuous)
        cases, normals = (belief.weights >= NEGLIGIBLE).nonzero()
        found = Imputation(
            belief.weights[cases, normals], values[cases], means[cases, normals], covs, normals
        )
        return found, warps

    def _given(self, codes: Floats) -> Belief:
        """The belief that the known ones among one row's `codes` [1, codes] leave."""
        normals, unknown = self._normals, np.isnan(codes[0])
        log_densities, filled, covs = normals.given(codes)
        if len(chosen := (~unknown & self._coding.is_choice).nonzero()[0]):
            # A normal density of indicators favours any component in which one of them happens to be constant.
            # Known choices therefore count by their frequency, and only the numbers, given them, by density.
            choices = Normals(normals.weights, normals.means[:, chosen], block(normals.covs, chosen))
            log_densities -= choices.given(codes[:, chosen]).log_densities
            centre, scale = self._coding.units(chosen)
            frequencies = np.maximum(centre + scale * choices.means, LEAST_LIKELY * centre)
            log_densities[:, 0] += np.log(frequencies[:, centre + scale * codes[0, chosen] > 0.5]).sum(axis=1)
        (blank,), weights = unknown.nonzero(), normals.memberships(log_densities)[1].T
        covs = symmetric(covs.reshape(-1, len(blank), len(blank)))
        covs = self._widened(covs, self._coding.is_choice[blank], len(unknown) - len(blank))
        return Belief(self._coding, normals, blank, weights, filled[None, :, 0][..., blank], covs)

    def _widened(self, covs: Floats, is_choice: np.ndarray, known: int) -> Floats:
        """The covariances, with what the choices leave of them raised to that of a prediction for a new row.

        A regression on `known` codes fits its own rows too well, and errs in its slopes, by one factor each.
        """
        excess = np.maximum(1 - (known + 1) / self._rows, _LEAST_FREEDOM) ** -2 - 1
        left = covs
        if is_choice.any():
            left = symmetric(
                covs - covs[..., is_choice] @ np.linalg.solve(block(covs, is_choice), covs[:, is_choice])
            )
        return covs + excess[:, None, None] * left

    def _within(self, belief: Belief, limits: Limits) -> tuple[Belief, dict[int, Curve]]:
        weights, features = belief.weights[0].clip(1e-300), self._coding.feature_of[belief.codes]
        weights, means, covs, warps = cut(weights, belief.means[0], belief.covs, features, limits)
        return replace(belief, weights=weights[None], means=means[None], covs=covs), warps
