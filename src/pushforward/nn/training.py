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
    def score(self, rows: Rows) -> Tensor:
        """The mean predictive log-density [*batch_shape]."""
        chunks = map(rows.take, torch.arange(rows.size).split(_SCORING_ROWS))
        return torch.cat([self.likelihood.log_density(self.network(x), y) for x, y in chunks], -1).mean(-1)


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
    batches = shuffled_batches(training.size, schedule.batch_size, generator)
    with Progress("training", schedule.steps) as bar, torch.enable_grad():
        for step in range(1, schedule.steps + 1):
            fit, kl = model(*training.take(next(batches)))
            loss = (schedule.kl_weight_at(step) / training.size * kl - fit).sum()
            _check_loss(loss, step, schedule)
            optimiser.param_groups[0]["lr"] = schedule.rate_at(step)
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
            bar.advance()
            if validation is not None and schedule.checks_at(step):
                best.offer(model.score(validation))
                if best.exhausted:
                    break
    if validation is None:
        _check_loss(-model.score(training.take(next(batches))).sum(), step, schedule)
        return History(step, torch.empty(0))
    _check_loss(-best.score.sum(), step, schedule)
    best.restore()
    return History(step, torch.stack(best.scores))


def shuffled_batches(rows: int, batch_size: int, generator: torch.Generator) -> Iterator[Tensor]:
    """Row indices without end. Batches have one size, so each epoch leaves out a different remainder."""
    size = min(batch_size, rows)
    while True:
        yield from torch.randperm(rows, generator=generator)[: rows - rows % size].split(size)


def _check_loss(loss: Tensor, step: int, schedule: Schedule) -> None:
    if not math.isfinite(value := loss.item()):
        raise TrainingError(
            f"Training diverged: the loss is {value} at step {step}. "
            f"Lower learning_rate (now {schedule.learning_rate:g}), and look for extreme values in the data."
        )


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
        self._waited = torch.where(better, 0, self._waited + 1)
        for kept, parameter in zip(self._kept, self._parameters, strict=True):
            kept.copy_(torch.where(better[..., None, None], parameter.detach(), kept))

    @torch.no_grad()
    def restore(self) -> None:
        for kept, parameter in zip(self._kept, self._parameters, strict=True):
            parameter.copy_(kept)
