"""A law in its own coordinates: standard measures of as many dimensions as it has rank."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from pushforward.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Embedding:
    """The affine map from standard coordinates z [rank] to flattened inputs x [size].

    x equals `offset`, plus `factor @ z` at `indices`. A one-dimensional `factor` is a diagonal matrix, which
    keeps the law of an image small.
    """

    offset: Floats
    indices: Ints
    factor: Floats

    @property
    def rank(self) -> int:
        return self.factor.shape[-1]

    @cached_property
    def _moves_all(self) -> bool:
        return len(self.indices) == len(self.offset) and bool((self.indices[1:] > self.indices[:-1]).all())

    def __call__(self, z: Floats) -> Floats:
        """Map [n, rank] to [n, size]."""
        spread = z * self.factor if self.factor.ndim == 1 else z @ self.factor.T
        if self._moves_all:
            return spread + self.offset
        x = np.tile(self.offset, (len(z), 1))
        x[:, self.indices] += spread
        return x

    def basis(self) -> Floats:
        """The linear part as a dense matrix [size, rank]."""
        basis = np.zeros((len(self.offset), self.rank))
        basis[self.indices] = np.diag(self.factor) if self.factor.ndim == 1 else self.factor
        return basis

    def cov(self) -> Floats:
        """The covariance [size, size] of x where z has identity covariance."""
        cov = np.zeros((len(self.offset),) * 2)
        block = np.diag(self.factor**2) if self.factor.ndim == 1 else self.factor @ self.factor.T
        cov[np.ix_(self.indices, self.indices)] = block
        return cov

    def std(self) -> Floats:
        """The standard deviations [size] of x where z has identity covariance."""
        std = np.zeros(len(self.offset))
        std[self.indices] = abs(self.factor) if self.factor.ndim == 1 else np.linalg.norm(self.factor, axis=1)
        return std

    def pull_back(self, gradients: Floats) -> Floats:
        """Turn gradients [n, size] with respect to x into gradients [n, rank] with respect to z."""
        moving = gradients[:, self.indices]
        return moving * self.factor if self.factor.ndim == 1 else moving @ self.factor


@dataclass(frozen=True, eq=False)
class UnitNormals:
    """Normals with identity covariance at `centres` [components, rank], with `weights` that sum to 1."""

    centres: Floats
    weights: Floats

    @classmethod
    def standard(cls, rank: int) -> "UnitNormals":
        return cls(np.zeros((1, rank)), np.ones(1))


@dataclass(frozen=True, eq=False)
class UniformCube:
    """The uniform measure on [-1, 1]^rank."""


@dataclass(frozen=True, eq=False)
class CubeDensity:
    """A measure on [-1, 1]^rank whose density is proportional to `pdf`, which maps [n, rank] to [n].

    `outside` is the probability that was cut off to fit an unbounded law into the cube.
    """

    pdf: Callable[[Floats], Floats]
    outside: float = 0.0


Measure: TypeAlias = UnitNormals | UniformCube | CubeDensity


@dataclass(frozen=True, eq=False)
class Part:
    """With probability `weight`, the input is `embedding(z)` for z drawn from `measure`."""

    weight: float
    embedding: Embedding
    measure: Measure
