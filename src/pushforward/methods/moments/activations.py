"""What an activation does to the mean and covariance of a Gaussian.

Zhang and Ching, "A Stochastic Polynomial Expansion for Uncertainty Propagation through Networks", TMLR 2025.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from pushforward.methods.moments.coefficients import Activation, hermite_coefficients, positive_std


@dataclass(frozen=True, eq=False)
class Expansion:
    """An activation of Gaussian units [..., d], as a series in their correlations.

    Cov(f(x_i), f(x_j)) is Cov(x_i, x_j) times the sum over (p, u) in `terms` of u_i u_j Corr(x_i, x_j)^p.

    Attributes:
        mean: The means of the outputs.
        gain: Cov(f(x_i), y) / Cov(x_i, y), for any y that is jointly Gaussian with x.
        terms: Pairs (p, u), in rising order of p.
        input_variance: The variances that the expansion was made at.
        inverse_std: The reciprocals of their square roots, finite even where they are zero.
    """

    mean: Tensor
    gain: Tensor
    terms: tuple[tuple[int, Tensor], ...]
    input_variance: Tensor
    inverse_std: Tensor

    def variance(self) -> Tensor:
        """The variances of the outputs [..., d], at a cost linear in d."""
        return self.input_variance * sum(u * u for _, u in self.terms)

    def covariance(self, cov: Tensor) -> Tensor:
        """The covariance of the outputs, from that of the inputs [..., d, d]."""
        (power, u), *lower = reversed(self.terms)
        total = _outer(u)
        correlation = cov * _outer(self.inverse_std) if power else None
        for next_power, u in lower:
            if correlation is not None and next_power < power:
                total = total * correlation
            power, total = next_power, torch.addcmul(total, u[..., :, None], u[..., None, :])
        return total * cov


def activation_mean(op: Activation, mean: Tensor, variance: Tensor) -> Tensor:
    """E f(x) for x ~ N(mean, variance), elementwise."""
    return hermite_coefficients(op, mean, positive_std(variance), 0)[0]


def ptpe_expansion(op: Activation, mean: Tensor, variance: Tensor, order: int = 3) -> Expansion:
    """The published expansion of order 1, 2 or 3 at `mean` and `variance`, which have one shape.

    Orders 1 and 2 truncate the Hermite series. Order 3 takes x^3 whole, and so counts its part along x a
    second time, in the covariance and in the gain.
    """
    std = positive_std(variance)
    value, *coefficients = hermite_coefficients(op, mean, std, order)
    gain, terms = coefficients[0], list(enumerate(coefficients))
    if order == 3:
        linear_part = math.sqrt(1.5) * coefficients[2]
        gain = gain + linear_part
        terms.insert(1, (0, linear_part))
    return Expansion(value, gain, tuple(terms), variance.clamp(min=0), std.reciprocal())


def _outer(u: Tensor) -> Tensor:
    return u[..., :, None] * u[..., None, :]
