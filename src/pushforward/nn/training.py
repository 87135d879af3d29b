"""Maximising the evidence lower bound, for one model or a batch of independent ones."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pushforward.errors import TrainingError
from pushforward.nn.likelihoods import Likelihood
from pushforward.nn.priors import Prior, kl_divergence
from pushforward.progress import Progress

CHECKS = 50
# A short memory of squared gradients, because they grow by orders of magnitude as the noise shrinks.
_BETAS = (0.9, 0.99)
# The share of the steps over which the KL term fades in.
_WARM_UP = 0.3
_SCORING_ROWS = 256
# A gradient may be this many times the recent ones.
_SPIKE = 10.0
# Training has diverged if it leaves the median row this many nats less likely than it found it.
_RUIN = 3.0


class Rows(NamedTuple):
    """Inputs [*batch_shape, rows, features], and the targets that the likelihood takes."""

    x: Tensor
    y: Tensor

    @property
    def size(self) -> int:
        return self.x.shape[-2]

    def take(self, index: Tensor) -> "Rows":
        axis = self.x.ndim - 2
        return Rows(self.x.index_select(axis, index), self.y.index_select(axis, index))


class VariationalModel(nn.Module):
    """A network of Bayesian layers with its likelihood and prior."""

    def __init__(self, network: nn.Sequential, likelihood: Likelihood, prior: Prior) -> None:
        super().__init__()
        self.network, self.likelihood, self.prior = network, likelihood, prior

    def forward(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """The two terms of the bound, each [*batch_shape]: the rows' mean expected log-likelihood, and KL."""
        fit = self.likelihood.expected_log_likelihood(self.network(x), y)
        return fit.mean(-1), kl_divergence(self.network, self.prior)

    @torch.no_grad()
    def log_densities(self, rows: Rows) -> Tensor:
        """The predictive log-density of each row [*batch_shape, rows]."""
        chunks = map(rows.take, torch.arange(rows.size).split(_SCORING_ROWS))
        return torch.cat([self.likelihood.log_density(self.network(x), y) for x, y in chunks], -1)

    def score(self, rows: Rows) -> Tensor:
        return self.log_densities(rows).mean(-1)


@dataclass(frozen=True)
class Schedule:
    """Adam, with a rate that falls to zero along a cosine and a KL term that fades in.

    Validation rows are scored `CHECKS` times over `steps`; `patience` counts those checks.
    """

    steps: int
    batch_size: int
    learning_rate: float
    kl_weight: float = 1.0
    patience: int = 20

    def rate_at(self, step: int) -> float:
        return self.learning_rate * 0.5 * (1 + math.cos(math.pi * (step - 1) / self.steps))

    def kl_weight_at(self, step: int) -> float:
        return self.kl_weight * min(1.0, step / (_WARM_UP * self.steps))

    def checks_at(self, step: int) -> bool:
        return step * CHECKS // self.steps > (step - 1) * CHECKS // self.steps


class History(NamedTuple):
    """The steps taken, and the validation scores [checks, *batch_shape], of which there may be none."""

    steps: int
    scores: Tensor


def train(
    model: VariationalModel,
    training: Rows,
    validation: Rows | None,
    schedule: Schedule,
    generator: torch.Generator,
) -> History:
    """Train in place. Each model ends with its best validated weights.

    The models of a batch do not affect each other: each ends as if trained alone on the same order of rows.
    """
    parameters = list(model.parameters())
    optimiser = torch.optim.Adam(parameters, betas=_BETAS, fused=True)
    best = _BestWeights(parameters, training.x.shape[:-2], schedule.patience)
    limiter = _SpikeLimiter(parameters)
    batches = shuffled_batches(training.size, schedule.batch_size, generator)
    probe = training.take(next(batches))
    untrained = model.log_densities(probe).median(-1).values
    with Progress("training", schedule.steps) as bar, torch.enable_grad():
        for step in range(1, schedule.steps + 1):
            fit, kl = model(*training.take(next(batches)))
            loss = (schedule.kl_weight_at(step) / training.size * kl - fit).sum()
            if not math.isfinite(loss.item()):
                raise _diverged(f"the loss is {loss.item()} at step {step}", schedule)
            optimiser.param_groups[0]["lr"] = schedule.rate_at(step)
            loss.backward()
            limiter.apply()
            optimiser.step()
            optimiser.zero_grad()
            bar.advance()
            if validation is not None and schedule.checks_at(step):
                best.offer(model.score(validation))
                if best.exhausted:
                    break
    best.restore()
    if not (model.log_densities(probe).median(-1).values > untrained - _RUIN).all():
        raise _diverged(f"after step {step} the model fits far worse than before training", schedule)
    return History(step, torch.stack(best.scores) if best.scores else torch.empty(0))


def shuffled_batches(rows: int, batch_size: int, generator: torch.Generator) -> Iterator[Tensor]:
    """Row indices without end. Batches have one size, so each epoch leaves out a different remainder."""
    size = min(batch_size, rows)
    while True:
        yield from torch.randperm(rows, generator=generator)[: rows - rows % size].split(size)


def _diverged(symptom: str, schedule: Schedule) -> TrainingError:
    return TrainingError(
        f"Training diverged: {symptom}. "
        f"Lower learning_rate (now {schedule.learning_rate:g}), and look for extreme values in the data."
    )


class _SpikeLimiter:
    """Shortens a gradient that dwarfs the recent ones, as an outlier's does, for each model on its own.

    Adam would take thousands of steps to forget it. A fixed limit would not do, because ordinary gradients
    grow as the fit sharpens, and clipping those biases it.
    """

    def __init__(self, parameters: list[nn.Parameter]) -> None:
        self._parameters = parameters
        self._typical: Tensor | None = None

    def apply(self) -> None:
        gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        norms = torch.stack([torch.linalg.vector_norm(g, dim=(-2, -1), keepdim=True) for g in gradients])
        norm = torch.linalg.vector_norm(norms, dim=0).clamp_min(1e-12)
        typical = norm if self._typical is None else self._typical
        allowed = norm.minimum(_SPIKE * typical)
        self._typical = typical.lerp(allowed, 0.1)
        if (allowed < norm).any():
            for gradient in gradients:
                gradient.mul_(allowed / norm)


class _BestWeights:
    """Early stopping, for each model of a batch on its own."""

    def __init__(self, parameters: list[nn.Parameter], batch_shape: torch.Size, patience: int) -> None:
        self._parameters, self._patience = parameters, patience
        self._kept = [parameter.detach().clone() for parameter in parameters]
        self._waited = torch.zeros(batch_shape, dtype=torch.int64)
        self.score = torch.full(batch_shape, -math.inf)
        self.scores: list[Tensor] = []

    @property
    def exhausted(self) -> bool:
        return bool((self._waited >= self._patience).all())

    def offer(self, score: Tensor) -> None:
        better = (score > self.score) & (self._waited < self._patience)
        self.scores.append(score)
        self.score = torch.where(better, score, self.score)
        self._waited = torch.where(better | self.score.isinf(), 0, self._waited + 1)
        for kept, parameter in zip(self._kept, self._parameters, strict=True):
            kept.copy_(torch.where(better[..., None, None], parameter.detach(), kept))

    @torch.no_grad()
    def restore(self) -> None:
        """A model that never had a finite score keeps its last weights."""
        scored = self.score.isfinite()[..., None, None]
        for kept, parameter in zip(self._kept, self._parameters, strict=True):
            parameter.copy_(torch.where(scored, kept, parameter))
