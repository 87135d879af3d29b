"""Each nonlinear op's rule on probes: deviations [n, *shape] whose mean outer product is the covariance.

A rule sums what it needs to know of its inputs, is fitted to that, and then gives a linear map and noise. The
entrywise product of independent probes has the entrywise product of their covariances, so other probes of the
same batch supply the terms of a series.

Each probe keeps the part that is linear in the inputs apart from the noise that rules have added. The two are
uncorrelated, and their product would be most of the error.

PTPE of order 3 can make a covariance indefinite where a path goes round an activation. No factor has such a
square, so the noise then has a left and a right side, and the covariance is the mean of their products.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pushforward.evaluate.torch_rules import apply
from pushforward.graph.nodes import Node
from pushforward.methods.moments.activations import Expand, Unary
from pushforward.methods.moments.groups import GroupOp, Groups, fit_groups


def flat(x: Tensor) -> Tensor:
    """[n, units], with the channels of an image last, as convolutions leave them."""
    return (x.movedim(1, -1) if x.ndim == 4 else x).reshape(len(x), -1)


def unflat(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    return x.view(-1, *shape[1:], shape[0]).movedim(-1, 1) if len(shape) == 3 else x.view(-1, *shape)


@dataclass(frozen=True)
class Batches:
    """Batches of `size` probes. A tensor lists their linear parts, and then each of the `sides` of their noise.

    Whole probes, and new noise, have only the sides.
    """

    size: int
    sides: int
    rng: np.random.Generator

    def noiseless(self, linear: Tensor) -> Tensor:
        return torch.cat([linear, linear.new_zeros(self.sides * self.size, *linear.shape[1:])])

    def pairs(self, x: Tensor) -> list[tuple[Tensor, Tensor]]:
        """The left and right factors whose products sum to those of the batch."""
        linear, noise = x[: self.size], x[self.size :]
        return [(x, x)] if self.sides == 1 else [(linear, linear), (self.left(noise), self.right(noise))]

    def whole(self, x: Tensor, sign: int) -> Tensor:
        """The linear parts plus or minus the noise, which have the same covariance."""
        parts = flat(x).unflatten(0, (1 + self.sides, self.size))
        return unflat(parts[:1].add(parts[1:], alpha=sign).flatten(0, 1), x.shape[1:])

    def both(self, x: Tensor) -> Tensor:
        return x if self.sides == 1 else torch.cat([x, x])

    def left(self, x: Tensor) -> Tensor:
        return x[: self.size]

    def right(self, x: Tensor) -> Tensor:
        return x[-self.size :]

    def mixed(self, *xs: Tensor) -> list[Tensor]:
        """Each half turned by a random rotation. That keeps its covariance and thins its tails.

        Products of products would otherwise grow tails that no rank could average.
        """
        half = self.size // 2
        turn = self._rotation[:, self.rng.permutation(half)] * self.rng.choice([-1, 1], half)
        kernel = torch.from_numpy(turn).to(xs[0])[..., None, None]
        # As a convolution over probes, this is several times as fast as a stack of matrix products.
        return [
            functional.conv2d(x.reshape(2 * self.sides, half, -1, 1), kernel, dilation=2).reshape(x.shape)
            for x in xs
        ]

    def halves(self, x: Tensor) -> Tensor:
        return x.unflatten(0, (2 * self.sides, self.size // 2))

    def partners(self, x: Tensor, count: int) -> list[Tensor]:
        """`count` views like `halves(x)`, each of which sets another probe of the other half beside a probe."""
        half = self.size // 2
        order = half * (np.arange(2 * self.sides)[:, None] ^ 1) + (1 + np.arange(half + count - 1)) % half
        ring = x.index_select(0, torch.from_numpy(order.ravel()).to(x.device)).unflatten(0, order.shape)
        return [ring[:, start : start + half] for start in range(count)]

    @cached_property
    def _rotation(self) -> np.ndarray:
        return np.linalg.qr(self.rng.normal(size=(self.size // 2,) * 2)).Q

    def signs(self, shape: Sequence[int], like: Tensor) -> Tensor:
        return self.both(
            torch.from_numpy(2 * self.rng.integers(2, size=(self.size, *shape), dtype=np.int8) - 1).to(like)
        )


class ProbeRule(ABC):
    """The rule of one node, with what it has seen so far."""

    def __init__(self, node: Node, batches: Batches) -> None:
        self.node, self._batches = node, batches
        self.total: Tensor | float = 0.0

    @abstractmethod
    def statistic(self, left: Sequence[Tensor], right: Sequence[Tensor]) -> Tensor:
        """The part of the inputs' covariance that the rule needs, summed over probes."""

    @abstractmethod
    def fit(self, statistic: Tensor, *means: Tensor) -> Tensor:
        """Take the rule at that covariance and these means [1, *shape]. Returns the mean of the outputs."""

    @abstractmethod
    def carry(self, *probes: Tensor) -> Tensor:
        """The linear part."""

    @abstractmethod
    def noises(self, wanted: int, *probes: Tensor) -> Iterator[Tensor]:
        """From whole probes, batches of the rest: as many as are `wanted` and cheap, and none if there is no rest."""


class UnaryRule(ProbeRule):
    """`bypassed` says that covariances with earlier nodes matter, so that the series' own gain must be used."""

    def __init__(self, node: Node, batches: Batches, expand: Expand, bypassed: bool) -> None:
        super().__init__(node, batches)
        self._expand, self._signed = expand, bypassed and batches.sides == 2

    def statistic(self, left: Sequence[Tensor], right: Sequence[Tensor]) -> Tensor:
        return (flat(left[0]) * flat(right[0])).sum(0, keepdim=True)

    def fit(self, statistic: Tensor, *means: Tensor) -> Tensor:
        assert isinstance(self.node.op, Unary)
        series, std = (
            self._expand(self.node.op, means[0], unflat(statistic, self.node.shape)),
            root(statistic),
        )
        (_, slope), *terms = series.terms
        self._slope, self._inverse_std = flat(slope), flat(series.inverse_std) * (std > 0)
        # The factors of products of 2, 3, ... probes, and that of a single one.
        self._terms = [flat(u) * std for power, u in terms if power]
        self._copy = next((flat(u) * std for power, u in terms if not power), None)
        self._remainder = None if series.remainder is None else root(flat(series.remainder))
        if self._signed and self._copy is not None:
            # With the gain a + b in place of a, the noise must take back a b' + b a'.
            pair, self._slope = (self._slope * std, -2 * self._copy), flat(series.gain)
            first, second = (x.detach().norm().clamp(min=1e-30) for x in pair)
            balance = (second / first).sqrt().clamp(1e-3, 1e3)
            self._copy = torch.cat([pair[0] * balance, pair[1] / balance])
        return series.mean

    def carry(self, *probes: Tensor) -> Tensor:
        return unflat(flat(probes[0]) * self._slope, self.node.shape)

    def noises(self, wanted: int, *probes: Tensor) -> Iterator[Tensor]:
        x = flat(probes[0])
        own = None if self._remainder is None else self._remainder * self._batches.signs(x.shape[1:], x)
        if not self._terms:
            yield from [] if own is None else [unflat(own, self.node.shape)]
            return
        z, (inner, *lower) = self._batches.mixed(x)[0].mul_(self._inverse_std), self._terms[::-1]
        if self._copy is not None:
            # From the probe's own half: a copy of the other would make later products of the two correlated.
            copy = self._by_side(self._copy, z)
            own = copy if own is None else copy.add_(own)
        partners = self._batches.partners(z, len(lower) + wanted)
        for term, partner in zip(lower, partners, strict=False):
            inner = (inner * partner).add_(term)
        inner = inner * self._batches.halves(z)
        for partner in partners[len(lower) :]:
            noise = (partner * inner).flatten(0, 1)
            yield unflat(noise if own is None else noise.add_(own), self.node.shape)

    def _by_side(self, factors: Tensor, z: Tensor) -> Tensor:
        """Of two factors, either side takes either, so that the covariance stays symmetric."""
        if len(factors) == 1:
            return factors * z
        taken = self._batches.rng.integers(2, size=self._batches.size)
        return factors.index_select(0, torch.from_numpy(np.r_[taken, 1 - taken]).to(z.device)).mul_(z)


class ProductRule(ProbeRule):
    def statistic(self, left: Sequence[Tensor], right: Sequence[Tensor]) -> Tensor:
        return self._both_ways(left, right).sum(0, keepdim=True) / 2

    def fit(self, statistic: Tensor, *means: Tensor) -> Tensor:
        self._means = means
        return apply(self.node.op, *means) + statistic

    def carry(self, *probes: Tensor) -> Tensor:
        return self._both_ways(probes, self._means)

    def noises(self, wanted: int, *probes: Tensor) -> Iterator[Tensor]:
        mixed = self._batches.mixed(*probes)
        partners = [self._batches.partners(x, 1)[0].flatten(0, 1) for x in mixed]
        yield self._both_ways(mixed, partners) * math.sqrt(0.5)

    def _both_ways(self, one: Sequence[Tensor], other: Sequence[Tensor]) -> Tensor:
        return apply(self.node.op, one[0], other[1]) + apply(self.node.op, other[0], one[1])


class GroupRule(ProbeRule):
    def __init__(self, node: Node, batches: Batches, groups: Groups) -> None:
        super().__init__(node, batches)
        self._groups = groups

    def statistic(self, left: Sequence[Tensor], right: Sequence[Tensor]) -> Tensor:
        one = self._members(left[0])
        products = one @ (one if right[0] is left[0] else self._members(right[0])).mT
        return (products + products.mT)[None] / 2

    def fit(self, statistic: Tensor, *means: Tensor) -> Tensor:
        assert isinstance(self.node.op, GroupOp)
        mean = means[0].reshape(1, -1)[:, self._groups.members]
        self._fit = fit_groups(self.node.op, self._groups, mean, statistic)
        self._root = matrix_root(self._fit.noise[0])
        return self._fit.mean.reshape(1, *self.node.shape)

    def carry(self, *probes: Tensor) -> Tensor:
        return self._shaped(self._fit.carry(probes[0].reshape(1, len(probes[0]), -1)))

    def noises(self, wanted: int, *probes: Tensor) -> Iterator[Tensor]:
        signs = self._batches.signs(self._root.shape[:2], self._root)
        yield self._shaped(self._fit.flat(torch.einsum("gmk,ngk->ngm", self._root, signs)))

    def _members(self, x: Tensor) -> Tensor:
        return x.reshape(len(x), -1).T.contiguous()[self._groups.members]

    def _shaped(self, x: Tensor) -> Tensor:
        return unflat(flat(x.reshape(-1, *self.node.shape)), self.node.shape)


def root(variance: Tensor) -> Tensor:
    """The square root, with a gradient of zero at zero."""
    return torch.where(variance > 0, variance, 1).sqrt() * (variance > 0)


def matrix_root(cov: Tensor) -> Tensor:
    """A Cholesky factor of matrices [..., k, k] that may be singular, or indefinite by round-off."""
    if cov.shape[-1] == 1:
        return root(cov)
    double = (cov + cov.mT).double() / 2
    values = torch.linalg.eigvalsh(double.detach().nan_to_num(0, 0, 0))[..., None]
    lowest, highest = values[..., :1, :], values[..., -1:, :]
    shift = 1e-10 * highest.abs() - 2 * lowest.clamp(max=0) + (highest <= 0)
    factor = torch.linalg.cholesky_ex(double + shift * torch.eye(cov.shape[-1]).to(double)).L
    return (factor * (highest > 0)).to(cov)
