"""A latent law, seen through a rising curve for each input: a copula with any margins."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Self

import numpy as np

from pushforward.arrays import Floats, Ints
from pushforward.errors import UnsupportedError
from pushforward.laws.base import Law
from pushforward.laws.curve import Curve
from pushforward.laws.parts import Part

_TYPICAL_POWER = 12


class OnlyDrawn(Law):
    """A law that is known by its draws. Its moments are those of 4,096 Sobol points."""

    @abstractmethod
    def from_normal(self, z: Floats) -> Floats: ...

    def mean(self) -> Floats:
        return self._typical[0] + (self._typical - self._typical[0]).mean(axis=0)

    def cov(self) -> Floats:
        apart = self._typical - self.mean()
        return apart.T @ apart / len(apart)

    def parts(self, tail: float = 1e-12) -> tuple[Part, ...]:
        raise UnsupportedError("The law of these blanks can only be sampled. Use method 'auto' or 'sobol'.")

    @cached_property
    def _typical(self) -> Floats:
        from scipy.stats import qmc

        return self.from_uniform(qmc.Sobol(self.variates, seed=0).random_base2(_TYPICAL_POWER))


class Redrawable(OnlyDrawn):
    """One that can also draw some of its inputs given the others."""

    @abstractmethod
    def redrawn(self, x: Floats, known: np.ndarray, z: Floats) -> Floats:
        """Draws [n, size] at variates z that equal x [n, size] where it is `known` [size]."""

    def from_normal(self, z: Floats) -> Floats:
        return self.redrawn(np.zeros((len(z), self.size)), np.zeros(self.size, bool), z)


class Mapped(OnlyDrawn):
    """Draws of `latent`, of which those at the keys of `curves` go through their curve."""

    def __init__(self, latent: Law, curves: Mapping[int, Curve]) -> None:
        self.latent, self.curves = latent, curves
        self.shape, self.size = latent.shape, latent.size
        self.uncertain, self.variates = latent.uncertain, latent.variates

    def from_normal(self, z: Floats) -> Floats:
        return through(self.curves, self.latent.from_normal(z))

    def ranked(self, margin: Callable[[Floats], Floats]) -> Self:
        latent = self.latent.ranked(lambda scores: margin(through(self.curves, scores)))
        return type(self)(latent, self.curves)

    def cuts(self) -> dict[int, Floats]:
        return self.latent.cuts()

    def rotatable(self) -> Ints:
        return self.latent.rotatable()


def through(curves: Mapping[int, Curve], scores: Floats) -> Floats:
    """Scores [..., inputs], with those at the keys of `curves` replaced by their values."""
    x = scores.copy()
    for k, curve in curves.items():
        x[..., k] = curve(scores[..., k])
    return x
