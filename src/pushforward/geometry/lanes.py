"""Vectors of eight doubles for Numba kernels, with the four operators. A number stands for eight of itself.

Numba's own vectoriser only pays on long loops, and an edge has 8 to 24 Gauss nodes. LLVM maps these vectors to
whatever registers the processor has. Nothing checks bounds, and arrays must be contiguous.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 8

Lanes: TypeAlias = Any

_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)


class _Doubles(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Doubles")


@register_model(_Doubles)
class _DoublesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_DOUBLES = _Doubles()
# Callers do not pass the first parameter, which a type checker cannot know.
_intrinsic: Callable[[Any], Callable[..., Any]] = intrinsic


def _shuffled(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), WIDTH)(lanes))


def _lowering(build: Callable[..., Any]) -> Callable[..., Any]:
    """Generates code by `build(builder, *vectors)`, from arguments that are vectors or numbers."""

    def widened(context: Any, builder: Any, value: Any, kind: types.Type) -> Any:
        if kind == _DOUBLES:
            return value
        number = context.cast(builder, value, kind, types.float64)
        return _shuffled(
            builder, builder.insert_element(_VECTOR(None), number, ir.IntType(32)(0)), [0] * WIDTH
        )

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return build(builder, *map(partial(widened, context, builder), values, signature.args))

    return generate


def _define(operation: Callable[..., Any], instruction: Callable[..., Any]) -> None:
    type_callable(operation)(lambda _: lambda a, b: _DOUBLES if _DOUBLES in (a, b) else None)
    # Fused, but not reordered: that would undo the grouping that keeps a polynomial's chains short.
    generate = _lowering(partial(instruction, flags=("contract",)))
    for kinds in ((_Doubles, _Doubles), (_Doubles, types.Number), (types.Number, _Doubles)):
        lower_builtin(operation, *kinds)(generate)


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)


@_intrinsic
def zeros(_: Any) -> Any:
    return _DOUBLES(), _lowering(lambda _: _VECTOR([0.0] * WIDTH))


@_intrinsic
def sqrt(_: Any, x: Any) -> Any:
    def build(builder: Any, x: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        return builder.call(
            cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{WIDTH}f64"), [x]
        )

    return _DOUBLES(x), _lowering(build)


@_intrinsic
def where_below(_: Any, x: Any, limit: Any, below: Any, otherwise: Any) -> Any:
    def build(builder: Any, x: Any, limit: Any, below: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", x, limit), below, otherwise)

    return _DOUBLES(x, limit, below, otherwise), _lowering(build)


@_intrinsic
def total(_: Any, x: Any) -> Any:
    def build(builder: Any, x: Any) -> Any:
        for stride in (4, 2, 1):
            x = builder.fadd(
                x, _shuffled(builder, x, [lane ^ stride for lane in range(WIDTH)]), flags=("contract",)
            )
        return builder.extract_element(x, ir.IntType(32)(0))

    return types.float64(x), _lowering(build)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    table = context.make_array(signature.args[0])(context, builder, values[0])
    row, column = (context.cast(builder, values[k], signature.args[k], types.intp) for k in (1, 2))
    first = cgutils.get_item_pointer(context, builder, signature.args[0], table, [row, column])
    return builder.bitcast(first, _VECTOR.as_pointer())


@_intrinsic
def load(_: Any, table: Any, row: Any, column: Any) -> Any:
    """`table[row, column : column + WIDTH]`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=8)

    return _DOUBLES(table, row, column), generate


@_intrinsic
def store(_: Any, table: Any, row: Any, column: Any, x: Any) -> Any:
    """`table[row, column : column + WIDTH] = x`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[3], _address(context, builder, signature, values), align=8)

    return types.void(table, row, column, x), generate
