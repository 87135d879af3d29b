"""The engineer's job: a mean, a standard deviation and a 95% interval for each row of measurements.

A 10-64-64-1 ReLU network is fitted to the diabetes data. Every standardised column has an uncertainty of 0.25,
but sex is exact. Age and s6 are uniform, the rest normal, and two pairs are correlated.
"""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import onnx
import pandas as pd
import torch
from scipy.special import ndtr, ndtri
from sklearn.datasets import load_diabetes, make_regression
from sklearn.preprocessing import scale
from torch import nn

import pushforward as pf
from benchmarks.checkpoints import Record, resume
from benchmarks.harness import one_thread_session
from benchmarks.race import peers
from benchmarks.race.track import OURS, Entrant, Race, root_mean_square
from benchmarks.torch_models import REFERENCE_SEEDS, fit, to_onnx

NAMES = ["age", "sex", "bmi", "bp", "s1", "s2", "s3", "s4", "s5", "s6"]
UNCERTAIN = [name for name in NAMES if name != "sex"]
UNIFORM = ("age", "s6")
CORRELATED = {("s1", "s2"): 0.8, ("bmi", "bp"): 0.3}
STD = 0.25
HALF_WIDTH = STD * 3**0.5
LEVELS = np.array([0.025, 0.975])

# The rows of this matrix put the errors of the uncertain columns in their places.
PLACES = np.eye(len(NAMES))[[NAMES.index(name) for name in UNCERTAIN]]
_PAIRS = CORRELATED | {(name, name): 1.0 for name in UNCERTAIN}
CORRELATION = np.array([[_PAIRS.get((a, b), _PAIRS.get((b, a), 0)) for a in UNCERTAIN] for b in UNCERTAIN])
_NORMAL_MAP = STD * np.linalg.cholesky(CORRELATION).T @ PLACES
_SPEC = {
    "version": 1,
    "columns": {name: {"law": "uniform" if name in UNIFORM else "normal", "std": STD} for name in UNCERTAIN},
    "correlations": [{"columns": list(pair), "value": value} for pair, value in CORRELATED.items()],
}


class Surrogate:
    """The network in the form that each tool takes, and the rows to answer."""

    def __init__(self, quick: bool) -> None:
        data = make_regression(80, len(NAMES), random_state=0) if quick else load_diabetes(return_X_y=True)
        x, y = (torch.tensor(scale(a), dtype=torch.float32) for a in data)
        torch.manual_seed(0)
        self.module = nn.Sequential(
            nn.Linear(10, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1)
        )
        fit(self.module, x, y[:, None], 20 if quick else 200)
        self.rows = x[: 2 if quick else 100].double().numpy()
        file = to_onnx(self.module, x[:1])
        self.model, self.net = (
            peers.onnx_model(one_thread_session(file), 2048),
            pf.load(onnx.load_from_string(file)),
        )


def measurement_errors(z: np.ndarray) -> np.ndarray:
    """The errors [n, 10] of a row's readings at standard normal points [n, 9]."""
    errors = z @ _NORMAL_MAP
    for name in UNIFORM:
        errors[:, NAMES.index(name)] = HALF_WIDTH * (2 * ndtr(z[:, UNCERTAIN.index(name)]) - 1)
    return errors


def sobol_errors(points: int, seed: int) -> np.ndarray:
    return measurement_errors(peers.sobol_normals(len(UNCERTAIN), points, seed)).astype(np.float32)


def openturns_errors(ot: ModuleType) -> Any:
    """The law of the errors of the uncertain columns."""
    marginals = [
        ot.Uniform(-HALF_WIDTH, HALF_WIDTH) if n in UNIFORM else ot.Normal(0, STD) for n in UNCERTAIN
    ]
    return ot.JointDistribution(marginals, ot.NormalCopula(ot.CorrelationMatrix(CORRELATION)))


def linearised(surrogate: Surrogate, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """distprop's means and standard deviations. It takes white noise, so the network is wrapped."""
    centres, mix = (torch.tensor(a, dtype=torch.float32) for a in (rows, _NORMAL_MAP))
    origin = np.zeros((len(rows), len(UNCERTAIN)))
    found = peers.distprop_moments(lambda z: surrogate.module(centres + z @ mix), origin, 1.0, 1)
    means, variances = np.array([(mean.item(), cov.item()) for mean, cov in found]).T
    return means, np.sqrt(variances)


def summaries(samples: Iterable[np.ndarray]) -> np.ndarray:
    """The answers [rows, 4] from each row's sample of outputs."""
    return np.array([[y.mean(), y.std(), *np.quantile(y, LEVELS)] for y in samples])


def around_rows(surrogate: Surrogate, errors: np.ndarray) -> np.ndarray:
    errors = np.asarray(errors, np.float32)
    return summaries(surrogate.model(row + errors) for row in surrogate.rows.astype(np.float32))


def by_pushforward(surrogate: Surrogate, tol: float, seed: int) -> np.ndarray:
    table = pd.DataFrame(surrogate.rows, columns=NAMES)
    answers = pf.propagate_table(surrogate.net, table, spec=_SPEC, tol=tol, seed=seed)
    return answers[["mean", "std", "lower", "upper"]].to_numpy()


def by_sobol_loop(surrogate: Surrogate, points: int, seed: int) -> np.ndarray:
    rows = enumerate(surrogate.rows.astype(np.float32), start=seed * len(surrogate.rows))
    return summaries(surrogate.model(row + sobol_errors(points, k)) for k, row in rows)


def by_shared_points(surrogate: Surrogate, points: int, seed: int) -> np.ndarray:
    return around_rows(surrogate, sobol_errors(points, seed))


def by_openturns(surrogate: Surrogate, points: int, seed: int) -> np.ndarray:
    """One design serves all the rows."""
    ot = peers.openturns(seed)
    return around_rows(surrogate, peers.openturns_sobol(ot, openturns_errors(ot), points) @ PLACES)


def by_punpy(surrogate: Surrogate, points: int, seed: int) -> np.ndarray:
    """It takes one shape of law in a call, so the uniform columns count as normal."""
    std, correlation = STD * PLACES.sum(axis=0), PLACES.T @ CORRELATION @ PLACES
    np.fill_diagonal(correlation, 1)
    return summaries(peers.punpy_outputs(surrogate.model, surrogate.rows, std, points, seed, correlation))


def by_distprop(surrogate: Surrogate, _effort: None, _seed: int) -> np.ndarray:
    means, stds = linearised(surrogate, surrogate.rows)
    return np.column_stack([means, stds, means[:, None] + stds[:, None] * ndtri(LEVELS)])


def largest_errors(answers: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return np.abs(answers - truth).max(axis=-1) / truth[:, 1]


def reference(surrogate: Surrogate, points: int) -> Record:
    replicates = np.array([by_shared_points(surrogate, points, seed) for seed in REFERENCE_SEEDS])
    truth = replicates.mean(axis=0)
    scatter = root_mean_square(largest_errors(replicates, truth))
    return {"truth": truth, "noise": scatter / np.sqrt(len(replicates) - 1)}


def races(folder: Path, quick: bool) -> list[Race]:
    surrogate, points, sizes = Surrogate(quick), 2 ** (11 if quick else 17), (256, 1024, 4096, 16384, 65536)
    found = resume(folder, "intervals-reference", points, partial(reference, surrogate, points))
    entrants = [
        Entrant(OURS, partial(by_pushforward, surrogate), (0.1, 0.03, 0.01, 0.003, 0.001)),
        Entrant("Sobol loop", partial(by_sobol_loop, surrogate), sizes),
        Entrant("Sobol loop, shared points", partial(by_shared_points, surrogate), sizes),
        Entrant("OpenTURNS", partial(by_openturns, surrogate), sizes, "openturns"),
        Entrant("punpy", partial(by_punpy, surrogate), sizes[:-1], "punpy"),
        Entrant("distprop", partial(by_distprop, surrogate), package="distprop"),
    ]
    errors = partial(largest_errors, truth=found["truth"])
    return [Race("Intervals", "Largest error / output std", entrants, errors, float(found["noise"]))]
