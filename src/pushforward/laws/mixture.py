"""Finite mixtures of any laws."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from pushforward.arrays import Floats, Ints
from pushforward.errors import LawError
from pushforward.laws.base import Law
from pushforward.laws.checks import probabilities
from pushforward.laws.choice import Choice, ranking_variates, weighted_mean
from pushforward.laws.partial import in_order
from pushforward.laws.parts import Part
from pushforward.laws.reading import as_law


class Mixture(Law):
    """With probability `weights[k]`, the input follows `laws[k]`. Weights are scaled to sum to 1.

    This is how to describe a discrete choice, such as an unknown category. The first variate makes the
    choice, and the components share the others.
    """

    def __init__(self, laws: Sequence[Any], weights: Any = None) -> None:
        if not isinstance(laws, Sequence) or not laws:
            raise LawError(f"laws must be a list of at least one law; got {laws!r:.80}.")
        laws = [as_law(law, f"laws[{k}]") for k, law in enumerate(laws)]
        for k, law in enumerate(laws):
            if law.size != laws[0].size:
                raise LawError(
                    f"laws[{k}] describes {law.size} inputs, but laws[0] describes {laws[0].size}."
                )
        if named := [law.names for law in laws if law.names]:
            self.names = tuple(next(filter(None, each), None) for each in zip(*named, strict=True))
            self.bare = next((f"laws[{k}]" for k, law in enumerate(laws) if law.bare or not law.names), "")
            laws = [in_order(law, self.names, f"laws[{k}]", "the other laws") for k, law in enumerate(laws)]
        weights = probabilities(weights, len(laws))
        self.shape, self.size = laws[0].shape, laws[0].size
        self.laws, self.weights = [laws[k] for k in weights.nonzero()[0]], weights[weights > 0]
        self._choice = Choice(self.weights)
        draws = np.concatenate([law.from_normal(np.zeros((1, law.variates))) for law in self.laws])
        varies = (draws != draws[0]).any(axis=0)
        for law in self.laws:
            varies[law.uncertain] = True
        self.uncertain = np.flatnonzero(varies)
        self._chooses = int(len(self.laws) > 1 and varies.any())
        self.variates = self._chooses + max(law.variates for law in self.laws)

    def from_normal(self, z: Floats) -> Floats:
        x = np.empty((len(z), self.size))
        for rows, law, own in self._deal(z, self._choice.from_normal):
            x[rows] = law.from_normal(own)
        return x

    def from_uniform(self, u: Floats) -> Floats:
        x = np.empty((len(u), self.size))
        for rows, law, own in self._deal(u, self._choice.from_uniform):
            x[rows] = law.from_uniform(own)
        return x

    def weighted_from_normal(self, z: Floats) -> tuple[Floats, Floats]:
        x, weights = np.empty((len(z), self.size)), np.empty(len(z))
        for rows, law, own in self._deal(z, self._choice.from_normal):
            x[rows], weights[rows] = law.weighted_from_normal(own)
        return x, weights

    def ranked(self, margin: Callable[[Floats], Floats]) -> Self:
        z, twin = ranking_variates(len(self.laws), self.variates), copy.copy(self)
        margins = np.array([margin(law.from_normal(z[:, : law.variates])) for law in self.laws])
        twin.laws = [law.ranked(margin) for law in self.laws]
        twin._choice = Choice.ranked(self.weights, margins)
        return twin

    def cuts(self) -> dict[int, Floats]:
        found = {0: self._choice.cuts} if self._chooses else {}
        for law in self.laws:
            for k, cuts in law.cuts().items():
                found[self._chooses + k] = np.union1d(found.get(self._chooses + k, cuts), cuts)
        return found

    def rotatable(self) -> Ints:
        smooth = np.ones(self.variates - self._chooses, bool)
        for law in self.laws:
            smooth[np.delete(np.arange(law.variates), law.rotatable())] = False
        return self._chooses + np.flatnonzero(smooth)

    def mean(self) -> Floats:
        return weighted_mean(self._means, self.weights)

    def cov(self) -> Floats:
        apart = self._means - self.mean()
        within = sum(weight * law.cov() for weight, law in zip(self.weights, self.laws, strict=True))
        return within + (self.weights * apart.T) @ apart

    def std(self) -> Floats:
        within = np.array([law.std() for law in self.laws])
        return np.sqrt(self.weights @ (within**2 + (self._means - self.mean()) ** 2))

    def parts(self, tail: float = 1e-12) -> tuple[Part, ...]:
        return tuple(
            replace(part, weight=float(weight * part.weight))
            for weight, law in zip(self.weights, self.laws, strict=True)
            for part in law.parts(tail)
        )

    @cached_property
    def _means(self) -> Floats:
        return np.array([law.mean() for law in self.laws])

    def _deal(
        self, variates: Floats, choose: Callable[[Floats], Ints]
    ) -> Iterator[tuple[Ints | slice, Law, Floats]]:
        """For each component that is chosen: its rows, its law and its variates."""
        if not self._chooses:
            yield slice(None), self.laws[0], variates
            return
        chosen = choose(variates[:, 0])
        for k in np.unique(chosen):
            rows = np.flatnonzero(chosen == k)
            yield rows, self.laws[k], variates[rows, 1 : 1 + self.laws[k].variates]
