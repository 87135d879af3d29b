"""Priors on the weights, and the KL term of the evidence lower bound."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pushforward.errors import ArgumentError
from pushforward.methods.moments.checks import check_positive
from pushforward.nn.linear import BayesianLinear


class Prior(ABC):
    """Zero-mean Gaussian weights, with one variance for each weight matrix and each bias vector."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            check_positive(value, name)

    @abstractmethod
    def variance(self, second_moment: Tensor, count: int, fan_in: int) -> Tensor:
        """The prior variance of `count` weights whose posterior second moments sum to `second_moment`."""


@dataclass(frozen=True)
class FixedPrior(Prior):
    """Every weight and bias of a layer is N(0, gain / in_features)."""

    gain: float = 1.0

    def variance(self, second_moment: Tensor, count: int, fan_in: int) -> Tensor:
        return torch.full_like(second_moment, self.gain / fan_in)


@dataclass(frozen=True)
class EmpiricalBayesPrior(Prior):
    """Each variance is the most probable one under an inverse-gamma(alpha, beta) hyperprior.

    Wu et al., "Deterministic Variational Inference for Robust Bayesian Neural Networks", ICLR 2019.
    """

    alpha: float = 1.0
    beta: float = 10.0

    def variance(self, second_moment: Tensor, count: int, fan_in: int) -> Tensor:
        return (second_moment + 2 * self.beta) / (count + 2 * self.alpha + 2)


def kl_divergence(module: nn.Module, prior: Prior) -> Tensor:
    """KL(posterior || prior) in nats, summed over every `BayesianLinear` in `module`: [*batch_shape]."""
    if not isinstance(prior, Prior):
        raise ArgumentError(f"prior must be a FixedPrior() or an EmpiricalBayesPrior(); got {prior!r}.")
    terms = [
        _gaussian_kl(mean, log_var, prior, layer.in_features)
        for layer in module.modules()
        if isinstance(layer, BayesianLinear)
        for mean, log_var in [
            (layer.weight_mean, layer.weight_log_var),
            (layer.bias_mean, layer.bias_log_var),
        ]
    ]
    if not terms:
        raise ArgumentError(f"This {type(module).__name__} holds no BayesianLinear, so it has no KL term.")
    return torch.stack(terms).sum(0)


def _gaussian_kl(mean: Tensor, log_var: Tensor, prior: Prior, fan_in: int) -> Tensor:
    count = mean.shape[-2] * mean.shape[-1]
    second_moment = (mean.square() + log_var.exp()).sum((-2, -1))
    # A fitted variance minimises the KL term plus its hyperprior's, so that sum has no gradient through it.
    variance = prior.variance(second_moment.detach(), count, fan_in)
    return 0.5 * (second_moment / variance + count * (variance.log() - 1) - log_var.sum((-2, -1)))
