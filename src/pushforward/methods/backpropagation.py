"""Gradients with respect to a law's variates, for the samplers that steer by them."""

import numpy as np
import torch
from torch import Tensor

from pushforward.arrays import Floats
from pushforward.errors import UnsupportedError
from pushforward.graph import ops
from pushforward.graph.evaluate import apply, apply_quickly, pooling_windows
from pushforward.graph.network import Network, Node
from pushforward.laws.base import Law
from pushforward.laws.parts import Part


def only_part(law: Law) -> Part | None:
    """The law's only part, if that has a coordinate for each variate."""
    if 0 < len(law.rotatable()) < law.variates:
        return None  # Some variate makes a choice, and finding all the parts of a mixture is slow.
    try:
        part, *others = law.parts()
    except UnsupportedError:
        return None
    return part if part.embedding.rank == law.variates and not others else None


def differentiable_part(net: Network, law: Law) -> Part | None:
    """The law's `only_part`, if gradients can reach it."""
    opaque = any(isinstance(node.op, ops.Foreign | ops.OneHot) for node in net.nodes)
    return None if opaque else only_part(law)


def input_gradients(net: Network, x: Floats, weights: Floats) -> Floats:
    """The gradients [k, n, size] of the outputs combined by `weights` [k, outputs], at inputs x [n, size].

    They are in single precision, which is ample for a direction. The model's own gradients are untouched.
    """
    found = np.empty((len(weights), *x.shape))
    with torch.inference_mode(False), torch.enable_grad():
        for start in range(0, len(x), net.chunk_rows):
            rows = slice(start, start + net.chunk_rows)
            chunk = torch.tensor(x[rows], dtype=torch.float32, requires_grad=True)
            sums = torch.tensor(weights, dtype=torch.float32) @ net.forward(chunk).sum(dim=0)
            for k, total in enumerate(sums):
                found[k, rows] = torch.autograd.grad(total, chunk, retain_graph=True)[0].numpy()
    return np.nan_to_num(found, copy=False, posinf=0.0, neginf=0.0)


def mean_gradients(net: Network, x: Floats, weights: Floats) -> Floats:
    """About the mean [k, size] of `input_gradients`, for n + k passes through the layers instead of n * k.

    Each op's derivative is averaged over the inputs on its own, as if the ops were independent. What that
    leaves out is about as large as the noise of a mean over some tens of inputs.
    """
    with torch.inference_mode(False), torch.enable_grad():
        tangents = torch.zeros(len(weights), *net.input_shape, dtype=torch.float32, requires_grad=True)
        points = torch.tensor(x, dtype=torch.float32).reshape(-1, *net.input_shape)
        y = net.walk((points, tangents), _linearised)[1].reshape(weights.shape)
        (found,) = torch.autograd.grad((y * torch.tensor(weights)).sum(), tangents)
    return np.nan_to_num(found.reshape(len(weights), -1).double().numpy(), posinf=0.0, neginf=0.0)


def _linearised(node: Node, *inputs: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    """The op at its points [n, ...], and a function of its tangents [k, ...] that has its mean derivative."""
    points, tangents = zip(*inputs, strict=True)
    if isinstance(node.op, ops.Affine):
        return apply_quickly(node.op, False, *points).detach(), apply_quickly(node.op, False, *tangents)
    if isinstance(node.op, ops.Rectifier | ops.Smooth):
        y = apply(node.op, x := points[0].detach().requires_grad_())
        return y.detach(), tangents[0] * torch.autograd.grad(y.sum(), x)[0].mean(dim=0)
    if isinstance(node.op, ops.MaxPool):
        y = apply(node.op, points[0])
        wins = (pooling_windows(node.op, points[0], -torch.inf) == y[..., None]).sum(dim=0)
        shares = wins / wins.sum(dim=-1, keepdim=True)
        return y, (pooling_windows(node.op, tangents[0], 0.0) * shares).sum(dim=-1)
    moved = ((x[:, None] + (step - step.detach())).flatten(0, 1) for x, step in inputs)
    y = apply(node.op, *moved).unflatten(0, (len(points[0]), -1))
    return y[:, 0].detach(), y.mean(dim=0)
