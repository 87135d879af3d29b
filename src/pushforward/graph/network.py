"""A network: an immutable graph of ops with static shapes."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from pushforward.arrays import Floats, Shape, labelled
from pushforward.errors import ArgumentError, ModelError, UnsupportedError
from pushforward.graph import ops
from pushforward.graph.expressions import Scope, with_outputs
from pushforward.graph.nodes import Node, chooser_of, prune
from pushforward.graph.rules import RULES, flat_rows
from pushforward.graph.sources import ModelSource, rewritten

if TYPE_CHECKING:
    from torch import Tensor

Value = TypeVar("Value")

# Rows are evaluated in chunks whose widest tensor has about this many entries, to stay in cache.
_CHUNK_ENTRIES = 2**19
# NumPy makes a new array at every step, and gains from chunks so many times smaller, while its matrix products
# keep these rows.
_ARRAY_CHUNKS, _PRODUCT_ROWS = 32, 256


@dataclass(frozen=True)
class Outputs:
    """What the flattened outputs of a network mean.

    Attributes:
        size: How many there are.
        names: One name for each, if the model gives any.
        classes: A classifier's labels. A single output that scores the second of two classes has two.
        probabilities: Whether they are class probabilities already, rather than logits or plain values.
        scores: What other outputs are if class probabilities are asked of them. Logits go through a softmax,
            chances need none, and margins, such as a support vector machine's, give only decisions.
    """

    size: int
    names: tuple[str, ...] | None = None
    classes: tuple[Any, ...] | None = None
    probabilities: bool = False
    scores: Literal["logits", "chances", "margins"] = "logits"

    @property
    def are_chances(self) -> bool:
        return self.probabilities or self.scores == "chances"

    def refuse_margins(self, remedy: str) -> None:
        if self.scores == "margins" and not self.probabilities:
            raise ModelError(
                "The classifier gives scores, which are not probabilities or their logarithms. Export one that "
                f"has predict_proba, such as a CalibratedClassifierCV, or {remedy}."
            )


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """A trained model, as `pushforward.load` returns it.

    Attributes:
        nodes: In evaluation order. The first is the input and the last is the output.
        outputs: What the outputs mean.
        feature_names: One name for each flattened input, if the model gives any.
        categories: For each categorical input's position, its labels. Where labels are not numbers the
            network takes a label's index among them.
        live: Whether the weights belong to a torch module, and so may change between calls.
        origin: What it was read or built from. A copy that `replace` makes has none.
    """

    nodes: tuple[Node, ...]
    outputs: Outputs
    feature_names: tuple[str, ...] | None = None
    categories: Mapping[int, tuple[Any, ...]] = field(default_factory=dict)
    live: bool = False
    origin: "ModelSource[Network] | None" = field(default=None, init=False)
    _memo: dict[Hashable, Any] = field(default_factory=dict, init=False)

    def following(self, origin: "ModelSource[Network]") -> "Network":
        """A copy that asks `origin` for the graph at each use."""
        copy = replace(self)
        object.__setattr__(copy, "origin", origin)
        return copy

    @property
    def input(self) -> ops.Input:
        op = self.nodes[0].op
        assert isinstance(op, ops.Input)
        return op

    @cached_property
    def is_foreign(self) -> bool:
        """Whether the model runs in its own runtime."""
        return any(type(node.op) is ops.Foreign for node in self.nodes)

    @cached_property
    def is_random(self) -> bool:
        """Whether the model has an uncertainty of its own."""
        return any(isinstance(node.op, ops.Draw) for node in self.nodes)

    @cached_property
    def members(self) -> tuple["Network", ...]:
        """For an ensemble, the network with each member in its place; else none."""
        for position, node in enumerate(self.nodes):
            if isinstance(node.op, ops.Choose):
                before, after = self.nodes[:position], self.nodes[position + 1 :]
                each = (replace(node, op=ops.Reshape(node.shape), inputs=(k,)) for k in node.inputs[1:])
                return tuple(
                    replace(self, nodes=prune((*before, own, *after), len(self.nodes) - 1)) for own in each
                )
        return ()

    @cached_property
    def chooser(self) -> int:
        """The input that says which of the `members` to take."""
        return chooser_of(self.nodes, next(node for node in self.nodes if isinstance(node.op, ops.Choose)))

    def by_member(self, x: np.ndarray, evaluate: Callable[["Network", np.ndarray], np.ndarray]) -> np.ndarray:
        """The outputs [rows, outputs] of an ensemble, with each row [inputs] evaluated by its own member alone."""
        y = np.empty((len(x), self.outputs.size), x.dtype)
        for number, member in enumerate(self.members):
            if len(rows := np.flatnonzero(x[:, self.chooser] == number)):
                y[rows] = evaluate(member, x[rows])
        return y

    def derive(self, /, **expressions: str) -> "Network":
        """The network whose outputs are these expressions, such as `margin="strength - load"`.

        An expression names features, outputs and the results before it, or `x[i]` and `y[i]`. It is parsed and never
        run as Python; the manual's page on models has its operators and functions.
        """
        return rewritten(partial(derived, expressions=tuple(expressions.items())), self)

    @property
    def input_shape(self) -> Shape:
        return self.nodes[0].shape

    @cached_property
    def input_size(self) -> int:
        return self.nodes[0].size

    @cached_property
    def chunk_rows(self) -> int:
        """How many rows to evaluate at a time."""
        return max(4, _CHUNK_ENTRIES // max(node.size for node in self.nodes))

    def __call__(self, x: ArrayLike) -> Floats:
        """Evaluate rows [rows, ...], flat or in the input's shape, in float64. Returns [rows, outputs]."""
        given = labelled(x, "x")
        rows = (
            given.along(-1, self.feature_names, "the features") if given.values.ndim == 2 else given
        ).values
        if rows.ndim == 0 or math.prod(rows.shape[1:]) != self.input_size:
            raise ArgumentError(
                f"x has shape {rows.shape}, but the network takes [rows, {self.input_size}] or rows of shape "
                f"{self.input_shape}. For a single row, pass x[None]."
            )
        return self.compute(rows)

    def compute(self, x: np.ndarray) -> np.ndarray:
        """Evaluate an array [rows, ...] of the right size to [rows, outputs], in the float type of x."""
        net = self.origin.present(x) if self.origin and len(x) else self
        if net.members and not net.is_random:
            return net.by_member(flat_rows(x), Network.compute)
        x, y = x.reshape(len(x), *net.input_shape), np.empty((len(x), net.outputs.size), x.dtype)
        step = net.chunk_rows
        if not net.is_foreign:
            step = min(step, max(step // _ARRAY_CHUNKS, _PRODUCT_ROWS))
        if len(x) > step:
            net = net.snapshot()  # Live weights are then converted once.
        for start in range(0, len(x), step):
            rows = slice(start, start + step)
            with np.errstate(all="ignore"):
                y[rows] = flat_rows(
                    net.walk(x[rows], lambda node, *inputs: RULES[type(node.op)](node.op, *inputs))
                )
        return y

    def forward(self, x: "Tensor") -> "Tensor":
        """Evaluate [rows, ...] to [rows, outputs] in the dtype and on the device of x, with gradients."""
        if self.origin:
            return self.origin.forward(x)
        from pushforward.evaluate.torch_rules import apply_quickly, quick_steps

        key, start = ("steps", x.dtype, x.device), x.reshape(len(x), *self.input_shape)
        steps = iter(self.memo(key, lambda: quick_steps([(node.op, node.inputs) for node in self.nodes], x)))
        y = self.walk(start, lambda _, *inputs: apply_quickly(*next(steps), *inputs))
        return y.reshape(len(x), self.outputs.size)

    def walk(self, start: Value, rule: Callable[..., Value]) -> Value:
        """Carry any kind of value from input to output by `rule(node, *values of its inputs)`.

        A value is dropped as soon as its last reader has run.
        """
        values = {0: start}
        del start
        for position, node, spent in self._schedule:
            values[position] = rule(node, *[values[source] for source in node.inputs])
            for source in spent:
                del values[source]
        return values[len(self.nodes) - 1]

    @cached_property
    def _schedule(self) -> list[tuple[int, Node, set[int]]]:
        """Each node after the input, with its position and the values that no later one reads."""
        each = enumerate(self.nodes[1:], 1)
        return [
            (k, node, {source for source in node.inputs if self.last_reader[source] == k}) for k, node in each
        ]

    @cached_property
    def last_reader(self) -> dict[int, int]:
        """For each node's position, that of the last node that reads it."""
        return {source: position for position, node in enumerate(self.nodes) for source in node.inputs}

    def lacking(self, has_rule: Callable[[ops.Op], bool]) -> list[str]:
        """A description of every node for which a method has no rule."""
        found: list[str] = []
        for node in self.nodes[1:]:
            if isinstance(node.op, ops.Foreign):
                found += node.op.unsupported
            elif not has_rule(node.op):
                found.append(f"{getattr(node.op, 'kind', type(node.op).__name__)} (node {node.name!r})")
        return list(dict.fromkeys(found))

    def require(self, has_rule: Callable[[ops.Op], bool], method: str) -> None:
        """Refuse, listing them all, if there are nodes for which `method` has no rule."""
        if found := self.lacking(has_rule):
            raise UnsupportedError(
                f"Method {method!r} has no rule for {', '.join(found)}.",
                "Use method 'auto' or 'sobol', which only evaluate the model.",
            )

    def snapshot(self) -> "Network":
        """The network with copies of its present weights, which later training leaves alone.

        While the weights stay the same so does the snapshot, with all that it remembers. A model that runs in
        its own runtime has no weights here, and stays as it is.
        """
        if self.origin:
            return self.origin.present().snapshot()
        if not self.live:
            return self
        values = {key: ops.value_of(weight) for key, weight in self._live_weights.items()}
        copies, last = self._memo.get("snapshot", ({}, None))
        if last is None or not all(np.array_equal(values[key], copy) for key, copy in copies.items()):
            copies = {key: value.copy() for key, value in values.items()}
            nodes = tuple(
                replace(node, op=ops.with_weights(node.op, lambda w: copies.get(id(w), w)))
                for node in self.nodes
            )
            last = replace(self, nodes=nodes, live=False)
            self._memo["snapshot"] = copies, last
        return last

    @cached_property
    def _live_weights(self) -> dict[int, ops.Weight]:
        """Each of them once, though a recurrent layer has the same at every step."""
        return {id(w): w for node in self.nodes for w in ops.weights(node.op).values() if callable(w)}

    def memo(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """`compute()`, remembered under `key` unless the weights are live."""
        if self.live:
            return compute()
        if key not in self._memo:
            self._memo[key] = compute()
        return self._memo[key]

    def __getstate__(self) -> dict[str, Any]:
        # A module's class may not exist where the pickle is opened.
        net = self.origin.present() if self.origin and self.live else self
        return {**{part.name: getattr(net, part.name) for part in fields(net)}, "_memo": {}}

    def __repr__(self) -> str:
        return f"Network({self.input_shape} -> {self.outputs.size} outputs, {len(self.nodes) - 1} ops)"


def derived(
    net: Network,
    expressions: Sequence[tuple[str, str]],
    is_event: bool = False,
    own_inputs: int | None = None,
) -> Network:
    """`Network.derive` of the network as it is. The other arguments are those of `expressions.with_outputs`."""
    scope = Scope(net.feature_names or (), net.outputs.names or net.outputs.classes or (), own_inputs)
    nodes = with_outputs(net.nodes, scope, expressions, is_event)
    names = tuple(name for name, _ in expressions)[-nodes[-1].size :]
    return replace(net, nodes=nodes, outputs=Outputs(len(names), names))
