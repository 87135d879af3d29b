"""The first probes: a factor of the inputs' covariance, of which a few columns already serve an image well."""

import math

import numpy as np
import torch
from torch import Tensor

from pushforward.arrays import Shape
from pushforward.methods.moments.gaussians import Gaussians
from pushforward.methods.moments.probes import matrix_root, root


class InputProbes:
    """Rows of a Hadamard matrix with signed columns. Enough of them give the covariance exactly.

    The first 2^k rows confuse only inputs whose column numbers agree in their last k bits. Neighbours differ in
    the lowest bits, so those inputs lie far apart, where few units see both.

    The rows are orthogonal, which independent ones are not. So each half of a batch has signs of its own, and
    its own order within each doubling.
    """

    def __init__(self, x: Gaussians, shape: Shape, batch: int, rng: np.random.Generator) -> None:
        spread, self._factor, self._half, self._rng = x.spread[0], x.factor, batch // 2, rng
        self._std = root(spread if spread.ndim == 1 else spread.diagonal())
        scale = torch.where(self._std > 0, self._std, math.inf)
        self._mixing = None if spread.ndim == 1 else matrix_root(spread / scale / scale[:, None])
        self._columns = _interleaved_indices(shape if x.factor is None else (len(scale),))
        uncertain = (self._std > 0).cpu().numpy()
        if 2 * uncertain.sum() <= len(uncertain):
            # Known inputs use up no column.
            self._columns[uncertain] = self._columns[uncertain].argsort().argsort()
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


def _interleaved_indices(shape: Shape) -> np.ndarray:
    """For each entry, a distinct number whose bits are those of its indices, lowest first and axis by axis.

    The last two axes are sheared, so that half as many numbers colour an image as a chessboard, not in stripes.
    """
    indices = np.indices(shape).reshape(len(shape), math.prod(shape))
    widths = [(size - 1).bit_length() for size in shape]
    if len(shape) > 1:
        indices[-2] ^= indices[-1] & (2 ** widths[-2] - 1)
    places = [
        (axis, bit) for bit in range(max(widths, default=0)) for axis, w in enumerate(widths) if bit < w
    ]
    numbers = np.zeros(math.prod(shape), np.int64)
    for place, (axis, bit) in enumerate(places):
        numbers |= (indices[axis] >> bit & 1) << place
    return numbers
