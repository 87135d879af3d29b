"""Tensors that do not depend on the input: fixed ones, and live ones that follow a module's parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import torch
from torch import Tensor

from pushforward.arrays import Shape


@dataclass(frozen=True, eq=False)
class Live:
    """A weight that is computed anew at each use, so that training is seen and gradients flow."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __call__(self) -> Tensor:
        return self.function(*present(self.arguments))

    @cached_property
    def shape(self) -> Shape:
        return tuple(self().shape)


Constant: TypeAlias = Tensor | Live


def follow(tensor: Tensor) -> Live:
    """A reference to a module's own tensor."""
    return Live(_itself, (tensor,))


def derive(function: Callable[..., Any], *arguments: Any) -> Constant:
    """`function(*arguments)`: live if any argument is, else computed now."""
    return Live(function, arguments) if found_in(arguments, Live) else function(*arguments)


def constant(value: Any) -> Constant:
    """A number or array as a constant; fixed ones are float64 on the CPU."""
    if isinstance(value, Live):
        return value
    if isinstance(value, Tensor):
        return value.to("cpu", torch.float64)
    return torch.tensor(value, dtype=torch.float64)


def present(nested: Any) -> Any:
    """Nested arguments with each live weight replaced by its value."""
    if isinstance(nested, list | tuple):
        return [present(item) for item in nested]
    if isinstance(nested, dict):
        return {key: present(item) for key, item in nested.items()}
    return nested() if isinstance(nested, Live) else nested


def with_detached(nested: Any, tensors: Sequence[Tensor]) -> Any:
    """Nested arguments whose live weights pass no gradient to these tensors."""
    if isinstance(nested, list | tuple):
        return [with_detached(item, tensors) for item in nested]
    if isinstance(nested, dict):
        return {key: with_detached(item, tensors) for key, item in nested.items()}
    if isinstance(nested, Live):
        return Live(nested.function, with_detached(nested.arguments, tensors))
    return Live(torch.detach, (nested,)) if any(nested is tensor for tensor in tensors) else nested


def found_in(nested: Any, kind: type) -> list[Any]:
    """The instances of `kind` among nested arguments."""
    if isinstance(nested, dict):
        nested = list(nested.values())
    if isinstance(nested, list | tuple):
        return [found for item in nested for found in found_in(item, kind)]
    return [nested] if isinstance(nested, kind) else []


def as_number(value: Any) -> float | None:
    """The value of a number or of a fixed tensor with one entry, else None."""
    if isinstance(value, int | float) or (isinstance(value, Tensor) and value.numel() == 1):
        return float(value)
    return None


def _itself(tensor: Tensor) -> Tensor:
    return tensor
