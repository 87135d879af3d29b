"""What the regressor and the classifier share: options, standardisation, fitting, prediction and files."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from pushforward.arrays import Floats, Ints, Labelled
from pushforward.errors import ArgumentError, ModelError
from pushforward.methods.moments.checks import check_count, check_positive
from pushforward.nn import checks
from pushforward.nn.activation import Activation
from pushforward.nn.likelihoods import Likelihood
from pushforward.nn.linear import BayesianLinear
from pushforward.nn.moments import Covariance, Moments, checked_covariance
from pushforward.nn.perceptron import perceptron, split_covariance
from pushforward.nn.priors import EmpiricalBayesPrior, FixedPrior, Prior
from pushforward.nn.storage import read_array, read_model, write_model
from pushforward.nn.training import Rows, Schedule, VariationalModel, train

_PRIORS = {"empirical_bayes": EmpiricalBayesPrior, "fixed": FixedPrior}
# Fewer validation rows than this would choose the weights by luck.
_FEWEST_VALIDATION_ROWS = 10
_CHUNK_NUMBERS = 2**19


class VarianceParts(NamedTuple):
    """A predictive variance, split by the law of total variance.

    Attributes:
        input: Due to the uncertainty of the inputs. Better measurements would remove it.
        weight: Due to the uncertainty of the weights. More training rows would remove it.
        noise: What the target would still vary by if both were known.
    """

    input: Floats
    weight: Floats
    noise: Floats

    @property
    def total(self) -> Floats:
        return self.input + self.weight + self.noise


class DVIEstimator(BaseEstimator, ABC):
    """A Bayesian perceptron trained by deterministic variational inference.

    A subclass stores the options, and says what its targets are.
    """

    hidden: Sequence[int]
    activation: str
    covariance: Covariance
    prior: str | Prior
    kl_weight: float
    learning_rate: float
    batch_size: int
    max_steps: int | None
    validation_fraction: float
    patience: int
    random_state: int | np.random.RandomState | None

    # The fitted arrays that a saved file holds beside the weights.
    _saved: tuple[str, ...] = ("x_mean_", "x_scale_", "validation_scores_")

    @abstractmethod
    def _learn_targets(self, y: np.ndarray) -> Tensor:
        """Record what describes the targets, and return them as the likelihood takes them."""

    @abstractmethod
    def _head(self) -> tuple[int, Likelihood]:
        """The number of outputs, and a new likelihood for them."""

    @abstractmethod
    def _validation_rows(self, y: Tensor, order: Ints) -> Ints:
        """Which of the shuffled rows to hold out."""

    def _log_jacobian(self) -> float:
        """What turns the log-density of the targets as trained on into that of the user's."""
        return 0.0

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train on X [rows, features]. If that fails or is interrupted, an earlier fit stays as it was."""
        self._check_options()
        fitted = copy.copy(self)
        with torch.inference_mode(False):
            fitted._fit(X, y)
        self.__dict__ = fitted.__dict__
        return self

    def save(self, path: str | PathLike[str]) -> None:
        """Write one safetensors file, whole or not at all. A `RandomState` as `random_state` is left out."""
        check_is_fitted(self)
        arrays = {name: np.asarray(getattr(self, name)) for name in self._saved_names()}
        description = {
            "options": self._fitted_options,
            "steps": self.n_steps_,
            "arrays": {name: {"dtype": a.dtype.str, "values": a} for name, a in arrays.items()},
        }
        write_model(Path(path), type(self).__name__, description, self.model_.state_dict(), _plain)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """The estimator that `save` wrote. Nothing in the file is executed."""
        description, weights = read_model(Path(path), cls.__name__)
        try:
            return cls._restore(description, weights)
        except (ArithmeticError, AttributeError, KeyError, RuntimeError, TypeError, ValueError) as cause:
            raise ModelError(f"{path} is damaged, and must be saved again: {cause!s:.200}") from cause

    @classmethod
    def _restore(cls, description: dict[str, Any], weights: dict[str, Tensor]) -> Self:
        options = description["options"] | {"hidden": tuple(description["options"]["hidden"])}
        if isinstance(prior := options["prior"], dict):
            options["prior"] = _PRIORS[prior.pop("name")](**prior)
        if len(options["hidden"]) > len(weights):
            raise ValueError("it lists more layers than it has weights for")
        estimator = cls(**options)
        estimator._check_options()
        for name in {*cls._saved, *({"feature_names_in_"} & description["arrays"].keys())}:
            setattr(estimator, name, read_array(description["arrays"][name]))
        estimator.n_features_in_, estimator.n_steps_ = len(estimator.x_mean_), description["steps"]
        estimator._fitted_options = options
        # Layers without storage, so that only the file's own tensors take memory.
        with torch.device("meta"):
            estimator.model_ = estimator._new_model(None)
        estimator.model_.load_state_dict(weights, assign=True)
        estimator._check_restored()
        return estimator

    def _check_restored(self) -> None:
        """Refuse what NumPy would broadcast, or what would fail only in a prediction."""
        for name in {"x", "y"} if "y_mean_" in self._saved else {"x"}:
            mean, scale = getattr(self, f"{name}_mean_"), getattr(self, f"{name}_scale_")
            if mean.shape != scale.shape or not (np.isfinite([mean, scale]).all() and (scale > 0).all()):
                raise ValueError(f"its standardisation of {name} is impossible")
        if not all(w.dtype == torch.float64 and w.isfinite().all() for w in self.model_.parameters()):
            raise ValueError("its weights are not finite numbers in double precision")

    def _saved_names(self) -> list[str]:
        return [name for name in (*self._saved, "feature_names_in_") if hasattr(self, name)]

    def _check_options(self) -> None:
        if not isinstance(self.hidden, tuple | list | np.ndarray):
            raise ArgumentError(f"hidden must list the layers' widths, such as (50,); got {self.hidden!r}.")
        for width in self.hidden:
            check_count(width, "Each width in hidden")
        Activation(self.activation)
        checked_covariance(self.covariance)
        if self.prior not in list(_PRIORS) and type(self.prior) not in _PRIORS.values():
            raise ArgumentError(
                f"prior must be one of {list(_PRIORS)}, an EmpiricalBayesPrior or a FixedPrior; "
                f"got {self.prior!r}."
            )
        check_count(self.batch_size, "batch_size")
        check_count(self.patience, "patience")
        if self.max_steps is not None:
            check_count(self.max_steps, "max_steps")
        check_positive(self.learning_rate, "learning_rate")
        check_positive(self.kl_weight, "kl_weight", or_zero=True)
        check_positive(self.validation_fraction, "validation_fraction", or_zero=True)
        if self.validation_fraction >= 1:
            raise ArgumentError(f"validation_fraction must be below 1; got {self.validation_fraction!r}.")

    def _fit(self, X: ArrayLike, y: ArrayLike) -> None:
        x, targets = self._checked_training_data(X, y)
        self.x_mean_, self.x_scale_ = standardisation("X", x, self)
        rows = Rows(self._standardised(x).float(), self._learn_targets(targets))
        with checks.refusing_as_ours():
            random = check_random_state(self.random_state)
        generator = torch.Generator().manual_seed(int(random.randint(2**31)))
        training, validation = self._split(rows, random.permutation(rows.size))
        model = self._new_model(generator).float()
        history = train(model, training, validation, self._schedule(training.size), generator)
        # Double precision, so that a prediction does not depend on the rows that come with it.
        self.model_ = model.double()
        self.n_steps_, self._fitted_options = history.steps, self.get_params(deep=False)
        self.validation_scores_ = history.scores.double().numpy() + self._log_jacobian()

    def _checked_training_data(self, X: ArrayLike, y: ArrayLike) -> tuple[Floats, np.ndarray]:
        tags = self.__sklearn_tags__()
        numeric = tags.estimator_type == "regressor"
        X, rows, _ = checks.unpacked(X)
        with checks.refusing_as_ours():
            y = checks.unpacked_targets(y, rows, numeric)
            x, targets = validate_data(
                self,
                X,
                y,
                dtype=np.float64,
                ensure_all_finite=False,
                ensure_min_samples=2,
                multi_output=tags.target_tags.multi_output,
                y_numeric=numeric,
            )
        checks.check_finite("X", x, self)
        return x, targets

    def _split(self, rows: Rows, order: Ints) -> tuple[Rows, Rows | None]:
        held_out = self._validation_rows(rows.y, order)
        if len(held_out) < _FEWEST_VALIDATION_ROWS:
            return rows, None
        return rows.take(torch.tensor(np.setdiff1d(order, held_out))), rows.take(torch.tensor(held_out))

    def _schedule(self, rows: int) -> Schedule:
        # Passes over the data matter to a small set, and the time to a large one.
        steps = self.max_steps or int(np.clip(100 * math.sqrt(rows), 300, 10_000))
        return Schedule(int(steps), int(self.batch_size), self.learning_rate, self.kl_weight, self.patience)

    def _new_model(self, generator: torch.Generator | None) -> VariationalModel:
        outputs, likelihood = self._head()
        widths = [self.n_features_in_, *map(int, self.hidden), outputs]
        prior = _PRIORS[self.prior]() if isinstance(self.prior, str) else self.prior
        return VariationalModel(
            perceptron(widths, self.activation, self.covariance, generator), likelihood, prior
        )

    def _standardised(self, x: Floats) -> Tensor:
        return torch.from_numpy((x - self.x_mean_) / self.x_scale_)

    def _checked_inputs(self, X: ArrayLike) -> Labelled:
        check_is_fitted(self)
        X, rows, columns = checks.unpacked(X)
        with checks.refusing_as_ours():
            x = validate_data(self, X, dtype=np.float64, ensure_all_finite=False, reset=False)
        checks.check_finite("X", x, self)
        names = getattr(self, "feature_names_in_", None)
        return Labelled(x, (rows, columns if names is None else tuple(names)), "X")

    def _outputs(
        self, X: ArrayLike, input_std: ArrayLike | None, input_cov: ArrayLike | None
    ) -> Iterator[tuple[Moments, Tensor]]:
        """For each chunk of rows: the outputs' moments, and the inputs' part of their covariance."""
        given = self._checked_inputs(X)
        x = given.values
        if input_std is not None and input_cov is not None:
            raise ArgumentError("Pass input_std or input_cov, not both.")
        std = None if input_std is None else checks.checked_std(input_std, given, self)
        cov = None if input_cov is None else checks.checked_cov(input_cov, given)
        size = self._chunk_rows(correlated=std is not None or cov is not None)
        for start in range(0, len(x), size):
            rows, scale = slice(start, start + size), self.x_scale_
            inputs = Moments(
                self._standardised(x[rows]),
                var=None if std is None else torch.from_numpy(std[rows] / scale).square(),
                cov=None if cov is None else torch.from_numpy(cov[rows] / np.outer(scale, scale)),
            )
            outputs, shared = self._propagate(inputs)
            checks.check_in_range(torch.cat([outputs.mean, outputs.variance()], 1).numpy(), start)
            yield outputs, shared

    def _chunk_rows(self, correlated: bool) -> int:
        widths = [layer.out_features for layer in self.model_.network if isinstance(layer, BayesianLinear)]
        width, outputs = max(self.n_features_in_, *widths), widths[-1]
        return max(
            1, _CHUNK_NUMBERS // (width * (width if correlated or self.covariance == "full" else outputs))
        )

    @torch.no_grad()
    def _propagate(self, x: Moments) -> tuple[Moments, Tensor]:
        if x.var is None and x.cov is None:
            outputs = self.model_.network(x)
            return outputs, torch.zeros_like(outputs.covariance())
        own, shared = split_covariance(self.model_.network, x)
        return Moments(own.mean, cov=own.covariance() + shared), shared


def standardisation(
    name: str, values: Floats, estimator: BaseEstimator | None = None
) -> tuple[Floats, Floats]:
    """The mean and scale of each column. A constant column has scale 1."""
    with np.errstate(over="ignore", invalid="ignore"):
        scaler = StandardScaler().fit(values)
    if not (finite := np.isfinite(scaler.var_)).all():
        column = checks.column_name(estimator, int(finite.argmin()))
        raise ArgumentError(f"The variance of {name}, column {column}, overflows. Rescale that column.")
    return scaler.mean_, scaler.scale_


def _plain(value: Any) -> Any:
    """What JSON holds in place of a value that it has no type for."""
    for name, prior in _PRIORS.items():
        if isinstance(value, prior):
            return {"name": name} | vars(value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "mM":
        value = value.astype(np.int64)
    return None if isinstance(value, np.random.RandomState) else value.tolist()
