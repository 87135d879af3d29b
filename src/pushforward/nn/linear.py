"""The linear layer whose weights are independent Gaussians."""

import math

import torch
from torch import Tensor, nn

from pushforward.arrays import Shape
from pushforward.errors import ArgumentError
from pushforward.methods.moments.checks import check_count
from pushforward.nn.moments import Covariance, Moments, as_moments, checked_covariance

# Starting nearly certain lets the means find the signal before the KL term widens the posterior.
_INITIAL_VARIANCE = 1e-3


class BayesianLinear(nn.Module):
    """`x @ W + b` with independent Gaussian W [in, out] and b, whose output moments are exact.

    Args:
        in_features: The width of the input.
        out_features: The width of the output.
        covariance: Whether the output keeps its correlations. "full" costs `in * out * (in + out)` a row,
            and "diagonal" `in * out`. Exact inputs give uncorrelated outputs, at the lower cost, either way.
        batch_shape: Leading axes that hold independent layers, for inputs [*batch_shape, rows, in].
        generator: Draws the initial means; torch's global generator by default.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        covariance: Covariance = "full",
        batch_shape: Shape = (),
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        check_count(in_features, "in_features")
        check_count(out_features, "out_features")
        self.in_features, self.out_features = in_features, out_features
        self.covariance = checked_covariance(covariance)
        weights, biases = (*batch_shape, in_features, out_features), (*batch_shape, 1, out_features)
        scale, log_var = in_features**-0.5, math.log(_INITIAL_VARIANCE / in_features)
        self.weight_mean = nn.Parameter(scale * torch.randn(weights, generator=generator))
        self.weight_log_var = nn.Parameter(torch.full(weights, log_var))
        self.bias_mean = nn.Parameter(scale * torch.randn(biases, generator=generator))
        self.bias_log_var = nn.Parameter(torch.full(biases, log_var))

    def forward(self, x: Tensor | Moments) -> Moments:
        """Moments [..., rows, out] from moments or exact values [..., rows, in]."""
        x = as_moments(x)
        if x.mean.ndim < 2 or x.mean.shape[-1] != self.in_features:
            raise ArgumentError(
                f"This layer takes [..., rows, {self.in_features}]; got shape {tuple(x.mean.shape)}."
            )
        mean = x.mean @ self.weight_mean + self.bias_mean
        if x.var is None and x.cov is None:
            return Moments(mean, var=self._own_variance(x.mean.square()))
        own = self._own_variance(x.mean.square() + x.variance())
        if self.covariance == "full":
            return Moments(mean, cov=carried_covariance(x, self.weight_mean) + torch.diag_embed(own))
        return Moments(mean, var=carried_variance(x, self.weight_mean) + own)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, covariance={self.covariance!r}"

    def _own_variance(self, second_moment: Tensor) -> Tensor:
        return second_moment @ self.weight_log_var.exp() + self.bias_log_var.exp()


def carried_variance(x: Moments, weight: Tensor) -> Tensor:
    """The variances [..., rows, out] of `x @ weight`, for a fixed weight [..., in, out]."""
    if x.cov is None:
        return x.variance() @ weight.square()
    return (_times(x.cov, weight) * weight.unsqueeze(-3)).sum(-2).clamp_min(0)


def carried_covariance(x: Moments, weight: Tensor) -> Tensor:
    """The covariances [..., rows, out, out] of `x @ weight`, for a fixed weight [..., in, out]."""
    if x.cov is not None:
        return _times(_times(x.cov, weight).mT, weight)
    rows, width = x.mean.shape[-2], weight.shape[-1]
    # Both forms do the same arithmetic; take the one with the smaller intermediate.
    if rows < width:
        return _times(x.variance().unsqueeze(-2) * weight.mT.unsqueeze(-3), weight)
    pairs = weight.unsqueeze(-1) * weight.unsqueeze(-2)
    return (x.variance() @ pairs.flatten(-2)).unflatten(-1, (width, width))


def _times(matrices: Tensor, weight: Tensor) -> Tensor:
    """Each row's matrix times the weight, as one product that does not copy the weight for each row."""
    return (matrices.flatten(-3, -2) @ weight).unflatten(-2, matrices.shape[-3:-1])
