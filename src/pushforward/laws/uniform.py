"""The uniform law on a box."""

from typing import Any

import numpy as np

from pushforward.arrays import Floats
from pushforward.laws.base import Law
from pushforward.laws.checks import box
from pushforward.laws.parts import Embedding, Part, UniformCube, UnitNormals


def cube_onto(low: Floats, high: Floats) -> Embedding:
    """The map from [-1, 1]^rank onto a box, whose sides of zero width do not count towards the rank."""
    half = high / 2 - low / 2
    wide = half.nonzero()[0]
    return Embedding(low + half, wide, half[wide])


class Uniform(Law):
    """Independent inputs, each uniform between `low` and `high`. Equal ends mean "known exactly"."""

    def __init__(self, low: Any, high: Any) -> None:
        self.shape, self.low, self.high, (self.names, self.bare) = box(low, high)
        self._embedding = cube_onto(self.low, self.high)
        self.size, self.uncertain, self.variates = (
            self.low.size,
            self._embedding.indices,
            self._embedding.rank,
        )

    def from_uniform(self, u: Floats) -> Floats:
        return self._embedding(2 * u - 1)

    def mean(self) -> Floats:
        return self._embedding.offset.copy()

    def cov(self) -> Floats:
        return self._embedding.cov() / 3

    def std(self) -> Floats:
        return self._embedding.std() / np.sqrt(3)

    def parts(self, tail: float = 1e-12) -> tuple[Part, ...]:
        return (Part(1.0, self._embedding, UniformCube() if self.variates else UnitNormals.standard(0)),)
