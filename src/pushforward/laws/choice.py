"""Picking one of several components, for every law that has components."""

import numpy as np
from scipy.special import ndtri

from pushforward.arrays import Floats, Ints


class Choice:
    """Picks one of several components from one variate, as exactly for a rare last as for a rare first.

    A rising variate passes through the components in `order`; by default, as they are given. It leaves
    one for the next at the uniform levels `cuts`.
    """

    def __init__(self, weights: Floats, order: Ints | None = None) -> None:
        self._order = np.arange(len(weights)) if order is None else order
        weights = weights[self._order]
        self.cuts = np.cumsum(weights)[:-1]
        above = np.cumsum(weights[::-1])[::-1][1:]
        self._steps = np.where(self.cuts < above, ndtri(self.cuts), -ndtri(above))

    @classmethod
    def ranked(cls, weights: Floats, margins: Floats) -> "Choice":
        """The order in which `margins` [components, draws] are ever more likely to be positive.

        Among components that seem alike, the rarest come last.
        """
        with np.errstate(all="ignore"):
            scores = margins.mean(axis=1) / (margins - margins[:, :1]).std(axis=1)
        return cls(weights, np.lexsort((-weights, np.where(np.isnan(scores), -np.inf, scores))))

    def from_normal(self, z: Floats) -> Ints:
        return self._order[np.searchsorted(self._steps, z, side="right")]

    def from_uniform(self, u: Floats) -> Ints:
        return self._order[np.searchsorted(self.cuts, u, side="right")]


def ranking_variates(components: int, variates: int) -> Floats:
    """Opposite pairs of normal draws [n, variates] that all components share; fewer where those are many."""
    half = np.random.default_rng(0).standard_normal((min(1 + 2**12 // components, 16), variates))
    return np.concatenate([half, -half])


def weighted_mean(rows: Floats, weights: Floats) -> Floats:
    """The mean of `rows`, with no round-off in a column whose entries are all equal."""
    return rows[0] + weights @ (rows - rows[0])
