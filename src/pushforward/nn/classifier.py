"""Classification by deterministic variational inference."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.stats import qmc
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from torch import Tensor

from pushforward.arrays import Floats, Ints
from pushforward.errors import ArgumentError
from pushforward.nn.checks import refusing_as_ours
from pushforward.nn.estimator import DVIEstimator, VarianceParts
from pushforward.nn.likelihoods import Categorical
from pushforward.nn.moments import Covariance
from pushforward.nn.priors import Prior

_LOGIT_POINTS = 1024


class DVIClassifier(ClassifierMixin, DVIEstimator):
    """A Bayesian neural network for two or more classes, trained without sampling.

    The options and attributes are those of `DVIRegressor`, without `noise`. The validation rows are the same
    share of each class, rounded down, so every class is trained on.

    Attributes:
        classes_: The labels, in the order of the probabilities.
    """

    _saved = (*DVIEstimator._saved, "classes_")

    def __init__(
        self,
        hidden: Sequence[int] = (50,),
        activation: str = "relu",
        *,
        covariance: Covariance = "diagonal",
        prior: str | Prior = "empirical_bayes",
        kl_weight: float = 0.1,
        learning_rate: float = 0.01,
        batch_size: int = 128,
        max_steps: int | None = None,
        validation_fraction: float = 0.1,
        patience: int = 20,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.hidden = hidden
        self.activation = activation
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
        self, X: ArrayLike, *, input_std: ArrayLike | None = None, input_cov: ArrayLike | None = None
    ) -> np.ndarray:
        """The most probable labels [rows]."""
        best = self.predict_proba(X, input_std=input_std, input_cov=input_cov).argmax(1)
        return self.classes_[best]

    def predict_proba(
        self, X: ArrayLike, *, input_std: ArrayLike | None = None, input_cov: ArrayLike | None = None
    ) -> Floats:
        """Probabilities [rows, classes] that sum to 1, averaged over the weights and the inputs' errors.

        `input_std` and `input_cov` are as in `DVIRegressor.predict`.
        """
        chunks = self._outputs(X, input_std, input_cov)
        return torch.cat([Categorical().probabilities(logits) for logits, _ in chunks]).numpy()

    def predict_variance(
        self, X: ArrayLike, *, input_std: ArrayLike | None = None, input_cov: ArrayLike | None = None
    ) -> VarianceParts:
        """The variance p (1 - p) of each class's indicator, in three parts [rows, classes].

        The input and weight parts are the variance of the class's probability itself. The shares come from a
        fixed rule of 1,024 points on the Gaussian logits, and are good to a few percent of the total.
        """
        chunks = []
        for logits, shared in self._outputs(X, input_std, input_cov):
            p = Categorical().probabilities(logits)
            shares = _variance_shares(logits.mean, shared, logits.covariance() - shared)
            chunks.append(shares * p * (1 - p))
        return VarianceParts(*torch.cat(chunks, 1).numpy())

    def _learn_targets(self, y: np.ndarray) -> Tensor:
        with refusing_as_ours():
            check_classification_targets(y)
        self.classes_, indices = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ArgumentError(
                f"y holds only one class, {self.classes_.tolist()[0]!r}. Add rows of a second class."
            )
        return torch.from_numpy(indices).long()

    def _head(self) -> tuple[int, Categorical]:
        return len(self.classes_), Categorical()

    def _validation_rows(self, y: Tensor, order: Ints) -> Ints:
        members = (order[y.numpy()[order] == k] for k in range(len(self.classes_)))
        return np.concatenate([rows[: int(self.validation_fraction * len(rows))] for rows in members])


def _variance_shares(mean: Tensor, input_cov: Tensor, weight_cov: Tensor) -> Tensor:
    """The input's, the weights' and the noise's shares [3, rows, classes] of each indicator's variance."""
    classes = mean.shape[-1]
    normals = qmc.MultivariateNormalQMC(np.zeros(3 * classes), rng=0).random(_LOGIT_POINTS)
    z_input, z_weight, z_other = torch.from_numpy(normals).split(classes, -1)
    parts = []
    for centre, input_root, weight_root in zip(mean, _root(input_cov), _root(weight_cov), strict=True):
        # Two draws of the weights at each draw of the input: they covary through the input alone.
        moved = z_input @ input_root
        p, q = ((centre + moved + z @ weight_root).softmax(-1) for z in (z_weight, z_other))
        p_still, q_still = ((centre + z @ weight_root).softmax(-1) for z in (z_weight, z_other))
        # Less their covariance at a fixed input, which is only the rule's error.
        from_input = (_covariance(p, q) - _covariance(p_still, q_still)).clamp_min(0)
        from_weights = 0.5 * (p - q).square().mean(0)
        parts.append(torch.stack([from_input, from_weights, 0.5 * (p * (1 - p) + q * (1 - q)).mean(0)]))
    variances = torch.stack(parts, 1)
    # A class that is certain at every point has nothing but noise left.
    variances[2] += torch.finfo(variances.dtype).tiny
    return variances / variances.sum(0)


def _root(cov: Tensor) -> Tensor:
    """Symmetric square roots, which unlike Cholesky factors exist for singular matrices."""
    values, vectors = torch.linalg.eigh(cov)
    return (vectors * values.clamp_min(0).sqrt().unsqueeze(-2)) @ vectors.mT


def _covariance(p: Tensor, q: Tensor) -> Tensor:
    return ((p - p.mean(0)) * (q - q.mean(0))).mean(0)
