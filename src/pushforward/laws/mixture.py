"""Finite mixtures of any laws."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from pushforward.arrays import Floats, Ints
from pushforward.errors import LawError
from pushforward.laws.base import Law
from pushforward.laws.checks import check_law, probabilities
from pushforward.laws.parts import Part


class Choice:
    """Picks one of several components from one variate, as exactly for a rare last one as for a rare first."""

    def __init__(self, weights: Floats) -> None:
        self._below = np.cumsum(weights)[:-1]
        above = np.cumsum(weights[::-1])[::-1][1:]
        self._steps = np.where(self._below < above, ndtri(self._below), -ndtri(above))

    def from_normal(self, z: Floats) -> Ints:
        return np.searchsorted(self._steps, z, side="right")

    def from_uniform(self, u: Floats) -> Ints:
        return np.searchsorted(self._below, u, side="right")


class Mixture(Law):
    """With probability `weights[k]`, the input follows `laws[k]`. Weights are scaled to sum to 1.

    This is how to describe a discrete choice, such as an unknown category. The first variate makes the
    choice, and the components share the others.
    """

    def __init__(self, laws: Sequence[Law], weights: Any = None) -> None:
        if not isinstance(laws, Sequence) or not laws:
            raise LawError(f"laws must be a list of at least one law; got {laws!r:.80}.")
        for k, law in enumerate(laws):
            check_law(law, f"laws[{k}]")
            if law.size != laws[0].size:
                raise LawError(
                    f"laws[{k}] describes {law.size} inputs, but laws[0] describes {laws[0].size}."
                )
        weights = probabilities(weights, len(laws))
        self.shape, self.size = laws[0].shape, laws[0].size
        self._laws, self._weights = [laws[k] for k in weights.nonzero()[0]], weights[weights > 0]
        self._choice = Choice(self._weights)
        self._means = np.array([law.mean() for law in self._laws])
        varies = (self._means != self._means[0]).any(axis=0)
        for law in self._laws:
            varies[law.uncertain] = True
        self.uncertain = np.flatnonzero(varies)
        self._chooses = int(len(self._laws) > 1 and varies.any())
        self.variates = self._chooses + max(law.variates for law in self._laws)

    def from_normal(self, z: Floats) -> Floats:
        return self._draw(z, self._choice.from_normal, [law.from_normal for law in self._laws])

    def from_uniform(self, u: Floats) -> Floats:
        return self._draw(u, self._choice.from_uniform, [law.from_uniform for law in self._laws])

    def mean(self) -> Floats:
        return weighted_mean(self._means, self._weights)

    def cov(self) -> Floats:
        apart = self._means - self.mean()
        within = sum(weight * law.cov() for weight, law in zip(self._weights, self._laws, strict=True))
        return within + (self._weights * apart.T) @ apart

    def std(self) -> Floats:
        within = np.array([law.std() for law in self._laws])
        return np.sqrt(self._weights @ (within**2 + (self._means - self.mean()) ** 2))

    def parts(self, tail: float = 1e-12) -> tuple[Part, ...]:
        return tuple(
            replace(part, weight=float(weight * part.weight))
            for weight, law in zip(self._weights, self._laws, strict=True)
            for part in law.parts(tail)
        )

    def _draw(
        self, variates: Floats, choose: Callable[[Floats], Ints], draws: list[Callable[[Floats], Floats]]
    ) -> Floats:
        if not self._chooses:
            return draws[0](variates)
        chosen, x = choose(variates[:, 0]), np.empty((len(variates), self.size))
        for k in np.unique(chosen):
            rows = chosen == k
            x[rows] = draws[k](variates[rows, 1 : 1 + self._laws[k].variates])
        return x


def weighted_mean(rows: Floats, weights: Floats) -> Floats:
    """The mean of `rows`, with no round-off in a column whose entries are all equal."""
    return rows[0] + weights @ (rows - rows[0])
