"""The analyst's job: class probabilities for rows in which half the cells are blank.

A scaler and a 32-32 perceptron are fitted to ten columns of the breast cancer data. Each seed blanks other
cells, and times include fitting the model of the blanks. There are two references:

- The pipeline's answer for the complete row. No tool can reach it: that error is mostly its model's.
- The limit of each tool's own model of the blanks, by many SciPy Sobol points through the pipeline. That error
  is the computation's alone.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer, make_classification
from sklearn.model_selection import train_test_split

import pushforward as pf
from benchmarks.checkpoints import Record, resume
from benchmarks.race import peers
from benchmarks.race.track import OURS, SEEDS, Entrant, Race, root_mean_square
from benchmarks.tabular import Task
from benchmarks.torch_models import REFERENCE_SEEDS
from pushforward.tables.missing import fit_blanks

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


def by_sobol_loop(job: Classifier, points: int, seed: int, scramble: int = 0) -> np.ndarray:
    """One normal law of the training rows, conditioned by hand."""
    mean, precision = job.train.mean(axis=0), np.linalg.inv(np.cov(job.train.T))
    z, draws = (
        peers.sobol_normals(_COLUMNS, points, seed + scramble),
        job.blanked(seed)[:, None].repeat(points, axis=1),
    )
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


def by_sampling_our_laws(job: Classifier, points: int, seed: int, scramble: int) -> np.ndarray:
    """The laws of our model of the blanks, but none of our sampling."""
    laws = map(fit_blanks(job.train, job.names, seed=seed).law, job.blanked(seed))
    z = peers.sobol_normals(_COLUMNS + 1, points, seed + scramble)
    return np.array([job.model(law.from_normal(z[:, : law.variates])).mean() for law in laws])


def limits(answer: Callable[..., np.ndarray], job: Classifier, points: int, seeds: int) -> Record:
    """What `answer` tends to for each seed's rows, and the noise in that."""
    runs = np.array([[answer(job, points, seed, k) for seed in range(seeds)] for k in REFERENCE_SEEDS])
    return {"limits": runs.mean(axis=0), "noise": root_mean_square(runs.std(axis=0)) / np.sqrt(len(runs) - 1)}


def less_limit(run: Callable[..., np.ndarray], found: Record, effort: float, seed: int) -> np.ndarray:
    return run(effort, seed) - found["limits"][seed]


def races(folder: Path, quick: bool) -> list[Race]:
    job, sizes = Classifier(quick), (16, 64, 256, 1024)
    ours, loop, openturns = (partial(run, job) for run in (by_pushforward, by_sobol_loop, by_openturns))
    complete, settings = job.model(job.test)[:, 0], (2**6, 1) if quick else (2**14, SEEDS)
    entrants = [
        Entrant(OURS, ours, (0.1, 0.01)),
        Entrant("Sobol loop, shared points", loop, sizes),
        Entrant("OpenTURNS", openturns, sizes, "openturns"),
        Entrant("punpy", partial(by_punpy, job), sizes, "punpy"),
        Entrant("Mean imputation", partial(by_mean_imputation, job)),
    ]
    mixture, normal = (
        resume(folder, f"blanks-{name}-reference", settings, partial(limits, answer, job, *settings))
        for name, answer in (("mixture", by_sampling_our_laws), ("normal", by_sobol_loop))
    )
    sizes = (64, 256, 1024, 4096, 16384)
    converging = [
        Entrant(OURS, partial(less_limit, ours, mixture), (0.1, 0.01, 0.003, 0.001, 0.0003)),
        Entrant("Sobol loop, shared points", partial(less_limit, loop, normal), sizes),
        Entrant("OpenTURNS", partial(less_limit, openturns, normal), sizes, "openturns"),
    ]
    noise = float(max(mixture["noise"], normal["noise"]))
    return [
        Race("Blank cells", "Error against the complete row", entrants, lambda p: p - complete, 0),
        Race("Blank cells, computation alone", "Error against its own limit", converging, np.asarray, noise),
    ]
