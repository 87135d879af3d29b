"""Gaussian expectations of softmax and log-softmax, in closed form."""

import torch
from torch import Tensor

from pushforward.graph import ops
from pushforward.methods.moments.activations import activation_mean

SIGMOID = ops.Smooth("sigmoid")
# Smaller probabilities are below the accuracy of the sigmoid's Gaussian mean.
LEAST_PROBABILITY = 1e-15
_CERTAIN_LEAD = 1000.0


def expected_softmax(mean: Tensor, cov: Tensor) -> Tensor:
    """Approximately E softmax(x) [..., classes] for x ~ N(mean, cov [..., classes, classes]); sums to 1.

    Each probability is the sigmoid of a class's lead over the log-sum-exp of its rivals, and that lead is
    taken as Gaussian. This is exact for two classes, right to second order in the spread, and stays sensible
    for any spread.
    """
    lead, spread, _ = leads_over_rivals(mean, cov)
    p = activation_mean(SIGMOID, lead, spread).clamp(min=LEAST_PROBABILITY)
    return p / p.sum(-1, keepdim=True)


def expected_log_softmax(mean: Tensor, cov: Tensor) -> Tensor:
    """E log softmax(x) [..., classes] to second order in the spread, as deterministic VI uses it."""
    p = mean.softmax(-1)
    curvature = (p * (cov.diagonal(dim1=-2, dim2=-1) - torch.einsum("...ij,...j->...i", cov, p))).sum(-1)
    return mean.log_softmax(-1) - 0.5 * curvature[..., None]


def leads_over_rivals(mean: Tensor, cov: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The mean and variance of x_k - logsumexp(the others), and the weights [..., k, j] of those others."""
    if mean.shape[-1] == 1:
        return 0 * mean + _CERTAIN_LEAD, 0 * mean, 0 * cov
    variance, identity = cov.diagonal(dim1=-2, dim2=-1), torch.diag_embed(torch.ones_like(mean))
    lead = mean[..., :, None] - mean[..., None, :]
    spread = (variance[..., :, None] + variance[..., None, :] - cov - cov.mT).clamp(min=0)
    wins = activation_mean(SIGMOID, lead, spread).clamp(min=LEAST_PROBABILITY)
    # Rough probabilities, from the odds in each pair's own contest, weigh the rivals of each class.
    rough = (wins.mT / wins).sum(-1).reciprocal()[..., None, :]
    scaled = rough / (rough * (1 - identity)).sum(-1, keepdim=True)
    rivals = scaled * (1 - identity)
    excess = (rivals @ _pair_excess(lead, spread, wins) * rivals).sum(-1) / 2
    contrast = identity - rivals
    return (rivals * (lead + scaled.log())).sum(-1) - excess, (contrast @ cov * contrast).sum(-1), rivals


def _pair_excess(lead: Tensor, spread: Tensor, wins: Tensor) -> Tensor:
    """How far each pair's expected log-sum-exp lies above its tangent, per product of the pair's weights."""
    behind, loses = torch.where(lead > 0, -lead, lead), torch.where(lead > 0, wins.mT, wins)
    tangent = loses * (behind - loses.log()) - (1 - loses) * torch.log1p(-loses)
    excess = (activation_mean(ops.Smooth("softplus"), behind, spread) - tangent) / (loses * (1 - loses))
    # It is half the variance at most, which also bounds the round-off of a hopeless contest.
    return torch.minimum(excess.relu(), spread / 2)
