"""One smooth component of a law, as a function of standard normal variates.

A `Law` checks its arguments and answers every method. This is bare arrays that can only be sampled, for
tables, whose rows are too many to give each a `Law`.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32

from pushforward.arrays import Floats, Ints
from pushforward.jit import inner_kernel, kernel
from pushforward.methods.sampling.directions import Rotation
from pushforward.methods.sampling.exact import add_multiple
from pushforward.methods.sampling.simd import Singles, normal_beyond

# What a normal score s is bent into: a uniform or a symmetric triangle on [-1, 1], or exp(s) - 1.
BENDS = ("uniform", "triangular", "lognormal")
_UNIFORM, _TRIANGULAR, _LOGNORMAL = range(3)


class Component(NamedTuple):
    """With probability `weight`, the input is `frame[0] + coordinates(z) @ frame[1:]` for normal z [rank].

    The coordinates are one for each input that is not normal, and then z itself.

    Attributes:
        frame: [1 + bent + rank, inputs].
        scores: [bent, rank]: the normal score of each bent input, as a linear function of z.
        bends: [bent]: positions in `BENDS`.
    """

    weight: float
    frame: Floats
    scores: Floats
    bends: Ints

    @property
    def rank(self) -> int:
        return self.scores.shape[1]

    def coordinates(self, z: Singles) -> Singles:
        """[bent + rank, n] at variates [rank, n]."""
        return _coordinates(self.scores, self.bends, z) if len(self.bends) else z

    def rotated(self, rotation: Rotation) -> "Component":
        """The same law, as a function of the variates that `rotation` maps to the present ones."""
        frame, first = self.frame.copy(), 1 + len(self.bends)
        frame[first:] = rotation.undo(frame[first:])
        scores = np.ascontiguousarray(rotation.undo(self.scores.T).T) if len(self.bends) else self.scores
        return Component(self.weight, frame, scores, self.bends)

    def plus_normal(self, weight: float, shift: Floats, factor: Floats) -> "Component":
        """Its sum with an independent `shift + z @ factor`, whose variates [len(factor)] come first."""
        first = 1 + len(self.bends)
        frame = np.concatenate([self.frame[:first], factor, self.frame[first:]])
        frame[0] += shift
        scores = np.concatenate([np.zeros((len(self.bends), len(factor))), self.scores], axis=1)
        return Component(self.weight * weight, frame, scores, self.bends)


@kernel
def _coordinates(scores: Floats, bends: Ints, z: Singles) -> Singles:
    coordinates = np.zeros((len(bends) + len(z), z.shape[1]), np.float32)
    for axis in range(len(z)):
        add_multiple(coordinates[len(bends) + axis], float32(1), z[axis])
        for k in range(len(bends)):
            if scores[k, axis] != 0:
                add_multiple(coordinates[k], float32(scores[k, axis]), z[axis])
    for k in range(len(bends)):
        _bend(bends[k], coordinates[k])
    return coordinates


@inner_kernel
def _bend(bend: int, values: Singles) -> None:
    if bend == _LOGNORMAL:
        for i in range(len(values)):
            values[i] = math.expm1(values[i])
        return
    for i in range(len(values)):
        beyond = normal_beyond(values[i])
        distance = float32(1) - (np.sqrt(beyond) if bend == _TRIANGULAR else beyond)
        values[i] = distance if values[i] > 0 else -distance
