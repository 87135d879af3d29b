"""Gaussian expectations of softmax and log-softmax, in closed form."""

import torch
from torch import Tensor

from pushforward.graph import ops
from pushforward.methods.moments.activations import activation_mean

SIGMOID = ops.Smooth("sigmoid")
# Smaller probabilities are below the accuracy of the sigmoid's Gaussian mean.
LEAST_PROBABILITY = 1e-15


def expected_softmax(mean: Tensor, cov: Tensor) -> Tensor:
    """Approximately E softmax(x) [..., classes] for x ~ N(mean, cov [..., classes, classes]); sums to 1.

    It is exact for two classes and at zero variance.
    """
    return from_contests(activation_mean(SIGMOID, *leads(mean, cov)).clamp(min=LEAST_PROBABILITY))


def expected_log_softmax(mean: Tensor, cov: Tensor) -> Tensor:
    """E log softmax(x) [..., classes] to second order in the spread, as deterministic VI uses it."""
    p = mean.softmax(-1)
    curvature = (p * (cov.diagonal(dim1=-2, dim2=-1) - torch.einsum("...ij,...j->...i", cov, p))).sum(-1)
    return mean.log_softmax(-1) - 0.5 * curvature[..., None]


def leads(mean: Tensor, cov: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance of x_k - x_j, at [..., k, j]."""
    variance = cov.diagonal(dim1=-2, dim2=-1)
    return mean[..., :, None] - mean[..., None, :], variance[..., :, None] + variance[
        ..., None, :
    ] - cov - cov.mT


def from_contests(wins: Tensor) -> Tensor:
    """Class probabilities, from the probability `wins[..., k, j]` of class k when only j competes.

    softmax_k is 1 / sum_j exp(x_j - x_k), and each of these odds becomes that of the contest.
    """
    unnormalised = (wins.mT / wins).sum(-1).reciprocal()
    return unnormalised / unnormalised.sum(-1, keepdim=True)
