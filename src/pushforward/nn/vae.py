"""A variational autoencoder whose decoder takes the latent Gaussian whole, or one draw from it."""

from typing import Literal, TypeAlias, get_args

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, linear

from pushforward.errors import ArgumentError, TrainingError
from pushforward.graph import ops
from pushforward.methods.moments.activations import activation_mean
from pushforward.methods.moments.checks import check_count
from pushforward.nn.activation import Activation
from pushforward.nn.moments import Covariance, Moments, checked_covariance

Objective: TypeAlias = Literal["expected", "at_mean", "sampled"]

_SMALLEST_PROBABILITY = 1e-6


class VAE(nn.Module):
    """Gaussian latents and Bernoulli outputs, with one hidden tanh layer in the encoder and the decoder.

    The objective changes only `loss`. `elbo` and `reconstruction_error` score every model alike.

    Args:
        features: The number of values in a row, each in [0, 1].
        latent: The number of latent variables.
        hidden: The width of both hidden layers.
        objective: The reconstruction term. "expected" approximates the expected log-likelihood from the
            propagated moments of the logits. "at_mean" is the PTPE paper's log-likelihood at the propagated
            mean of the output, which overstates it and is no lower bound. "sampled" decodes one draw, as an
            ordinary VAE does.
        covariance: "full" keeps the correlations of the decoder's hidden units to first order, at the cost
            of `latent` more passes through its last layer. "diagonal" drops them, as the paper does.
    """

    def __init__(
        self,
        features: int,
        latent: int,
        hidden: int = 500,
        *,
        objective: Objective = "expected",
        covariance: Covariance = "full",
    ) -> None:
        super().__init__()
        for name, width in (("features", features), ("latent", latent), ("hidden", hidden)):
            check_count(width, name)
        if objective not in get_args(Objective):
            raise ArgumentError(f"objective must be one of {list(get_args(Objective))}; got {objective!r}.")
        self.objective, self.covariance = objective, checked_covariance(covariance)
        self.encoder = nn.Sequential(nn.Linear(features, hidden), nn.Tanh(), nn.Linear(hidden, 2 * latent))
        self.decoder_hidden = nn.Linear(latent, hidden)
        self.decoder_output = nn.Linear(hidden, features)
        self.activation = Activation("tanh")

    def encode(self, x: Tensor) -> Moments:
        """The latent Gaussians [rows, latent] of x [rows, features]."""
        features = self.decoder_output.out_features
        if x.ndim != 2 or x.shape[1] != features:
            raise ArgumentError(f"x must have shape [rows, {features}]; got {tuple(x.shape)}.")
        if (outside := ~((x >= 0) & (x <= 1))).any():
            row, column = outside.nonzero()[0].tolist()
            raise ArgumentError(f"x is {x[row, column]:g} at row {row}, column {column}. Scale it to [0, 1].")
        mean, log_var = self.encoder(x).chunk(2, -1)
        return Moments(mean, var=log_var.exp())

    def decode(self, z: Tensor) -> Tensor:
        """The logits [..., features] at latent points [..., latent]."""
        return self.decoder_output(self.decoder_hidden(z).tanh())

    def propagate(self, z: Moments) -> Moments:
        """The means and variances of the logits [rows, features] under independent Gaussian latents."""
        if z.cov is not None:
            raise ArgumentError("The latents must be independent: pass Moments(mean, var=...), without cov.")
        first, last = self.decoder_hidden.weight, self.decoder_output.weight
        variance = linear(z.variance(), first.square())
        units = self.activation.expand(self.decoder_hidden(z.mean), variance)
        mean = self.decoder_output(units.mean)
        if self.covariance == "diagonal":
            return Moments(mean, var=linear(units.variance(), last.square()))
        # The part of the units that is linear in z has rank `latent`; only the rest is taken as uncorrelated.
        slope = units.terms[0][1]
        jacobian = linear(slope[:, None] * first.T, last)
        rest = (units.variance() - slope.square() * variance).clamp_min(0)
        linear_part = (jacobian.square() * z.variance()[..., None]).sum(1)
        return Moments(mean, var=linear_part + linear(rest, last.square()))

    def loss(self, x: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """The rows' mean of KL minus the objective's reconstruction term, to be minimised.

        Only "sampled" draws from `generator`.

        Raises:
            TrainingError: If the loss is not finite.
        """
        z = self.encode(x)
        if self.objective == "sampled":
            fit = self._sampled_fit(x, z, generator)
        else:
            fit = (_expected_fit if self.objective == "expected" else _fit_at_mean)(x, self.propagate(z))
        loss = (_kl(z) - fit).mean()
        if not loss.isfinite():
            raise TrainingError(f"Training diverged: the loss is {loss.item()}. Lower the learning rate.")
        return loss

    @torch.no_grad()
    def elbo(self, x: Tensor, samples: int = 16, generator: torch.Generator | None = None) -> Tensor:
        """An unbiased estimate of each row's evidence lower bound [rows], in nats, from `samples` draws."""
        check_count(samples, "samples")
        z = self.encode(x)
        return torch.stack([self._sampled_fit(x, z, generator) for _ in range(samples)]).mean(0) - _kl(z)

    @torch.no_grad()
    def reconstruction_error(self, x: Tensor) -> Tensor:
        """Each row's squared error [rows], summed over features, when its latent mean is decoded."""
        return (self.decode(self.encode(x).mean).sigmoid() - x).square().sum(-1)

    def _sampled_fit(self, x: Tensor, z: Moments, generator: torch.Generator | None) -> Tensor:
        noise = torch.empty_like(z.mean).normal_(generator=generator)
        logits = self.decode(z.mean + z.variance().sqrt() * noise)
        return -binary_cross_entropy_with_logits(logits, x, reduction="none").sum(-1)


def _expected_fit(x: Tensor, logits: Moments) -> Tensor:
    """The log-likelihood is x l - softplus(l), whose mean is exact for a Gaussian logit l."""
    return (x * logits.mean - activation_mean(ops.Smooth("softplus"), logits.mean, logits.variance())).sum(-1)


def _fit_at_mean(x: Tensor, logits: Moments) -> Tensor:
    p = activation_mean(ops.Smooth("sigmoid"), logits.mean, logits.variance())
    # Squeezed, not clipped, so that a saturated output keeps its gradient.
    p = _SMALLEST_PROBABILITY + (1 - 2 * _SMALLEST_PROBABILITY) * p
    return (x * p.log() + (1 - x) * (-p).log1p()).sum(-1)


def _kl(z: Moments) -> Tensor:
    return 0.5 * (z.mean.square() + z.variance() - z.variance().log() - 1).sum(-1)
