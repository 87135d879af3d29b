"""A network cut into the pieces whose covariance blocks are computed."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pushforward.evaluate.torch_affine import linear_part
from pushforward.evaluate.torch_rules import apply
from pushforward.graph import ops
from pushforward.graph.network import Network
from pushforward.graph.nodes import Node
from pushforward.methods.moments.activations import Expand, Unary
from pushforward.methods.moments.adjoint import pull_back
from pushforward.methods.moments.bands import Layout, Section, restrict, slides_over_rows
from pushforward.methods.moments.gaussians import Gaussians
from pushforward.methods.moments.groups import GroupOp, Groups, groups_of
from pushforward.methods.moments.pieces import (
    Activated,
    Grouped,
    InputPiece,
    KeptPiece,
    Linear,
    MatrixProductPiece,
    NarrowedInput,
    Piece,
    ProductPiece,
)

# Convolutions of more units than this are cut into bands, and layers of no more are pulled back to them.
_SMALL_LAYER = 1024
# From this many on, independent inputs are pulled back to as well.
_MANY_INPUTS = 64
_ELEMENTWISE = (ops.Scale, ops.Add, ops.Multiply, ops.Rectifier, ops.Smooth, ops.Function)


class _Banded(NamedTuple):
    """A node's units, as one piece for each band of `layout`."""

    layout: Layout
    pieces: Sequence[Piece]


def has_large_images(net: Network) -> bool:
    return any(node.size > _SMALL_LAYER and slides_over_rows(node.op, node.shape) for node in net.nodes)


def output_piece(net: Network, x: Gaussians, expand: Expand) -> Piece:
    """The piece of the flattened outputs. It serves any rows of x, and computes nothing yet."""
    return _Cutter(net, x, expand).output()


class _Cutter:
    def __init__(self, net: Network, x: Gaussians, expand: Expand) -> None:
        self._net, self._like, self._expand = net, x.mean, expand
        self._banding = has_large_images(net)
        self._readers = defaultdict(list)
        for position, node in enumerate(net.nodes):
            for source in node.inputs:
                self._readers[source].append(position)
        self._cuts = {0: self._input(x)}
        self._narrows_input = (
            x.independent
            and len(self._readers[0]) == 1
            and not self._banding
            and net.input_size >= _MANY_INPUTS
        )
        self._converted: dict[int, _Banded] = {}

    def output(self) -> Piece:
        skipped: set[int] = set()
        for position, node in enumerate(self._net.nodes[1:], 1):
            if position in skipped:
                continue
            if chain := self._narrowing_chain(position):
                skipped.update(chain)
                self._keep(chain[-1], self._readout(chain))
            else:
                self._keep(position, self._cut(position, node))
        return self._as(len(self._net.nodes) - 1, banded=False).pieces[0]

    def _input(self, x: Gaussians) -> _Banded:
        shape, device, factor = self._net.input_shape, x.mean.device, x.factor
        if factor is not None:
            z = InputPiece(factor.shape[1], (), 0, 0, torch.arange(factor.shape[1], device=device))
            return _Banded(
                Layout(shape), [Linear(len(factor), [z], lambda block: block @ factor.T, lambda mean: mean)]
            )
        windows = (node for node in self._net.nodes if slides_over_rows(node.op, node.shape))
        banded = self._banding and x.independent and self._net.nodes[next(windows).inputs[0]].shape == shape
        layout = Layout.banded(shape) if banded else Layout(shape)
        bands = enumerate(layout.bands())
        return _Banded(
            layout, [InputPiece(band.width, (), 0, k, band.positions().to(device)) for k, band in bands]
        )

    def _keep(self, position: int, cut: _Banded) -> None:
        readers = [self._net.nodes[reader].op for reader in self._readers[position]]
        reused = len(readers) > 1 or any(
            isinstance(op, GroupOp | ops.Multiply | ops.MatMul) for op in readers
        )
        if reused and position > 0 and isinstance(cut.pieces[0], Linear):
            cut = _Banded(
                cut.layout, [KeptPiece(p.width, [p], position, k) for k, p in enumerate(cut.pieces)]
            )
        self._cuts[position] = cut

    def _is_banded(self, node: Node) -> bool:
        if isinstance(node.op, _ELEMENTWISE) or (
            isinstance(node.op, ops.Concat) and node.op.axis == -len(node.shape)
        ):
            return any(self._cuts[source].layout.thickness for source in node.inputs)
        return self._banding and slides_over_rows(node.op, node.shape)

    def _cut(self, position: int, node: Node) -> _Banded:
        banded = self._is_banded(node)
        layout = Layout.banded(node.shape) if banded else Layout(node.shape)
        inputs = [self._as(source, banded) for source in node.inputs]
        pieces: list[Piece] = []
        for k, band in enumerate(layout.bands()):
            op, sections = restrict(node.op, band, [cut.layout for cut in inputs], self._like)
            reads = [
                cut.pieces[b] for cut, section in zip(inputs, sections, strict=True) for b in section.bands
            ]
            if isinstance(op, ops.Affine):
                carry, affine = (
                    partial(_on_blocks, partial(f, op), sections, layout) for f in (linear_part, apply)
                )
                pieces.append(Linear(band.width, reads, carry, affine))
            elif isinstance(op, Unary):
                pieces.append(Activated(band.width, reads, position, k, op, self._expand))
            elif isinstance(op, GroupOp):
                groups = self._groups(op, band, sections[0], sum(piece.width for piece in reads))
                pieces.append(Grouped(band.width, reads, position, k, op, groups))
            elif isinstance(op, ops.MatMul):
                left, right = ((math.prod(node.shape[:-2]), *cut.layout.shape[-2:]) for cut in inputs)
                pieces.append(MatrixProductPiece(band.width, reads, position, k, (left, right)))
            else:
                pieces.append(ProductPiece(band.width, reads, position, k))
        return _Banded(layout, pieces)

    def _groups(self, op: GroupOp, band: Section, source: Section, units: int) -> Groups:
        positions = partial(torch.arange, device=self._like.device)
        return groups_of(op, source.unflatten([positions(units)]), band.unflatten([positions(band.width)]))

    def _as(self, position: int, banded: bool) -> _Banded:
        """The node's pieces in bands or whole, whichever way they were made."""
        cut = self._cuts[position]
        if bool(cut.layout.thickness) == banded:
            return cut
        if position not in self._converted:
            self._converted[position] = _split(cut) if banded else _joined(cut)
        return self._converted[position]

    def _narrowing_chain(self, position: int) -> list[int]:
        """The unbranched run of affine nodes from here that takes a banded image, or the input, to a small layer."""
        nodes, chain = self._net.nodes, []
        source = nodes[position].inputs[0]
        is_wide = self._cuts[source].layout.thickness or (source == 0 and self._narrows_input)
        if not is_wide or self._is_banded(nodes[position]):
            return []
        while isinstance(nodes[position].op, ops.Affine) and len(nodes[position].inputs) == 1:
            chain.append(position)
            if nodes[position].size <= min(_SMALL_LAYER, nodes[source].size // 2):
                return chain
            if len(self._readers[position]) != 1:
                break
            (position,) = self._readers[position]
        return []

    def _readout(self, chain: list[int]) -> _Banded:
        """The chain as one matrix, so that each block of the image shrinks as soon as it is made."""
        nodes = [self._net.nodes[position] for position in chain]
        image, size = self._cuts[nodes[0].inputs[0]], nodes[-1].size

        def through_chain(x: Tensor) -> Tensor:
            x = x.reshape(len(x), *image.layout.shape)
            for node in nodes:
                x = apply(node.op, x)
            return x.reshape(len(x), size)

        @cache
        def matrix() -> Tensor:
            zeros, identity = self._like.new_zeros(size, *image.layout.shape), torch.eye(size).to(self._like)
            return pull_back(through_chain, [zeros], identity, self._net.live)[0].flatten(1)

        if not image.layout.thickness:
            narrowed = NarrowedInput(size, (), chain[-1], 0, self._net.input_size, through_chain, matrix)
            return _Banded(Layout(nodes[-1].shape), [narrowed])

        @cache
        def matrices() -> list[Tensor]:
            return [matrix()[:, band.positions()].T for band in image.layout.bands()]

        def share(k: int, block: Tensor) -> Tensor:
            return block @ matrices()[k]

        def total(*blocks: Tensor) -> Tensor:
            return sum(blocks[1:], blocks[0])

        def with_constant(*means: Tensor) -> Tensor:
            return total(*means) + through_chain(self._like.new_zeros(1, *image.layout.shape))

        shares = [Linear(size, [p], partial(share, k), partial(share, k)) for k, p in enumerate(image.pieces)]
        return _Banded(Layout(nodes[-1].shape), [Linear(size, shares, total, with_constant)])


def _on_blocks(
    function: Callable[..., Tensor], sections: Sequence[Section], layout: Layout, *blocks: Tensor
) -> Tensor:
    """Apply a function of tensors along the last axis of the blocks that hold their `sections`."""
    supply = iter(blocks)
    inputs = [section.unflatten(list(itertools.islice(supply, len(section.bands)))) for section in sections]
    return layout.flatten(function(*inputs)).reshape(*blocks[0].shape[:-1], -1)


def _selection(reads: Sequence[Piece], positions: Tensor) -> Linear:
    def select(*blocks: Any) -> Tensor:
        return (blocks[0] if len(blocks) == 1 else torch.cat(blocks, -1))[..., positions]

    return Linear(len(positions), reads, select, select)


def _split(cut: _Banded) -> _Banded:
    layout = Layout.banded(cut.layout.shape)
    return _Banded(layout, [_selection(cut.pieces, band.positions()) for band in layout.bands()])


def _joined(cut: _Banded) -> _Banded:
    positions = torch.cat([band.positions() for band in cut.layout.bands()])
    return _Banded(Layout(cut.layout.shape), [_selection(cut.pieces, positions.argsort())])
