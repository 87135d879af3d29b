"""The analyst's job: class probabilities for rows in which half the cells are blank.

A scaler and a 32-32 perceptron are fitted to ten columns of the breast cancer data. The reference is the
pipeline's own answer for the complete row, so it has no noise, and no method can reach it: the error is mostly
that of the model of the blanks. Each seed blanks other cells. Times include the fitting of that model.
"""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer, make_classification
from sklearn.model_selection import train_test_split

import pushforward as pf
from benchmarks.race import peers
from benchmarks.race.track import OURS, Entrant, Race
from benchmarks.tabular import Task

_COLUMNS = 10


class Classifier:
    """The fitted pipeline, with its training and test rows."""

    def __init__(self, quick: bool) -> None:
        x, y = make_classification(100, random_state=0) if quick else load_breast_cancer(return_X_y=True)
        self.train, self.test, *labels = train_test_split(
            x[:, :_COLUMNS], y, test_size=6 if quick else 150, random_state=0
        )
        self.names = [f"x{k}" for k in range(_COLUMNS)]
        task = Task(self.names, self.train, labels[0], self.test, labels[1], classifies=True)
        self.pipeline = task.fit((32, 32), seed=0)

    def model(self, x: np.ndarray) -> np.ndarray:
        return self.pipeline.predict_proba(x)[:, 1:]

    def blanked(self, seed: int) -> np.ndarray:
        return np.where(np.random.default_rng(seed).random(self.test.shape) < 0.5, np.nan, self.test)

    def average(self, draws: np.ndarray) -> np.ndarray:
        """Each row's mean probability over its completions [rows, n, columns], in one call of the pipeline."""
        return self.model(draws.reshape(-1, _COLUMNS)).reshape(len(draws), -1).mean(axis=1)


def by_pushforward(job: Classifier, tol: float, seed: int) -> np.ndarray:
    rows, train = (pd.DataFrame(x, columns=job.names) for x in (job.blanked(seed), job.train))
    return pf.propagate_table(job.pipeline, rows, train=train, tol=tol, seed=seed)["p_1"].to_numpy()


def by_mean_imputation(job: Classifier, _effort: None, seed: int) -> np.ndarray:
    rows = job.blanked(seed)
    return job.model(np.where(np.isnan(rows), job.train.mean(axis=0), rows))[:, 0]


def by_sobol_loop(job: Classifier, points: int, seed: int) -> np.ndarray:
    """One normal law of the training rows, conditioned by hand."""
    mean, precision = job.train.mean(axis=0), np.linalg.inv(np.cov(job.train.T))
    z, draws = peers.sobol_normals(_COLUMNS, points, seed), job.blanked(seed)[:, None].repeat(points, axis=1)
    for x in draws:
        blank = np.isnan(x[0])
        cov = np.linalg.inv(precision[blank][:, blank])
        centre = mean[blank] - cov @ precision[blank][:, ~blank] @ (x[0] - mean)[~blank]
        x[:, blank] = centre + z[:, : blank.sum()] @ np.linalg.cholesky(cov).T
    return job.average(draws)


def by_openturns(job: Classifier, points: int, seed: int) -> np.ndarray:
    """One normal law of the training rows, conditioned by its `PointConditionalDistribution`."""
    ot = peers.openturns(seed)
    joint, draws = ot.NormalFactory().build(job.train), job.blanked(seed)[:, None].repeat(points, axis=1)
    for x in draws:
        blank = np.isnan(x[0])
        if blank.any():
            law = ot.PointConditionalDistribution(joint, np.flatnonzero(~blank).tolist(), x[0, ~blank])
            x[:, blank] = peers.openturns_sobol(ot, law.getSimplifiedVersion(), points)
    return job.average(draws)


def by_punpy(job: Classifier, points: int, seed: int) -> np.ndarray:
    """It cannot condition, so a blank gets its column's mean and standard deviation."""
    rows = job.blanked(seed)
    blank = np.isnan(rows)
    centres, std = np.where(blank, job.train.mean(axis=0), rows), blank * job.train.std(axis=0)
    return peers.punpy_outputs(job.model, centres, std, points, seed).mean(axis=(1, 2))


def races(_folder: Path, quick: bool) -> list[Race]:
    job, sizes = Classifier(quick), (16, 64, 256, 1024)
    complete = job.model(job.test)[:, 0]
    entrants = [
        Entrant(OURS, partial(by_pushforward, job), (0.1, 0.01)),
        Entrant("Sobol loop", partial(by_sobol_loop, job), sizes),
        Entrant("OpenTURNS", partial(by_openturns, job), sizes, "openturns"),
        Entrant("punpy", partial(by_punpy, job), sizes, "punpy"),
        Entrant("Mean imputation", partial(by_mean_imputation, job)),
    ]
    return [Race("Blank cells", "Error against the complete row", entrants, lambda p: p - complete, 0)]
