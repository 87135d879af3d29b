"""The covariance of a network, one block at a time.

A piece is a band of one node's units. It is either linear in other pieces or a source: the input, or the
output of a nonlinear op. A source is its linear `twin` plus noise that is uncorrelated with everything before
it, so the block between any two pieces follows from blocks between earlier ones, on any branching graph.
Only the blocks that the output needs are computed, one triangle of each symmetric matrix, and none between
pieces that see different parts of an input with independent noise.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pushforward.arrays import Shape
from pushforward.methods.moments.activations import ActivationSeries, Expand, Unary
from pushforward.methods.moments.gaussians import Gaussians
from pushforward.methods.moments.groups import GroupFit, GroupOp, Groups, fit_groups
from pushforward.methods.moments.schedule import GIVEN, Key, Task


@dataclass(eq=False)
class Piece:
    """`width` units that are computed from the pieces in `reads`.

    Attributes:
        reach: A bit for each band of the input that it depends on.
        depth: The most sources on a path from the input.
    """

    width: int
    reads: Sequence["Piece"]
    reach: int = field(init=False)
    depth: int = field(init=False)

    def __post_init__(self) -> None:
        self.reach = reduce(operator.or_, (piece.reach for piece in self.reads), 0)
        self.depth = max((piece.depth for piece in self.reads), default=0) + isinstance(self, SourcePiece)


@dataclass(eq=False)
class Linear(Piece):
    """`carry(*fits, *blocks)` maps a block [rows, n, units] for each read to [rows, n, width].

    `affine` does so for means [rows, units], constant included. The twin of a nonlinear op has none, and
    `fits` holds the key of that op's fit.
    """

    carry: Callable[..., Tensor]
    affine: Callable[..., Tensor] | None = None
    fits: Sequence[Key] = ()


@dataclass(eq=False)
class SourcePiece(Piece):
    """Band number `band` of the node at position `layer`."""

    layer: int
    band: int

    def __post_init__(self) -> None:
        super().__post_init__()
        self.twin: Piece = Linear(self.width, self.reads, self.carry, fits=[fit_key(self)])

    def fit(self) -> Task:
        """Makes whatever describes the op at its input's moments; that has a `mean`."""
        raise NotImplementedError

    def carry(self, fit: Any, *blocks: Tensor) -> Tensor:
        """The linear map of the twin."""
        raise NotImplementedError

    def own(self, other: Any) -> Task:
        """Makes the block with a band of the same node."""
        raise NotImplementedError

    def mean(self) -> Task:
        return Task(lambda fit: fit.mean, [fit_key(self)], self.width)


def mean_key(piece: Piece) -> Key:
    return (_mean, piece)


def fit_key(piece: SourcePiece) -> Key:
    return (type(piece).fit, piece)


def block_key(p: Piece, q: Piece) -> Key:
    """The key of the covariance [rows, p.width, q.width]."""
    if isinstance(q, Linear):
        return (_carried, p, q)
    assert isinstance(q, SourcePiece)
    if not isinstance(p, SourcePiece) or p.layer > q.layer:
        return (_transposed, p, q)
    if p.layer < q.layer:
        return block_key(p, q.twin)
    # Every layer transposes its blocks once, so layers take turns at keeping the lower and upper triangle.
    kept = p is q or (p.band > q.band) == (p.depth % 2 == 0)
    return (type(p).own, p, q) if kept else (_transposed, p, q)


def block_task(
    run: Callable[..., Any], fits: Sequence[Key], pairs: Sequence[tuple[Piece, Piece]], entries: int
) -> Task:
    """The task `run(*fits, *blocks of pairs)`, in which blocks that must be zero are never computed."""
    related = [bool(p.reach & q.reach) for p, q in pairs]
    keys = [block_key(*pair) for pair, present in zip(pairs, related, strict=True) if present]

    def with_zeros(*values: Any) -> Any:
        found, like = iter(values[len(fits) :]), values[-1]
        blocks = [
            next(found) if present else like.new_zeros(()).expand(len(like), p.width, q.width)
            for (p, q), present in zip(pairs, related, strict=True)
        ]
        return run(*values[: len(fits)], *blocks)

    return Task(run if all(related) else with_zeros, [*fits, *keys], entries)


def _mean(piece: Linear | SourcePiece) -> Task:
    if isinstance(piece, SourcePiece):
        return piece.mean()
    assert piece.affine is not None
    return Task(piece.affine, [mean_key(read) for read in piece.reads], piece.width)


def _carried(p: Piece, q: Linear) -> Task:
    return block_task(q.carry, q.fits, [(p, read) for read in q.reads], p.width * q.width)


def _transposed(p: Piece, q: Piece) -> Task:
    return Task(_transpose, [block_key(q, p)], p.width * q.width)


def _transpose(block: Tensor) -> Tensor:
    rows, height, width = block.shape
    if not block.is_cpu or min(height, width) < 16:
        return block.mT
    # Shuffling channels stored last is a vectorised transpose, many times faster than a strided copy.
    channels = block.reshape(1, rows, 1, height * width).permute(0, 3, 1, 2)
    return functional.channel_shuffle(channels, height).permute(0, 2, 3, 1).reshape(rows, width, height)


def _diagonal(block: Tensor) -> Tensor:
    return block.diagonal(dim1=-2, dim2=-1).clone()


@dataclass(eq=False)
class InputPiece(SourcePiece):
    """The variables z of the given `Gaussians` at `positions`; where z is correlated, all of them."""

    positions: Tensor

    def __post_init__(self) -> None:
        super().__post_init__()
        self.reach = 1 << self.band

    def mean(self) -> Task:
        return Task(
            lambda x: x.mean if x.factor is not None else x.mean[:, self.positions], [GIVEN], self.width
        )

    def own(self, other: "InputPiece") -> Task:
        def block(x: Gaussians) -> Tensor:
            return torch.diag_embed(x.spread[:, self.positions]) if x.spread.ndim == 2 else x.spread

        return Task(block, [GIVEN], self.width**2, turn=(self.band,))


@dataclass(eq=False)
class NarrowedInput(SourcePiece):
    """An affine map of so many `inputs`, whose own covariance is never formed. `matrix()` is its linear part."""

    inputs: int
    affine: Callable[[Tensor], Tensor]
    matrix: Callable[[], Tensor]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.reach = 1

    def mean(self) -> Task:
        return Task(lambda x: self.affine(x.mean), [GIVEN], self.width)

    def own(self, other: "NarrowedInput") -> Task:
        return Task(lambda x: x.cov_of(self.matrix()), [GIVEN], self.width * self.inputs, turn=(0,))


@dataclass(eq=False)
class KeptPiece(SourcePiece):
    """A linear piece that is treated as a source, so that its readers do not each recompute it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.twin = self.reads[0]

    def mean(self) -> Task:
        return Task(lambda mean: mean, [mean_key(self.twin)], self.width)

    def own(self, other: "KeptPiece") -> Task:
        return block_task(lambda block: block, [], [(self.twin, other.twin)], self.width * other.width)


@dataclass(eq=False)
class Activated(SourcePiece):
    op: Unary
    expand: Expand

    def fit(self) -> Task:
        def expansion(mean: Tensor, cov: Tensor) -> ActivationSeries:
            return self.expand(self.op, mean, _diagonal(cov))

        (x,) = self.reads
        return Task(expansion, [mean_key(x), block_key(x, x)], 8 * self.width)

    def carry(self, fit: ActivationSeries, *blocks: Tensor) -> Tensor:
        return blocks[0] * fit.gain[:, None]

    def own(self, other: "Activated") -> Task:
        pairs, entries = [(self.reads[0], other.reads[0])], self.width * other.width
        if other is self:
            return block_task(ActivationSeries.covariance, [fit_key(self)], pairs, entries)
        return block_task(ActivationSeries.covariance_with, [fit_key(self), fit_key(other)], pairs, entries)


@dataclass(frozen=True, eq=False)
class _ProductFit:
    mean: Tensor
    first: Tensor
    second: Tensor


@dataclass(eq=False)
class ProductPiece(SourcePiece):
    """The product of two pieces, with the mean and covariance that it has if they are jointly Gaussian."""

    def fit(self) -> Task:
        def product(first: Tensor, second: Tensor, cross: Tensor) -> _ProductFit:
            return _ProductFit(first * second + _diagonal(cross), first, second)

        a, b = self.reads
        return block_task(product, [mean_key(a), mean_key(b)], [(a, b)], 3 * self.width)

    def carry(self, fit: _ProductFit, *blocks: Tensor) -> Tensor:
        return torch.addcmul(blocks[0] * fit.second[:, None], blocks[1], fit.first[:, None])

    def paired(self, aa: Tensor, ab: Tensor, ba: Tensor, bb: Tensor) -> Tensor:
        """The covariance of the products of deviations, from the blocks between the factors."""
        return aa * bb + ab * ba

    def own(self, other: "ProductPiece") -> Task:
        def isserlis(linear: Tensor, *blocks: Tensor) -> Tensor:
            return linear + self.paired(*blocks)

        pairs = [(self.twin, other.twin), *((p, q) for p in self.reads for q in other.reads)]
        return block_task(isserlis, [], pairs, self.width * other.width)


@dataclass(eq=False)
class MatrixProductPiece(ProductPiece):
    """The same for stacks of matrices, of `shapes` (stack, i, j) and (stack, j, k)."""

    shapes: tuple[Shape, Shape]

    def fit(self) -> Task:
        def product(first: Tensor, second: Tensor, cross: Tensor) -> _ProductFit:
            first, second = first.unflatten(1, left), second.unflatten(1, right)
            shared = torch.einsum("rsijsjk->rsik", cross.reshape(-1, *left, *right))
            return _ProductFit((first @ second + shared).flatten(1), first, second)

        (a, b), (left, right) = self.reads, self.shapes
        return block_task(product, [mean_key(a), mean_key(b)], [(a, b)], self.width + a.width + b.width)

    def carry(self, fit: _ProductFit, *blocks: Tensor) -> Tensor:
        a, b = (block.unflatten(2, shape) for block, shape in zip(blocks, self.shapes, strict=True))
        by_first = torch.einsum("rnsij,rsjk->rnsik", a, fit.second)
        return (by_first + torch.einsum("rsij,rnsjk->rnsik", fit.first, b)).flatten(2)

    def paired(self, aa: Tensor, ab: Tensor, ba: Tensor, bb: Tensor) -> Tensor:
        shapes = (p + q for p in self.shapes for q in self.shapes)
        aa, ab, ba, bb = (x.reshape(-1, *shape) for x, shape in zip((aa, ab, ba, bb), shapes, strict=True))
        straight = torch.einsum("rsijSIJ,rsjkSJK->rsikSIK", aa, bb)
        crossed = torch.einsum("rsijSJK,rsjkSIJ->rsikSIK", ab, ba)
        return (straight + crossed).reshape(-1, self.width, self.width)


@dataclass(eq=False)
class Grouped(SourcePiece):
    """A group op, whose `groups` count positions along the pieces it reads, end to end."""

    op: GroupOp
    groups: Groups

    def fit(self) -> Task:
        count, members = len(self.reads), self.groups.members

        def group_fit(*values: Tensor) -> GroupFit:
            means, *blocks = (torch.cat(values[k : k + count], -1) for k in range(0, len(values), count))
            cov = torch.cat(blocks, -2)[:, members[:, :, None], members[:, None, :]]
            return fit_groups(self.op, self.groups, means[:, members], cov)

        pairs = [(p, q) for p in self.reads for q in self.reads]
        return block_task(group_fit, [mean_key(x) for x in self.reads], pairs, self.groups.entries)

    def carry(self, fit: GroupFit, *blocks: Tensor) -> Tensor:
        return fit.carry(torch.cat(blocks, -1))

    def own(self, other: "Grouped") -> Task:
        pairs, entries = [(self.twin, other.twin)], self.width * other.width
        if other is self:
            return block_task(GroupFit.with_noise, [fit_key(self)], pairs, entries)
        return block_task(lambda block: block, [], pairs, entries)
