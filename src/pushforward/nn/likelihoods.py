"""How a network's uncertain outputs explain the targets.

Each likelihood gives, for each row, the expected log-likelihood that training maximises and the log-density
of the prediction, which validation and tests score. Targets are [..., rows, targets], or class indices
[..., rows].
"""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from pushforward.arrays import Shape
from pushforward.errors import ArgumentError
from pushforward.methods.moments.softmax import expected_log_softmax, expected_softmax
from pushforward.nn.moments import Moments

_LOG_2PI = math.log(2 * math.pi)
_LARGEST_EXPONENT = 20.0


class Likelihood(nn.Module, ABC):
    @abstractmethod
    def expected_log_likelihood(self, outputs: Moments, y: Tensor) -> Tensor:
        """E[log p(y | outputs)] [..., rows]."""

    @abstractmethod
    def log_density(self, outputs: Moments, y: Tensor) -> Tensor:
        """The log of the predictive density or probability of y [..., rows]."""


class GaussianLikelihood(Likelihood):
    """Independent Gaussian noise on each target. The first outputs are the targets' means."""

    @abstractmethod
    def noise_variance(self, outputs: Moments) -> Tensor:
        """The expected variance of the noise [..., rows, targets]."""

    def log_density(self, outputs: Moments, y: Tensor) -> Tensor:
        """Under the Gaussian with the predictive mean and variance, the outputs' own variance included."""
        noise = self.noise_variance(outputs)
        _check_targets(y, noise)
        targets = noise.shape[-1]
        variance = outputs.variance()[..., :targets] + noise
        squared_error = (outputs.mean[..., :targets] - y).square()
        return -0.5 * (_LOG_2PI + variance.log() + squared_error / variance).sum(-1)


class HeteroscedasticGaussian(GaussianLikelihood):
    """The outputs are k means, then the k log-variances of the noise.

    The expected log-likelihood is exact for Gaussian outputs while the expected precision is below exp(20).
    Past that the exponential goes on along its tangent, so that a far outlier cannot overflow the loss.
    """

    def expected_log_likelihood(self, outputs: Moments, y: Tensor) -> Tensor:
        mean, log_noise = _halves(outputs.mean)
        mean_var, log_noise_var = _halves(outputs.variance())
        _check_targets(y, mean)
        residual = mean - y
        if outputs.cov is not None:
            residual = residual - outputs.cov.diagonal(y.shape[-1], -2, -1)
        exponent = 0.5 * log_noise_var - log_noise
        precision = exponent.clamp(max=_LARGEST_EXPONENT).exp() * (1 + (exponent - _LARGEST_EXPONENT).relu())
        return -0.5 * (_LOG_2PI + log_noise + precision * (mean_var + residual.square())).sum(-1)

    def noise_variance(self, outputs: Moments) -> Tensor:
        return (_halves(outputs.mean)[1] + 0.5 * _halves(outputs.variance())[1]).exp()


class HomoscedasticGaussian(GaussianLikelihood):
    """The outputs are the means, and each target has one learnt noise variance. Exact for any outputs."""

    def __init__(self, targets: int = 1, *, batch_shape: Shape = ()) -> None:
        super().__init__()
        self.raw_noise = nn.Parameter(torch.zeros(*batch_shape, 1, targets))

    @property
    def log_noise(self) -> Tensor:
        """The log-variance. Adam moves a parameter by about its rate a step, and this one has far to go."""
        return 10 * self.raw_noise

    def expected_log_likelihood(self, outputs: Moments, y: Tensor) -> Tensor:
        _check_targets(y, outputs.mean)
        squared_error = outputs.variance() + (outputs.mean - y).square()
        return -0.5 * (_LOG_2PI + self.log_noise + squared_error / self.log_noise.exp()).sum(-1)

    def noise_variance(self, outputs: Moments) -> Tensor:
        return self.log_noise.exp().expand_as(outputs.mean)


class Categorical(Likelihood):
    """The outputs are logits. Only differences between logits, and their variances, count."""

    def expected_log_likelihood(self, outputs: Moments, y: Tensor) -> Tensor:
        """To second order in the logits' spread."""
        return _of_class(expected_log_softmax(outputs.mean, outputs.covariance()), y)

    def log_density(self, outputs: Moments, y: Tensor) -> Tensor:
        return _of_class(self.probabilities(outputs), y).log()

    def probabilities(self, outputs: Moments) -> Tensor:
        """Approximately the mean softmax [..., rows, classes], and exactly so for two classes. They sum to 1."""
        return expected_softmax(outputs.mean, outputs.covariance())


def _of_class(values: Tensor, y: Tensor) -> Tensor:
    if y.shape != values.shape[:-1] or y.dtype != torch.int64:
        raise ArgumentError(
            f"y must be int64 class indices {tuple(values.shape[:-1])}; got {y.dtype} {tuple(y.shape)}."
        )
    return values.gather(-1, y.unsqueeze(-1)).squeeze(-1)


def _halves(values: Tensor) -> tuple[Tensor, Tensor]:
    targets, odd = divmod(values.shape[-1], 2)
    if odd:
        raise ArgumentError(
            f"Each target needs two outputs, a mean and a log-variance; got {values.shape[-1]} outputs."
        )
    return values[..., :targets], values[..., targets:]


def _check_targets(y: Tensor, mean: Tensor) -> None:
    # Targets [rows] would broadcast against [rows, 1] into a wrong loss.
    if y.shape[-2:] != mean.shape[-2:]:
        raise ArgumentError(f"y must have shape {tuple(mean.shape)}; got {tuple(y.shape)}.")
