"""The exact variance of an activation of a Gaussian."""

import math

import numpy as np
import torch
from torch import Tensor

from pushforward.graph import ops
from pushforward.graph.evaluate import apply
from pushforward.methods.moments.coefficients import Activation, normal_pdf

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(10)
_SCORES = (-9, -6, -3, 0, 3, 6, 9)
_SMOOTH_BENDS = (-24, -10, -4, -1.5, 0, 1.5, 4, 10, 24)


def variance_ratio(op: Activation, mean: Tensor, std: Tensor) -> Tensor:
    """Var f(x) / Var x for x ~ N(mean, std^2), elementwise, by quadrature in float64.

    Where the spread is too small to resolve against f(mean) the result is 0: f is linear there.
    """
    if isinstance(op, ops.Smooth) and op.kind == "exp":
        variance = std * std
        return (2 * mean + variance).exp() * torch.where(variance > 1e-12, variance.expm1() / variance, 1)
    centre, scale = mean.double(), std.double()
    z, weights = _rule(op, centre.detach(), scale.detach())
    values = apply(op, centre + scale * z)
    deviations = (values - (weights * values).sum(0)) / scale
    resolved = scale > 1e-7 * values.abs().amax(0)
    return (weights * (deviations * resolved) ** 2).sum(0).to(mean)


def _rule(op: Activation, mean: Tensor, std: Tensor) -> tuple[Tensor, Tensor]:
    """Standard scores and weights [points, ...] of Gauss-Legendre panels that end where f bends."""
    if isinstance(op, ops.Rectifier):
        bends = [bound for bound in (op.low, op.high) if math.isfinite(bound)]
    else:
        bends = [bend / (op.parameter if op.kind == "softplus" else 1) for bend in _SMOOTH_BENDS]
    scores = [torch.full_like(mean, score) for score in _SCORES] + [(bend - mean) / std for bend in bends]
    edges = torch.stack(scores).clamp(_SCORES[0], _SCORES[-1]).sort(0).values
    half = edges.diff(dim=0) / 2
    nodes, weights = (mean.new_tensor(a).reshape(-1, *[1] * edges.ndim) for a in (_NODES, _WEIGHTS))
    z = edges[:-1] + half * (1 + nodes)
    weights = (half * weights * normal_pdf(z)).flatten(0, 1)
    return z.flatten(0, 1), weights / weights.sum(0)
