"""Sobol's indices beside SALib at equal error, and what a budget adds to the cost of a table's row.

    python -m benchmarks.sensitivity [salib] [rows]

`salib` counts every row that the model is given, and ours give the Shapley shares and the linear budget as well. The
error is the root mean square over seeds, inputs and both kinds of index. SALib's evaluations at our error are read
from a line through its errors at several sizes. `rows` compares CPU times on one thread.
"""

import sys
import time
import timeit
import warnings
from collections.abc import Callable
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.datasets import load_wine
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import pushforward as pf
from benchmarks.harness import geometric_mean, print_table
from benchmarks.surrogates import surrogate
from benchmarks.tables import NAMES, table

SEEDS = range(6)
TOLERANCES = (0.03, 0.01)
_SALIB_SIZES = 4 ** np.arange(3, 7)
# The line is followed to so many times the largest of those sizes.
_EXTENDED = 16
_REFERENCE_SIZE = 2**18
_COPIES = 8


class Case(NamedTuple):
    """`indices` are the first-order and then the total ones, where they have a closed form."""

    function: Callable[[np.ndarray], np.ndarray]
    marginals: list[Any]
    indices: np.ndarray | None = None


def between(*ranges: tuple[float, float]) -> list[Any]:
    return [stats.uniform(low, high - low) for low, high in ranges]


def ishigami(a: float = 7, b: float = 0.1) -> Case:
    first, second, both = (1 + b * np.pi**4 / 5) ** 2 / 2, a**2 / 8, 8 * b**2 * np.pi**8 / 225
    return Case(
        lambda x: np.sin(x[:, 0]) * (1 + b * x[:, 2] ** 4) + a * np.sin(x[:, 1]) ** 2,
        between(*[(-np.pi, np.pi)] * 3),
        np.array([first, second, 0, first + both, second, both]) / (first + second + both),
    )


def g_function(*a: float) -> Case:
    own = 1 / (3 * (1 + np.array(a)) ** 2)
    whole = np.prod(1 + own)
    return Case(
        lambda x: np.prod((abs(4 * x - 2) + a) / np.add(a, 1), axis=1),
        between(*[(0, 1)] * len(a)),
        np.r_[own, own * whole / (1 + own)] / (whole - 1),
    )


def borehole(x: np.ndarray) -> np.ndarray:
    well, radius, upper, head, lower, foot, length, conductivity = x.T
    ratio = np.log(radius / well)
    drag = 1 + 2 * length * upper / (ratio * well**2 * conductivity) + upper / lower
    return 2 * np.pi * upper * (head - foot) / (ratio * drag)


def piston(x: np.ndarray) -> np.ndarray:
    mass, area, start, spring, pressure, ambient, gas = x.T
    force, energy = pressure * area + 19.62 * mass - spring * start / area, pressure * start * ambient / gas
    volume = area / (2 * spring) * (np.sqrt(force**2 + 4 * spring * energy) - force)
    return 2 * np.pi * np.sqrt(mass / (spring + area**2 * energy / volume**2))


def morris(x: np.ndarray) -> np.ndarray:
    """With the alternating signs that stand for its small random coefficients."""
    w, signs = 2 * x - 1, (-1.0) ** np.arange(1, 21)
    w[:, [2, 4, 6]] = 2.2 * x[:, [2, 4, 6]] / (x[:, [2, 4, 6]] + 0.1) - 1
    pairs = np.outer(signs, signs)
    pairs[:6, :6] = -15
    triples = sum(w[:, i] * w[:, j] * w[:, k] for i in range(5) for j in range(i) for k in range(j))
    linear = w @ np.where(np.arange(20) < 10, 20, signs)
    return linear + (w @ np.triu(pairs, 1) * w).sum(axis=1) - 10 * triples + 5 * w[:, :4].prod(axis=1)


def cases() -> dict[str, Case]:
    well = (0.05, 0.15), (100, 5e4), (63070, 115600), (990, 1110), (63.1, 116), (700, 820), (1120, 1680)
    cylinder = (30, 60), (0.005, 0.02), (0.002, 0.01), (1e3, 5e3), (9e4, 11e4), (290, 296), (340, 360)
    network = pf.load(surrogate("relu50x2"))
    return {
        "Ishigami": ishigami(),
        "g-function, 8 inputs": g_function(0, 1, 4.5, 9, 99, 99, 99, 99),
        "g-function, 6 equal inputs": g_function(*[0] * 6),
        "Borehole": Case(borehole, between(*well, (9855, 12045))),
        "Piston": Case(piston, between(*cylinder)),
        "Morris, 20 inputs": Case(morris, between(*[(0, 1)] * 20)),
        "Bratley, 8 inputs": Case(lambda x: np.cumprod(-x, axis=1).sum(axis=1), between(*[(0, 1)] * 8)),
        "relu50x2, std 0.5": Case(lambda x: network(x)[:, 0], [stats.norm(0, 0.5)] * 10),
    }


def reference(case: Case) -> np.ndarray:
    """By Saltelli's and Jansen's estimators on one long Sobol sequence."""
    m = len(case.marginals)
    u = stats.qmc.Sobol(2 * m, seed=100).random(_REFERENCE_SIZE).clip(1e-12)
    a, b = np.hsplit(np.column_stack([case.marginals[k % m].ppf(u[:, k]) for k in range(2 * m)]), 2)
    at_a, at_b = case.function(a), case.function(b)
    moves = np.array([case.function(np.where(np.arange(m) == k, b, a)) - at_a for k in range(m)])
    return np.r_[(moves * (at_b - at_b.mean())).mean(axis=1), (moves**2).mean(axis=1) / 2] / np.var(
        [at_a, at_b]
    )


def by_salib(case: Case, size: int, seed: int) -> np.ndarray:
    from SALib.analyze import sobol as analysis
    from SALib.sample import sobol as design

    m = len(case.marginals)
    problem = {"num_vars": m, "names": list(map(str, range(m))), "bounds": [[0, 1]] * m}
    u = design.sample(problem, size, calc_second_order=False, seed=seed).clip(1e-12)
    x = np.column_stack([marginal.ppf(column) for marginal, column in zip(case.marginals, u.T, strict=True)])
    found = analysis.analyze(problem, case.function(x), calc_second_order=False, num_resamples=2, seed=seed)
    return np.r_[found["S1"], found["ST"]]


def by_us(case: Case, tol: float, seed: int) -> tuple[np.ndarray, np.ndarray, int]:
    """The indices, their errors and the evaluations."""
    counts = []

    def counted(x: np.ndarray) -> np.ndarray:
        counts.append(len(x))
        return case.function(x)

    b = pf.budget(
        pf.load(counted, input_shape=(len(case.marginals),)), pf.Joint(case.marginals), tol=tol, seed=seed
    )
    return np.r_[b.first_order, b.total_order], np.r_[b.first_order_error, b.total_order_error], sum(counts)


def salib() -> None:
    ratios, lines = [], []
    for name, case in cases().items():
        truth, sizes = reference(case) if case.indices is None else case.indices, _SALIB_SIZES
        theirs = [np.mean([(by_salib(case, n, seed) - truth) ** 2 for seed in SEEDS]) ** 0.5 for n in sizes]
        line = np.polyfit(np.log(sizes * (len(case.marginals) + 2)), np.log(theirs), 1)
        for tol in TOLERANCES:
            found, stated, counts = map(
                np.array, zip(*(by_us(case, tol, seed) for seed in SEEDS), strict=True)
            )
            error, within = np.mean((found - truth) ** 2) ** 0.5, np.mean(abs(found - truth) <= stated)
            needed = np.exp((np.log(error) - line[1]) / line[0])
            most = _EXTENDED * sizes[-1] * (len(case.marginals) + 2)
            ratios.append(min(needed, most) / counts.mean())
            over = "over " * bool(needed > most)
            figures = f"{error:.1e}", f"{within:.0%}", f"{counts.mean():,.0f}", f"{over}{ratios[-1]:.1f}"
            lines.append([name, tol, *figures])
    print_table(["Problem", "tol", "Error", "Errors held", "Evaluations", "SALib's over ours"], lines)
    print(f"Geometric mean: {geometric_mean(ratios):.0f}. Least: {min(ratios):.1f}.")


def tables() -> dict[str, tuple[Any, pd.DataFrame, dict[str, Any]]]:
    relu, frame, rng = pf.load(surrogate("relu50x2")), table(128), np.random.default_rng(0)
    noise = {"std": dict.fromkeys(NAMES, 0.2)}
    linked = {
        "version": 1,
        "correlations": [{"columns": list(pair), "value": 0.5} for pair in combinations(NAMES, 2)],
    }
    wine, labels = load_wine(return_X_y=True, as_frame=True)
    classifier = make_pipeline(StandardScaler(), MLPClassifier((32,), max_iter=500, random_state=0)).fit(
        wine, labels
    )
    return {
        "relu50x2, 2 noisy inputs": (relu, frame, {"std": dict.fromkeys(NAMES[:2], 0.2)}),
        "relu50x2, 10 noisy inputs": (relu, frame, noise),
        "tanh50x2, 10 noisy inputs": (pf.load(surrogate("tanh50x2")), frame, noise),
        "relu50x2, 10 correlated inputs": (relu, frame, noise | {"spec": linked}),
        "relu50x2, a third blank": (
            relu,
            frame.mask(rng.random(frame.shape) < 1 / 3),
            {"train": table(1000)},
        ),
        "Wine classifier, a third blank": (
            classifier,
            wine.mask(rng.random(wine.shape) < 1 / 3),
            {"train": wine},
        ),
    }


def _seconds(model: Any, frame: pd.DataFrame, **options: Any) -> float:
    """The CPU time of the quicker of two runs."""
    run = partial(pf.propagate_table, model, frame, **options)
    return min(timeit.repeat(run, timer=time.process_time, number=1, repeat=2))


def _row_cost(model: Any, frame: pd.DataFrame, options: dict[str, Any], tol: float) -> list[str]:
    """The milliseconds of a row without a budget, and how many times as long it takes with one."""
    times = []
    for budget in (False, True):
        # The difference leaves out what a table costs however short it is, which would drown a few quick rows.
        parts = frame[:16], pd.concat([frame] * (1 if budget or tol < 1e-2 else _COPIES), ignore_index=True)
        short, long = (_seconds(model, part, tol=tol, budget=budget, **options) for part in parts)
        times.append(1e3 * (long - short) / (len(parts[1]) - 16))
    return [f"{times[0]:.2f}", f"{times[1] / times[0]:.1f}x"]


@threadpool_limits.wrap(limits=1)
def rows() -> None:
    print_table(
        ["Table", "ms a row, tol 0.001", "With a budget", "ms a row, tol 0.01", "With a budget"],
        ([name, *_row_cost(*case, 1e-3), *_row_cost(*case, 1e-2)] for name, case in tables().items()),
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", pf.ConvergenceWarning)
    for part in sys.argv[1:] or ["salib", "rows"]:
        {"salib": salib, "rows": rows}[part]()
