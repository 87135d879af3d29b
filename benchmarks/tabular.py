"""Public tables, split in two, with a network trained on each."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

_MOST_CLASSES = 10
_MOST_TRAINING_ROWS = 3000


@dataclass(frozen=True)
class Task:
    """Training and test rows. A regression's targets are standardised."""

    names: list[str]
    train: np.ndarray
    train_target: np.ndarray
    test: np.ndarray
    test_target: np.ndarray
    classifies: bool

    def fit(self, hidden: tuple[int, ...], seed: int) -> Pipeline:
        """A ReLU network on standardised features."""
        kind = MLPClassifier if self.classifies else MLPRegressor
        model = make_pipeline(
            StandardScaler(),
            kind(hidden_layer_sizes=hidden, alpha=1.0, learning_rate_init=0.005, random_state=seed),
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return model.fit(self.train, self.train_target)


def read_task(path: Path, test_rows: int, seed: int) -> Task:
    """A CSV file whose last column is the target. Three tenths of it are held out, and `test_rows` kept."""
    table = pd.read_csv(path)
    x, y = table.iloc[:, :-1].to_numpy(float), table.iloc[:, -1].to_numpy(float)
    classifies = len(np.unique(y)) <= _MOST_CLASSES
    y = y.astype(int) if classifies else (y - y.mean()) / y.std()
    train, test = train_test_split(
        np.arange(len(x)), test_size=0.3, random_state=seed, stratify=y if classifies else None
    )
    train, test = train[:_MOST_TRAINING_ROWS], test[:test_rows]
    return Task(list(table.columns[:-1]), x[train], y[train], x[test], y[test], classifies)
