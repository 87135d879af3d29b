"""The walk through an exported program: ops on the input are traced, and those on parameters stay live."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from pushforward.arrays import Shape
from pushforward.frontends.pytorch.opaque import AtenOp, call
from pushforward.frontends.pytorch.rules import (
    ALIASES,
    LIKES,
    MOVES,
    ON_BOOLEANS,
    RANDOM,
    RESHAPES,
    RULES,
    SCATTERS,
    rearrange,
)
from pushforward.frontends.pytorch.sequences import CELLS
from pushforward.frontends.tracing.constants import Live, follow, found_in, present
from pushforward.frontends.tracing.indexing import flatten_and_join
from pushforward.frontends.tracing.layers import additive
from pushforward.frontends.tracing.tracer import NoRuleError, Traced, Tracer


def trace(program: ExportedProgram, own_tensors: Mapping[str, Tensor], shape: Shape) -> Traced | None:
    """The outputs of a functional program for one row, flattened and joined; None if none depends on it."""
    tracer = Tracer(shape)
    specs = {spec.arg.name: spec for spec in program.graph_signature.input_specs}
    values: dict[fx.Node, Any] = {}
    *nodes, last = program.graph.nodes
    for node in nodes:
        if node.op == "placeholder":
            spec = specs[node.name]
            is_row = spec.kind == InputKind.USER_INPUT
            values[node] = (
                tracer.input.reshape((1, *shape))
                if is_row
                else _weight(tracer, program, own_tensors, spec.target)
            )
        elif node.users and node.op == "call_function":
            values[node] = _visit(tracer, node, *fx.node.map_arg((node.args, node.kwargs), values.get))
        node.meta["traced"] = isinstance(values.get(node), Traced)
    kinds = (spec.kind for spec in program.graph_signature.output_specs)
    answers = [y for y, kind in zip(last.args[0], kinds, strict=True) if kind == OutputKind.USER_OUTPUT]
    outputs = [values[y] for y in answers if isinstance(y, fx.Node) and y.meta["val"].is_floating_point()]
    return flatten_and_join(_as_arrays(outputs)) if found_in(outputs, Traced) else None


def _weight(tracer: Tracer, program: ExportedProgram, own_tensors: Mapping[str, Tensor], target: Any) -> Any:
    if target in own_tensors:
        return follow(own_tensors[target])
    value = program.constants.get(target)
    if isinstance(value, Tensor):
        if value.requires_grad:
            return follow(value)
        tracer.note_copies(follow(value))
    return value


def _visit(tracer: Tracer, node: fx.Node, arguments: Sequence[Any], options: Mapping[str, Any]) -> Any:
    if node.target is operator.getitem:
        return (
            _now_or_live(operator.getitem, *arguments)
            if callable(arguments[0])
            else arguments[0][arguments[1]]
        )
    full_name, options = str(node.target), dict(options)
    is_aten = full_name.startswith("aten.")
    name = full_name.split(".")[1] if is_aten else getattr(node.target, "__name__", full_name)
    tracer.kind, tracer.name = name, node.name
    if is_aten and name in RANDOM:
        return tracer.random(_static_shape(tracer, node.meta["val"]))
    sources = found_in(given := [arguments, options], Traced)
    if is_aten and name in LIKES and isinstance(arguments[0], Traced) and isinstance(node.args[0], fx.Node):
        arguments, sources = [_zeros_like(node.args[0].meta["val"]), *arguments[1:]], sources[1:]
    if is_aten and not sources:
        return _now_or_live(call, full_name, arguments, options)
    if name == "scaled_dot_product_attention" and arguments[3:] and _is_boolean(node.args[3]):
        tracer.note_copies(arguments[3])
        arguments = [*arguments[:3], additive(_as_array(arguments[3])), *arguments[4:]]
    example, results, detail = node.meta.get("val"), [], ""
    try:
        if is_aten:
            results = found_in(
                _apply(ALIASES.get(name, name), full_name, arguments, options, example), Traced
            )
            detail = "with indices"
    except NoRuleError as reason:
        detail = str(reason)
    except (TypeError, AttributeError, RuntimeError, ValueError):
        # ATen has many overloads of each op, and a rule knows only the usual ones.
        detail = "in this form"
    examples = example if isinstance(example, list | tuple) else [example]
    for k, other in list(enumerate(examples))[len(results) :]:
        description, shape = tracer.describe(detail), _static_shape(tracer, other)
        is_real = is_aten and isinstance(other, Tensor) and not other.is_complex()
        # A recurrent layer holds the first state of one row, and the whole module takes a batch much sooner.
        if is_real and _is_read(node, k) and name not in CELLS and (run := AtenOp.of(node, given, k)):
            tracer.note_copies(given)
            results.append(tracer.opaque(description, shape, found_in(given, Traced), run))
        else:
            results.append(tracer.missing(description, shape, sources or [tracer.input]))
    return results if isinstance(example, list | tuple) else results[0]


def _is_read(node: fx.Node, result: int) -> bool:
    """A batch norm has results that nobody reads. Copying its weights for them would mean a new reading each step."""
    return any(
        user.target is not operator.getitem or (user.args[1] == result and user.users) for user in node.users
    )


def _apply(name: str, full_name: str, arguments: Sequence[Any], options: dict[str, Any], example: Any) -> Any:
    if name in RESHAPES:
        return arguments[0].reshape(example.shape)
    if name in MOVES or name in SCATTERS:
        count = 2 if name in SCATTERS else 1
        if found_in([arguments[count:], options], Traced):
            raise NoRuleError("at uncertain positions")
        found_in(arguments[:count], Traced)[0].tracer.note_copies(arguments[count:])
        settings = fx.node.map_aggregate(present(arguments[count:]), _on_cpu)
        return rearrange(
            lambda *xs: found_in(call(full_name, [*xs, *settings], options), Tensor),
            *_as_arrays(arguments[:count]),
        )
    if name == "type_as":
        name, arguments, options = "_to_copy", arguments[:1], {"dtype": example.dtype}
    if name in ON_BOOLEANS and example.dtype == torch.bool:
        name = ON_BOOLEANS[name]
    if name not in RULES:
        raise NoRuleError
    return RULES[name](*_as_arrays(arguments), **_as_arrays(options))


def _now_or_live(function: Callable[..., Any], *arguments: Any) -> Any:
    return Live(function, arguments) if found_in(arguments, Live) else function(*arguments)


def _as_arrays(nested: Any) -> Any:
    """Nested arguments with their fixed tensors as the float64 arrays that rules take."""
    return fx.node.map_aggregate(nested, _as_array)


def _as_array(value: Any) -> Any:
    return value.double().numpy(force=True) if isinstance(value, Tensor) else value


def _is_boolean(argument: Any) -> bool:
    return isinstance(argument, fx.Node) and argument.meta["val"].dtype == torch.bool


def _zeros_like(example: Tensor) -> Tensor:
    return torch.zeros(example.shape, dtype=example.dtype, device=example.device)


def _on_cpu(value: Any) -> Any:
    return value.cpu() if isinstance(value, Tensor) else value


def _static_shape(tracer: Tracer, example: Any) -> Shape:
    shape = tuple(getattr(example, "shape", ()))
    if not all(isinstance(length, int) for length in shape):
        raise NoRuleError(tracer.describe("with a shape that depends on the input's values"))
    return shape
