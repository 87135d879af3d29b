"""An input of which only some entries are uncertain."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from pushforward.arrays import Floats, Ints, as_floats
from pushforward.errors import LawError
from pushforward.laws.base import Law
from pushforward.laws.checks import check_law, listed, require
from pushforward.laws.parts import Embedding, Part


class Partial(Law):
    """The input `x`, known exactly except at `indices`, where it follows `law`.

    Args:
        x: One input row, flat or in the network's shape. Its entries at `indices` are ignored and may be NaN.
        indices: Positions in the flattened `x`, in the order of the law's inputs; or a mask, such as
            `np.isnan(x)`.
        law: The law of those entries. It replaces them, and is not added to them.
    """

    def __init__(self, x: Any, indices: Any, law: Law) -> None:
        check_law(law, "law")
        x = np.atleast_1d(as_floats(x, "x", LawError))
        self.shape, self.size, self.variates = x.shape, x.size, law.variates
        self.x, self.indices, self.law = x.ravel(), _positions(indices, x.size), law
        if len(self.indices) != law.size:
            raise LawError(f"indices names {len(self.indices)} inputs, but the law describes {law.size}.")
        self.x[self.indices] = 0.0
        require(np.isfinite(self.x), self.x, "x must be finite outside indices")
        self.uncertain = np.sort(self.indices[law.uncertain])

    def from_normal(self, z: Floats) -> Floats:
        return self._fill(self.law.from_normal(z))

    def from_uniform(self, u: Floats) -> Floats:
        return self._fill(self.law.from_uniform(u))

    def weighted_from_normal(self, z: Floats) -> tuple[Floats, Floats]:
        values, weights = self.law.weighted_from_normal(z)
        return self._fill(values), weights

    def ranked(self, margin: Callable[[Floats], Floats]) -> Self:
        twin = copy.copy(self)
        twin.law = self.law.ranked(lambda values: margin(self._fill(values)))
        return twin

    def cuts(self) -> dict[int, Floats]:
        return self.law.cuts()

    def rotatable(self) -> Ints:
        return self.law.rotatable()

    def mean(self) -> Floats:
        return self._fill(self.law.mean())

    def cov(self) -> Floats:
        cov = np.zeros((self.size, self.size))
        cov[np.ix_(self.indices, self.indices)] = self.law.cov()
        return cov

    def std(self) -> Floats:
        std = np.zeros(self.size)
        std[self.indices] = self.law.std()
        return std

    def parts(self, tail: float = 1e-12) -> tuple[Part, ...]:
        return tuple(replace(part, embedding=self._widen(part.embedding)) for part in self.law.parts(tail))

    def _fill(self, values: Floats) -> Floats:
        x = np.empty((*values.shape[:-1], self.size))
        x[...] = self.x
        x[..., self.indices] = values
        return x

    def _widen(self, inner: Embedding) -> Embedding:
        return Embedding(self._fill(inner.offset), self.indices[inner.indices], inner.factor)


def _positions(indices: Any, size: int) -> Ints:
    given = np.asarray(indices).ravel()
    if given.dtype == bool and given.size == size:
        return np.flatnonzero(given)
    if given.dtype.kind not in "iu":
        raise LawError(f"indices must be whole numbers, or a mask of the {size} inputs; got {indices!r:.80}.")
    outside = given[(given < -size) | (given >= size)]
    if len(outside):
        raise LawError(f"indices names {listed(outside)}, but x has only {size} inputs, counted from 0.")
    positions = given.astype(np.intp) % size
    repeated = np.flatnonzero(np.bincount(positions) > 1)
    if len(repeated):
        raise LawError(f"indices names {listed(repeated)} more than once.")
    return positions
