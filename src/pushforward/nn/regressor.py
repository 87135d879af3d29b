"""Regression by deterministic variational inference."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from torch import Tensor

from pushforward.arrays import Floats, Ints, as_floats
from pushforward.errors import ArgumentError
from pushforward.nn.checks import check_finite
from pushforward.nn.estimator import DVIEstimator, VarianceParts, standardisation
from pushforward.nn.likelihoods import GaussianLikelihood, HeteroscedasticGaussian, HomoscedasticGaussian
from pushforward.nn.moments import Covariance
from pushforward.nn.priors import Prior


class DVIRegressor(RegressorMixin, DVIEstimator):
    """A Bayesian neural network for one or several targets, trained without sampling.

    Features and targets are standardised inside. Wu et al., "Deterministic Variational Inference for Robust
    Bayesian Neural Networks", ICLR 2019, with the activation rules of PTPE.

    Args:
        hidden: The widths of the hidden layers.
        activation: "relu", "leaky_relu", "gelu", "silu", "softplus", "tanh" or "sigmoid".
        noise: "heteroscedastic" predicts each row's noise; "homoscedastic" learns one level for all rows.
        covariance: Whether hidden units keep the correlations that uncertain weights give them. It matters
            only from two hidden layers on, where "full" is slower by about the layers' width.
        prior: "empirical_bayes", "fixed", or an `EmpiricalBayesPrior` or `FixedPrior` with other constants.
        kl_weight: The weight of the KL term. 1 gives the evidence lower bound; less fits the data closer.
        learning_rate: Adam's first rate, which falls to zero at `max_steps`.
        batch_size: The rows in each step.
        max_steps: The length of the schedule; by default 100 sqrt(rows), between 300 and 10,000.
        validation_fraction: The share of rows held out to choose the weights and stop early. If that is
            fewer than 10 rows, all rows train and the schedule runs to its end.
        patience: Stop after this many of the schedule's 50 validation checks bring no better score.
        random_state: Fixes the split, the first weights and the order of the rows.

    Attributes:
        model_: The torch module, on standardised values; `model_.network` holds the layers.
        n_steps_: The steps taken.
        validation_scores_: The mean log predictive density of the validation rows at each check.
    """

    _saved = (*DVIEstimator._saved, "y_mean_", "y_scale_")

    def __init__(
        self,
        hidden: Sequence[int] = (50,),
        activation: str = "relu",
        *,
        noise: Literal["heteroscedastic", "homoscedastic"] = "heteroscedastic",
        covariance: Covariance = "diagonal",
        prior: str | Prior = "empirical_bayes",
        kl_weight: float = 1.0,
        learning_rate: float = 0.02,
        batch_size: int = 128,
        max_steps: int | None = None,
        validation_fraction: float = 0.1,
        patience: int = 20,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.hidden = hidden
        self.activation = activation
        self.noise = noise
        self.covariance = covariance
        self.prior = prior
        self.kl_weight = kl_weight
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_steps = max_steps
        self.validation_fraction = validation_fraction
        self.patience = patience
        self.random_state = random_state

    def predict(
        self,
        X: ArrayLike,
        return_std: bool = False,
        *,
        input_std: ArrayLike | None = None,
        input_cov: ArrayLike | None = None,
    ) -> Any:
        """The predictive means, [rows] or [rows, targets] as y was.

        Args:
            X: The inputs, or their means, [rows, features].
            return_std: As in scikit-learn, return (means, standard deviations). They include the noise.
            input_std: Independent Gaussian errors in X's units: a number, [features] or X's shape.
            input_cov: Or their covariance: [features, features] or [rows, features, features].
        """
        mean, parts = self._predict(X, input_std, input_cov)
        return (mean, np.sqrt(parts.total)) if return_std else mean

    def predict_variance(
        self, X: ArrayLike, *, input_std: ArrayLike | None = None, input_cov: ArrayLike | None = None
    ) -> VarianceParts:
        """The predictive variance in its input, weight and noise parts, each in the shape of the means."""
        return self._predict(X, input_std, input_cov)[1]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _predict(
        self, X: ArrayLike, input_std: ArrayLike | None, input_cov: ArrayLike | None
    ) -> tuple[Floats, VarianceParts]:
        chunks = []
        for outputs, shared in self._outputs(X, input_std, input_cov):
            assert isinstance(self.model_.likelihood, GaussianLikelihood)
            noise = self.model_.likelihood.noise_variance(outputs).detach()
            from_input = shared.diagonal(dim1=-2, dim2=-1).clamp_min(0)
            from_weights = (outputs.variance() - from_input).clamp_min(0)
            of_means = torch.stack([outputs.mean, from_input, from_weights])[..., : noise.shape[-1]]
            chunks.append(torch.cat([of_means, noise[None]]))
        mean, *variances = torch.cat(chunks, 1).numpy().reshape(4, -1, *self.y_mean_.shape)
        return mean * self.y_scale_ + self.y_mean_, VarianceParts(*(v * self.y_scale_**2 for v in variances))

    def _check_options(self) -> None:
        super()._check_options()
        if self.noise not in ("heteroscedastic", "homoscedastic"):
            raise ArgumentError(f'noise must be "heteroscedastic" or "homoscedastic"; got {self.noise!r}.')

    def _learn_targets(self, y: np.ndarray) -> Tensor:
        columns = as_floats(y, "y").reshape(len(y), -1)
        check_finite("y", columns)
        mean, scale = standardisation("y", columns)
        self.y_mean_, self.y_scale_ = mean.reshape(y.shape[1:]), scale.reshape(y.shape[1:])
        return torch.from_numpy((columns - mean) / scale).float()

    def _head(self) -> tuple[int, GaussianLikelihood]:
        targets = self.y_mean_.size
        if self.noise == "homoscedastic":
            return targets, HomoscedasticGaussian(targets)
        return 2 * targets, HeteroscedasticGaussian()

    def _validation_rows(self, y: Tensor, order: Ints) -> Ints:
        return order[: int(self.validation_fraction * len(order))]

    def _log_jacobian(self) -> float:
        return -float(np.log(self.y_scale_).sum())
