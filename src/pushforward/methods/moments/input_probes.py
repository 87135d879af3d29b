"""The first probes: a factor of the inputs' covariance, of which a few columns already serve an image well."""

import math

import numpy as np
import torch
from torch import Tensor

from pushforward.arrays import Shape
from pushforward.methods.moments.gaussians import Gaussians
from pushforward.methods.moments.probes import matrix_root, root

# An index's bit leaves so many of the next lower ones alone, which keeps neighbours apart where it carries.
_GUARD = 2


class InputProbes:
    """Rows of a Hadamard matrix with signed columns. Enough of them give the covariance exactly.

    The first 2^k rows confuse only inputs whose column numbers agree in their last k bits. Neighbours differ in
    the lowest bits, so those inputs lie far apart, where few units see both. Which they are is left to chance: a pair
    that stayed confused through several doublings would be an error that no doubling shows.

    The rows are orthogonal, which independent ones are not. So each half of a batch has columns and signs of its own,
    and its own order within each doubling.
    """

    def __init__(self, x: Gaussians, shape: Shape, batch: int, rng: np.random.Generator) -> None:
        spread, self._factor, self._half, self._rng = x.spread[0], x.factor, batch // 2, rng
        self._std = root(spread if spread.ndim == 1 else spread.diagonal())
        scale = torch.where(self._std > 0, self._std, math.inf)
        self._mixing = None if spread.ndim == 1 else matrix_root(spread / scale / scale[:, None])
        axes = shape if x.factor is None else (len(scale),)
        self._columns = np.array([[_column_numbers(axes, rng)] for _ in range(2)])
        uncertain = (self._std > 0).cpu().numpy()
        if 2 * uncertain.sum() <= len(uncertain):
            # Known inputs use up no column.
            self._columns[..., uncertain] = rng.random((2, 1, uncertain.sum())).argsort()
        self._signs = rng.choice(np.array([-1, 1], np.int8), (2, 1, len(scale)))
        self._waiting, self._taken = np.tile(np.arange(self._half), (2, 1)), 0

    def next_batch(self) -> Tensor:
        """The next probes [batch, inputs]."""
        if not self._waiting.size:
            doubling = np.arange(self._taken, 2 * self._taken)
            self._waiting = self._rng.permuted(np.tile(doubling, (2, 1)), axis=1)
        rows, self._waiting = np.split(self._waiting, [self._half], axis=1)
        self._taken += self._half
        parity = (np.bitwise_count(rows[..., None] & self._columns) & 1).astype(np.int8)
        z = torch.from_numpy((1 - 2 * parity) * self._signs).to(self._std).flatten(0, 1)
        z = (z if self._mixing is None else z @ self._mixing.T) * self._std
        return z if self._factor is None else z @ self._factor.T


def _column_numbers(shape: Shape, rng: np.random.Generator) -> np.ndarray:
    """For each entry, a distinct number: the bits of its indices interleaved, each flipping lower ones at random."""
    indices = np.indices(shape).reshape(len(shape), math.prod(shape))
    widths = [(size - 1).bit_length() for size in shape]
    places = [
        (axis, bit) for bit in range(max(widths, default=0)) for axis, w in enumerate(widths) if bit < w
    ]
    numbers = np.zeros(math.prod(shape), np.int64)
    for place, (axis, bit) in enumerate(places):
        guarded = sum(
            1 << k for k, (other, lower) in enumerate(places) if other == axis and lower >= bit - _GUARD
        )
        flips = 1 << place | int(rng.integers(1 << place)) & ~guarded
        numbers ^= (indices[axis] >> bit & 1) * flips
    return numbers
