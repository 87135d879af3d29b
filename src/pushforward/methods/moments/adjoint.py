"""Rows of a Jacobian, pulled backwards from the outputs."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def pull_back(
    function: Callable[..., Tensor], points: Sequence[Tensor], rows: Tensor, differentiable: bool
) -> tuple[Tensor, ...]:
    """The gradients of `(function(*points) * rows).sum()`, whichever autograd mode the caller is in.

    If `differentiable` and gradients are enabled, they flow through the result to the points and weights.
    """
    keep_graph = differentiable and torch.is_grad_enabled()
    with torch.inference_mode(False), torch.enable_grad():
        leaves = [
            x if keep_graph and x.requires_grad else x.detach().clone().requires_grad_() for x in points
        ]
        y = function(*leaves)
        if not y.requires_grad:
            return tuple(torch.zeros_like(x) for x in points)
        total = (y * rows.reshape(y.shape).clone()).sum()
        return torch.autograd.grad(total, leaves, create_graph=keep_graph, materialize_grads=True)
