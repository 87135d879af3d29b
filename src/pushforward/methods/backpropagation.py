"""Gradients with respect to a law's variates, for the samplers that steer by them."""

import numpy as np
import torch

from pushforward.arrays import Floats
from pushforward.errors import UnsupportedError
from pushforward.graph import ops
from pushforward.graph.network import Network
from pushforward.laws.base import Law
from pushforward.laws.parts import Part


def differentiable_part(net: Network, law: Law) -> Part | None:
    """The law's only part, if it has a coordinate for each variate and gradients can reach it."""
    if any(isinstance(node.op, ops.Foreign | ops.OneHot) for node in net.nodes):
        return None
    try:
        part, *others = law.parts()
    except UnsupportedError:
        return None
    return part if part.embedding.rank == law.variates and not others else None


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
