"""Restriction of a network to the subspace in which its input varies, as `Stages`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pushforward.arrays import Floats
from pushforward.errors import UnsupportedError, WorkLimitError
from pushforward.graph import ops
from pushforward.graph.network import Network
from pushforward.graph.nodes import Node
from pushforward.graph.rules import apply, flat_rows, linear_part, pooled_positions
from pushforward.graph.stages import OUTPUT, RECTIFIER, Stages, smooth_code
from pushforward.laws.parts import Embedding

# The most numbers in the dense matrices of a lowered network: 256 MiB.
MAX_ENTRIES = 2**25
# Networks no wider than this are lowered once, for all inputs, and then restricted by one matrix product.
_REUSABLE_WIDTH = 1024
_COORDINATES = -1


def can_lower(net: Network) -> bool:
    """Whether every op has a rule. `lower` may still refuse a product or one-hot of uncertain values."""
    return not net.lacking(_has_rule)


def lower(net: Network, embedding: Embedding, method: str = "plt") -> Stages:
    """The stages of z -> net(embedding(z)). Refusals speak of `method`."""
    net = member_for(net, embedding, method)
    general = general_stages(net, method)
    if general is None:
        _check_size(net.input_size * embedding.rank, method)
        return _Lowering(method).run(net, embedding.offset, embedding.basis())
    weights = general.entry[1:]
    entry = np.empty((1 + embedding.rank, weights.shape[1]))
    entry[0] = general.entry[0] + embedding.offset @ weights
    entry[1:] = embedding.pull_back(weights.T).T
    return general._replace(entry=entry)


def member_for(net: Network, embedding: Embedding, method: str) -> Network:
    """The member of an ensemble that these inputs choose, or else the network itself."""
    while net.members:
        if embedding.std()[net.chooser]:
            raise UnsupportedError(
                f"Method {method!r} cannot take this law for an ensemble.", "Use 'auto' or 'sobol'."
            )
        net = net.members[round(embedding.offset[net.chooser])]
    return net


def needs_values(net: Network) -> bool:
    """Whether some op can be lowered only where one of its inputs is known."""
    return any(isinstance(node.op, ops.Multiply | ops.OneHot | ops.Choose) for node in net.nodes)


def general_stages(net: Network, method: str = "plt") -> Stages | None:
    """The stages with the flat inputs as coordinates, if the network is narrow and needs no input known."""
    return net.memo("stages", lambda: _lower_for_all_inputs(net, method))


def _lower_for_all_inputs(net: Network, method: str) -> Stages | None:
    net.require(_has_rule, method)
    if needs_values(net) or max(node.size for node in net.nodes) > _REUSABLE_WIDTH:
        return None
    return _Lowering(method).run(net, np.zeros(net.input_size), np.eye(net.input_size))


def _has_rule(op: ops.Op) -> bool:
    return isinstance(op, ops.Affine | ops.OneHot | ops.Choose | ops.Draw) or type(op) in _RULES


def _check_size(entries: int, method: str) -> None:
    if entries > MAX_ENTRIES:
        raise WorkLimitError(
            f"Method {method!r} would need {entries * 8 / 2**20:,.0f} MiB for dense matrices of the units that "
            f"vary; its limit is {MAX_ENTRIES * 8 // 2**20} MiB.",
            "Use method 'auto' or 'sobol'.",
        )


@dataclass(frozen=True)
class _Form:
    """A tensor as an affine function of the coordinates and of earlier stages' activations.

    `constant` is [1, *shape]. `terms` holds, for each source, the coefficients [its units, *shape].
    """

    constant: Floats
    terms: dict[int, Floats]

    def map(self, linear: Callable[[Floats], Floats]) -> "_Form":
        return _Form(linear(self.constant), {source: linear(t) for source, t in self.terms.items()})

    def varying(self) -> np.ndarray:
        """Which entries depend on any source, flattened."""
        varies = np.zeros(self.constant.size, dtype=bool)
        for term in self.terms.values():
            varies |= flat_rows(term).any(0)
        return varies


def _affine(op: ops.Affine, *forms: _Form) -> _Form:
    units = {source: len(term) for form in forms for source, term in form.terms.items()}

    def coefficients(form: _Form, source: int) -> Floats:
        if source in form.terms:
            return form.terms[source]
        return np.zeros((units[source], *form.constant.shape[1:]))

    terms = {source: linear_part(op, *(coefficients(form, source) for form in forms)) for source in units}
    return _Form(apply(op, *(form.constant for form in forms)), terms)


def _difference(a: _Form, b: _Form) -> _Form:
    return _affine(ops.Add((1.0, -1.0)), a, b)


class _Lowering:
    """Walks a network with affine forms, opening a stage at each activation."""

    def __init__(self, method: str) -> None:
        self.method = method
        self.stages: list[tuple[int, _Form, Floats]] = []
        self.entries = 0

    @np.errstate(all="ignore")
    def run(self, net: Network, offset: Floats, basis: Floats) -> Stages:
        rank = basis.shape[1]
        terms = {_COORDINATES: basis.T.reshape(rank, *net.input_shape)} if rank else {}
        output = net.walk(_Form(offset.reshape(1, *net.input_shape), terms), self._node)
        self.stages.append((OUTPUT, output.map(flat_rows), np.zeros((3, net.outputs.size))))
        return self._pack(rank)

    def _node(self, node: Node, *forms: _Form) -> _Form:
        _check_size(node.size * sum(len(t) for form in forms for t in form.terms.values()), self.method)
        if isinstance(node.op, ops.Affine):
            return _affine(node.op, *forms)
        if not any(form.varying().any() for form in forms):
            return _Form(apply(node.op, *(form.constant for form in forms)), {})
        if isinstance(node.op, ops.OneHot):
            raise UnsupportedError(
                f"The categorical input of node {node.name!r} is uncertain. Give it no spread, or describe its "
                "choices with pushforward.Mixture."
            )
        if len(forms) > 1 and all(form.varying().any() for form in forms):
            raise UnsupportedError(
                f"Method {self.method!r} has no rule for {type(node.op).__name__} (node {node.name!r}) of "
                "uncertain values.",
                "Use method 'auto' or 'sobol', which only evaluate the model.",
            )
        return _RULES[type(node.op)](self, node.op, *forms)

    def activation(self, op: ops.Rectifier | ops.Smooth, form: _Form) -> _Form:
        """Open a stage for the entries that vary; the others are constants."""
        varying, constant = form.varying(), apply(op, form.constant)
        units = int(varying.sum())
        if units == 0:
            return _Form(constant, {})
        self.entries += units * sum(map(len, form.terms.values()))
        _check_size(self.entries + units * len(varying), self.method)
        kind, parameters = _kind_and_parameters(op, form.constant)
        self.stages.append((kind, form.map(lambda t: flat_rows(t)[:, varying]), parameters[:, varying]))
        placement = np.zeros((units, len(varying)))
        placement[np.arange(units), varying] = 1
        terms = {len(self.stages) - 1: placement.reshape(units, *constant.shape[1:])}
        return _Form(np.where(varying.reshape(constant.shape), 0, constant), terms)

    def max_pool(self, op: ops.MaxPool, form: _Form) -> _Form:
        windows = pooled_positions(op, np.arange(form.constant.size).reshape(form.constant.shape[1:]))
        _check_size(windows.size * sum(map(len, form.terms.values())), self.method)
        return self._fold(ops.Rectifier(), _affine(ops.Gather(windows), form)).map(lambda t: t[..., 0])

    def softmax(self, op: ops.Softmax, form: _Form) -> _Form:
        scores = form.map(lambda t: np.moveaxis(t, op.axis, -1))
        total = self._fold(ops.Smooth("softplus"), scores)
        result = _difference(scores, total.map(lambda t: t.repeat(scores.constant.shape[-1], -1)))
        if not op.log:
            result = self.activation(ops.Smooth("exp"), result)
        return result.map(lambda t: np.moveaxis(t, -1, op.axis))

    def multiply(self, _: ops.Multiply, a: _Form, b: _Form) -> _Form:
        varying, fixed = (a, b) if a.varying().any() else (b, a)
        return varying.map(lambda t: t * fixed.constant)

    def _fold(self, ramp: ops.Rectifier | ops.Smooth, form: _Form) -> _Form:
        """Reduce the last axis in pairs by a + ramp(b - a): a maximum for ReLU, log-sum-exp for softplus."""
        while (length := form.constant.shape[-1]) > 1:
            half = length // 2
            a, b, odd = (_slice(form, *ends) for ends in ((0, half), (half, 2 * half), (2 * half, length)))
            folded = _affine(ops.Add(), a, self.activation(ramp, _difference(b, a)))
            form = _affine(ops.Concat(-1), folded, odd)
        return form

    def _pack(self, rank: int) -> Stages:
        bounds = np.cumsum([0] + [form.constant.shape[1] for _, form, _ in self.stages])
        layout, matrices, entry, filled = [], [], np.zeros((1 + rank, bounds[-1])), 0
        for stage, (kind, form, _) in enumerate(self.stages):
            first, end = bounds[stage : stage + 2]
            entry[0, first:end] = form.constant[0]
            if _COORDINATES in form.terms:
                entry[1:, first:end] = form.terms[_COORDINATES]
            sources = sorted(form.terms.keys() - {_COORDINATES})
            source_first, source_end = (bounds[sources[0]], bounds[sources[-1] + 1]) if sources else (0, 0)
            _check_size(filled + (source_end - source_first) * (end - first), self.method)
            matrix = np.zeros((source_end - source_first, end - first))
            for source in sources:
                rows = bounds[source : source + 2] - source_first
                matrix[rows[0] : rows[1]] = form.terms[source]
            layout.append((first, end, source_first, source_end, filled, kind))
            matrices.append(matrix.ravel())
            filled += matrix.size
        low, high, leak = np.ascontiguousarray(np.concatenate([p for _, _, p in self.stages], axis=1))
        return Stages(np.array(layout, dtype=np.int64), entry, np.concatenate(matrices), low, high, leak)


def _slice(form: _Form, first: int, end: int) -> _Form:
    return form.map(lambda t: t[..., first:end])


def _kind_and_parameters(op: ops.Rectifier | ops.Smooth, like: Floats) -> tuple[int, Floats]:
    """The kind of stage, and each unit's low, high and leak [3, units]."""
    parameters = np.empty((3, like.size))
    if isinstance(op, ops.Smooth):
        # ELU's second derivative, and its first unless alpha is 1, jumps at zero.
        parameters.T[:] = 0.0 if op.kind == "elu" else -math.inf, math.inf, op.parameter
        return smooth_code(op.kind), parameters
    parameters[:2].T[:] = op.low, op.high
    parameters[2] = np.broadcast_to(ops.value_of(op.leak), like.shape).ravel()
    return RECTIFIER, parameters


_RULES: dict[type, Callable[..., Any]] = {
    ops.Rectifier: _Lowering.activation,
    ops.Smooth: _Lowering.activation,
    ops.MaxPool: _Lowering.max_pool,
    ops.Softmax: _Lowering.softmax,
    ops.Multiply: _Lowering.multiply,
}
