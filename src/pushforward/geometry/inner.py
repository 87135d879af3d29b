"""Kernels that only other kernels call. Without a wrapper for Python they compile sooner."""

from typing import Any, cast

from numba.extending import register_jitable

from pushforward.jit import _LEAN_OPTIONS, Function

_OPTIONS: dict[str, Any] = {**_LEAN_OPTIONS, "no_cfunc_wrapper": True}


def inner_kernel(function: Function) -> Function:
    """Compile a lean kernel for other kernels. Called from Python, it is interpreted."""
    return cast(Function, register_jitable(**_OPTIONS)(function))


def inlined_kernel(function: Function) -> Function:
    """An inner kernel that becomes part of each caller, so that its vectors stay in registers."""
    return cast(Function, register_jitable(**_OPTIONS, forceinline=True)(function))
