"""What every method may ask of the distribution of the inputs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from pushforward.arrays import Floats, Ints, Shape
from pushforward.laws.parts import Part


def inside_unit_interval(u: Floats) -> Floats:
    """Uniform variates kept off 0 and 1, so that their normal quantiles are finite."""
    return u.clip(2.0**-53, 1 - 2.0**-53)


class Law(ABC):
    """The distribution of one input of a network. Everything is given for the flattened input.

    A subclass overrides at least one of `from_normal` and `from_uniform`.

    Attributes:
        shape: The shape in which the input was described.
        size: The number of inputs.
        uncertain: The sorted positions of the inputs that are not known exactly.
        variates: How many independent random numbers make one draw; 0 if the input is known exactly.
        names: The label of each input, if the description had any. They are matched to a model's features.
        bare: An argument that had no labels where others had, so that the order of its entries is not known.
    """

    shape: Shape
    size: int
    uncertain: Ints
    variates: int
    names: tuple[str | None, ...] | None = None
    bare: str = ""

    def from_normal(self, z: Floats) -> Floats:
        """Turn standard normal variates [n, variates] into draws [n, size], the same ones every time."""
        return self.from_uniform(ndtr(z))

    def from_uniform(self, u: Floats) -> Floats:
        """Turn variates [n, variates] that are uniform on [0, 1] into draws [n, size]."""
        return self.from_normal(ndtri(inside_unit_interval(u)))

    def weighted_from_normal(self, z: Floats) -> tuple[Floats, Floats]:
        """Points [n, size] that follow the law once they are given these weights [n], whose mean is 1.

        This is for searches among the variates: a law that draws by rejection jumps about as z moves, but
        its weighted proposals do not.
        """
        return self.from_normal(z), np.ones(len(z))

    def ranked(self, margin: Callable[[Floats], Floats]) -> Self:
        """The same law, with any components in rising order of their chance of a positive `margin`.

        `margin` maps inputs [n, size] to [n]. This too is for searches: a dangerous component is then at the
        end of the variate that picks it, and not a thin slice in the middle to which nothing points.
        """
        return self

    def cuts(self) -> dict[int, Floats]:
        """For each variate that makes a choice, the rising uniform levels at which the choice changes."""
        return {}

    def rotatable(self) -> Ints:
        """The variates of which a draw is a smooth function of normal scores, so that rotating them pays."""
        return np.empty(0, np.intp)

    def sample(self, n: int, seed: int | np.random.Generator | None = 0) -> Floats:
        """Independent draws [n, size]."""
        return self.from_normal(np.random.default_rng(seed).standard_normal((n, self.variates)))

    @abstractmethod
    def mean(self) -> Floats:
        """The mean [size]."""

    @abstractmethod
    def cov(self) -> Floats:
        """The covariance [size, size], dense."""

    def std(self) -> Floats:
        """The standard deviations [size]."""
        return np.sqrt(np.diag(self.cov()))

    @abstractmethod
    def parts(self, tail: float = 1e-12) -> tuple[Part, ...]:
        """The law as a mixture of standard measures, each in its own rank.

        A law that must be cut to a cube loses at most the probability `tail`. One that has no such form
        raises `UnsupportedError`.
        """

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.size} inputs, {len(self.uncertain)} uncertain)"
