"""Gaussian expectations of softmax and log-softmax, in closed form."""

import torch
from torch import Tensor

from pushforward.graph import ops
from pushforward.methods.moments.activations import activation_mean


def expected_softmax(mean: Tensor, cov: Tensor) -> Tensor:
    """Approximately E softmax(x) [..., classes] for x ~ N(mean, cov [..., classes, classes]); sums to 1.

    softmax_k is 1 / sum_j exp(x_j - x_k). Each of these odds becomes the ratio of the two classes' exact
    probabilities when they are alone, so the result is exact for two classes and at zero variance.
    """
    variance = cov.diagonal(dim1=-2, dim2=-1)
    lead = mean[..., :, None] - mean[..., None, :]
    spread = variance[..., :, None] + variance[..., None, :] - cov - cov.mT
    wins = activation_mean(ops.Smooth("sigmoid"), lead, spread).clamp(min=1e-15)
    unnormalised = (wins.mT / wins).sum(-1).reciprocal()
    return unnormalised / unnormalised.sum(-1, keepdim=True)


def expected_log_softmax(mean: Tensor, cov: Tensor) -> Tensor:
    """E log softmax(x) [..., classes] to second order in the spread, as deterministic VI uses it."""
    p = mean.softmax(-1)
    curvature = (p * (cov.diagonal(dim1=-2, dim2=-1) - torch.einsum("...ij,...j->...i", cov, p))).sum(-1)
    return mean.log_softmax(-1) - 0.5 * curvature[..., None]
