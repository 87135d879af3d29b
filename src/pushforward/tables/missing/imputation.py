"""What an imputer says of one row's blanks: weighted normals over their scores."""

from typing import NamedTuple

import numpy as np

from pushforward.arrays import Floats, Ints
from pushforward.laws.base import Law
from pushforward.laws.gaussian_mixture import GaussianMixture
from pushforward.laws.mixture import Mixture
from pushforward.laws.normal import Normal
from pushforward.laws.partial import Partial

# A normal or a combination of choices with less than this share of a row's probability is dropped.
NEGLIGIBLE = 1e-9


class Imputation(NamedTuple):
    """With probability `weights[i]`, the discrete blanks are `values[i]`, and the others' scores are normal.

    Attributes:
        values: [n, discrete].
        means: [n, continuous].
        covs, cov_of: The distinct covariances [k, continuous, continuous], and which [n] each normal has.
    """

    weights: Floats
    values: Floats
    means: Floats
    covs: Floats
    cov_of: Ints

    def pruned(self) -> "Imputation":
        if (kept := self.weights >= NEGLIGIBLE).all():
            return self
        return Imputation(
            self.weights[kept], self.values[kept], self.means[kept], self.covs, self.cov_of[kept]
        )

    def scaled(self, offsets: Floats, slopes: Floats) -> "Imputation":
        return self._replace(means=offsets + slopes * self.means, covs=self.covs * slopes * slopes[:, None])

    def law(self) -> Law:
        """Of the discrete blanks, followed by the others."""
        combinations, which = np.unique(self.values, axis=0, return_inverse=True)
        laws = [self._given(values, which.ravel() == c) for c, values in enumerate(combinations)]
        return Mixture(laws, np.bincount(which.ravel(), self.weights)) if laws[1:] else laws[0]

    def _given(self, values: Floats, own: np.ndarray) -> Law:
        x = np.r_[values, np.zeros(self.means.shape[1])]
        if len(x) == len(values):
            return Normal(x, std=0)
        scores = GaussianMixture(self.means[own], self.covs[self.cov_of[own]], self.weights[own])
        return Partial(x, np.arange(len(values), len(x)), scores)
