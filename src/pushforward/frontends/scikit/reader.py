"""A fitted scikit-learn estimator as a network."""

import warnings
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from pushforward.errors import ModelError
from pushforward.frontends.runtime import (
    Categories,
    Trial,
    checked_graph,
    decoded,
    foreign_network,
    named,
    trial_rows,
)
from pushforward.frontends.scikit.transformers import chain, inverse, visit
from pushforward.frontends.tracing.activations import PLAIN
from pushforward.frontends.tracing.constants import constant
from pushforward.frontends.tracing.indexing import two_class_probabilities
from pushforward.frontends.tracing.layers import linear, softmax
from pushforward.frontends.tracing.tracer import Traced, Tracer
from pushforward.graph.network import Network


def read_estimator(estimator: Any) -> Network:
    name = type(estimator).__name__
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        raise ModelError(f"This {name} is not fitted. Call its fit method first.") from None
    method = "predict_proba" if is_classifier(estimator) else "predict"
    if not hasattr(estimator, method):
        raise ModelError(
            f"This {name} has no {method} method. Pass a regressor, or a classifier that has one."
        )
    first = _first_step(estimator)
    if not hasattr(first, "n_features_in_"):
        raise ModelError(
            f"This {name} does not say how many features it takes. Fit it on a table of numbers."
        )
    features, tracer = getattr(first, "feature_names_in_", None), Tracer((first.n_features_in_,))
    y = visit(_RULES, estimator, name, tracer.input)
    # A copy, so that fitting the estimator again does not change a network that calls it.
    run = _Runner(
        deepcopy(estimator) if tracer.unsupported(y) else estimator, method, features, tracer.categories
    )
    trial = _trial(run, tracer)
    net = checked_graph(y, trial)
    if not isinstance(net, Network):
        net = foreign_network(trial, net, tracer.categories, may_hide_head=is_classifier(estimator))
    if not is_classifier(estimator):
        return named(net, features)
    labels = np.asarray(estimator.classes_).tolist()
    # The outputs of a multi-label classifier are separate probabilities, not classes that compete.
    return (
        named(net, features, classes=labels) if trial.gives_probabilities() else named(net, features, labels)
    )


@dataclass(frozen=True)
class _Runner:
    """The estimator as a function of the network's rows."""

    estimator: Any
    method: str
    features: np.ndarray | None
    categories: Categories

    def __call__(self, x: Tensor) -> Tensor:
        rows = x.detach().cpu().double().numpy()
        table = pd.DataFrame(rows)
        for column, labels in self.categories.items():
            table[column] = decoded(rows[:, column], labels)
        given = table.to_numpy() if self.features is None else table.set_axis(self.features, axis=1)
        try:
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                y = getattr(self.estimator, self.method)(given)
            return torch.tensor(np.reshape(y, (len(rows), -1)))
        except Exception as cause:
            raise ModelError(
                f"{type(self.estimator).__name__}.{self.method} fails: {cause}. Its features must be "
                "numbers, or categories that reach a OneHotEncoder or OrdinalEncoder unchanged."
            ) from cause


def _trial(run: _Runner, tracer: Tracer) -> Trial:
    rows = trial_rows(tracer.input.shape, tracer.categories)
    try:
        return Trial.of(run, rows)
    except ModelError:
        # A step such as a logarithm may take only positive numbers.
        rows[:, [k for k in range(tracer.input.size) if k not in tracer.categories]] %= 1
        return Trial.of(run, rows)


def _first_step(estimator: Any) -> Any:
    """The step that knows the features; a pipeline asks only its very first, which may be a placeholder."""
    for _, step in getattr(estimator, "steps", ()):
        if step not in (None, "passthrough"):
            return _first_step(step)
    return estimator


def _perceptron(model: Any, x: Traced) -> Traced:
    kinds = [model.activation] * (len(model.coefs_) - 1) + [model.out_activation_]
    for k, (weight, bias, kind) in enumerate(zip(model.coefs_, model.intercepts_, kinds, strict=True)):
        x.tracer.name = f"layer_{k + 1}"
        x = linear(x, constant(weight.T.copy()), constant(bias))
        is_binary_head = k == len(kinds) - 1 and kind == "logistic" and x.size == 1
        x = two_class_probabilities(x) if is_binary_head else _ACTIVATIONS[kind](x)
    return x


def _pipeline(pipeline: Any, x: Traced) -> Traced:
    name, last = pipeline.steps[-1]
    return visit(_RULES, last, name, chain(pipeline.steps[:-1], x))


def _transformed_target(model: Any, x: Traced) -> Traced:
    y = visit(_RULES, model.regressor_, "regressor", x)
    if y.tracer.unsupported(y):
        return y
    y.tracer.kind, y.tracer.name = type(model).__name__, "target"
    return inverse(model.transformer_, y)


def _best_of_search(search: Any, x: Traced) -> Traced:
    return visit(_RULES, search.best_estimator_, "best_estimator", x)


_ACTIVATIONS: dict[str, Callable[[Traced], Traced]] = {
    **PLAIN,
    "identity": lambda x: x,
    "logistic": PLAIN["sigmoid"],
    "softmax": lambda x: softmax(x, -1, log=False),
}

_RULES: dict[str, Callable[..., Traced]] = {
    "MLPRegressor": _perceptron,
    "MLPClassifier": _perceptron,
    "Pipeline": _pipeline,
    "TransformedTargetRegressor": _transformed_target,
    "GridSearchCV": _best_of_search,
    "RandomizedSearchCV": _best_of_search,
}
