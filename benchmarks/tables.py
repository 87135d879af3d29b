"""Whole tables through the 10-50-50-1 network: rows a second, time against length, and memory.

    python -m benchmarks.tables [speed] [scale] [million] [start]

Each takes a few minutes or less. Everything runs on one thread, unless `--jobs` is shown.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
from scipy.special import ndtri
from scipy.stats import qmc
from threadpoolctl import threadpool_limits

import pushforward as pf
from benchmarks.harness import (
    THREAD_VARIABLES,
    best_time,
    geometric_mean,
    one_thread_session,
    print_table,
    sobol_outputs,
)
from benchmarks.surrogates import rows, surrogate

NAMES = [f"x{k}" for k in range(10)]
STD = 0.2
# Networks, how many of their inputs are uncertain, and the standard deviation of those.
CASES = [
    ("relu50x2", 2, 0.2),
    ("relu50x2", 10, 0.05),
    ("relu50x2", 10, 0.2),
    ("tanh50x2", 10, 0.2),
    ("relu128x3", 10, 0.1),
]
TOLERANCES = [0.03, 0.01, 0.003, 0.001]
_CHECKED_ROWS, _CHUNK = 48, 8192
_SOBOL_SIZES = 4 ** np.arange(3, 9)


def table(length: int) -> pd.DataFrame:
    """Rows near the training data, no two alike."""
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        rng.choice(rows(), length) + 0.1 * rng.normal(size=(length, 10)), columns=NAMES
    ).round(5)


def shared_loop(
    session: onnxruntime.InferenceSession, x: np.ndarray, std: np.ndarray, points: int, seed: int = 0
) -> np.ndarray:
    """The competitor: each row's mean, std and interval, from Sobol points that all rows share."""
    noise, port, answers = np.zeros((points, len(std)), np.float32), session.get_inputs()[0].name, []
    noise[:, std > 0] = std[std > 0] * ndtri(
        qmc.Sobol(np.count_nonzero(std), seed=seed).random(points).clip(1e-12)
    )
    for first in range(0, len(x), step := max(1, _CHUNK // points)):
        inputs = (np.float32(x[first : first + step, None]) + noise).reshape(-1, len(std))
        chunks = (session.run(None, {port: inputs[k : k + _CHUNK]})[0] for k in range(0, len(inputs), _CHUNK))
        y = np.concatenate(list(chunks)).reshape(-1, points)
        answers.append(
            np.column_stack([y.mean(axis=1), y.std(axis=1), *np.quantile(y, [0.025, 0.975], axis=1)])
        )
    return np.vstack(answers)


def error_against(references: list[np.ndarray], answers: np.ndarray) -> float:
    """The root mean square, over rows, of the largest error in the terms of `tol`."""
    largest = []
    for y, (mean, std, lower, upper) in zip(references, answers, strict=True):
        moments = np.array([mean - y.mean(), std - y.std()]) / y.std()
        largest.append(np.abs([*moments, (y <= lower).mean() - 0.025, (y <= upper).mean() - 0.975]).max())
    return float(np.sqrt(np.mean(np.square(largest))))


@threadpool_limits.wrap(limits=1)
def speed() -> None:
    ratios, lines, frame = [], [], table(4096)
    for name, count, size in CASES:
        net, session, x = pf.load(surrogate(name)), one_thread_session(surrogate(name)), frame.to_numpy()
        std, checked = size * (np.arange(10) < count), x[:_CHECKED_ROWS]
        references = [sobol_outputs(session, row, std, 2**20, 10**6).astype(float) for row in checked]
        errors, seconds, cells = [], [], []
        for n in _SOBOL_SIZES.tolist():
            answers = [shared_loop(session, row[None], std, n, seed) for seed, row in enumerate(checked)]
            errors.append(error_against(references, np.vstack(answers)))
            seconds.append(
                best_time(partial(shared_loop, session, some := x[: 2**19 // n], std, n))[1] / len(some)
            )
        for tol in TOLERANCES:
            some, sizes = frame[: int(1.3e5 * tol)], dict.fromkeys(NAMES[:count], size)
            result, took = best_time(partial(pf.propagate_table, net, some, sizes, tol=tol))
            error = error_against(
                references, result[["mean", "std", "lower", "upper"]][:_CHECKED_ROWS].to_numpy()
            )
            # Accuracy beyond a quarter of tol was not asked for, and earns nothing.
            theirs = np.exp(np.interp(-np.log(max(error, tol / 4)), -np.log(errors), np.log(seconds)))
            ratios.append(theirs * len(some) / took)
            cells.append(f"{1e6 * took / len(some):,.0f} µs, {ratios[-1]:.1f}x")
        lines.append([name, count, size, *cells])
    print_table(["Network", "Inputs", "Std", *(f"tol {tol}" for tol in TOLERANCES)], lines)
    print(
        f"Geometric mean: {geometric_mean(ratios):.1f} times faster, from {min(ratios):.1f} to {max(ratios):.1f}."
    )


def from_files(lengths: list[int], *option_lists: str) -> None:
    """Time the command line, start-up included, and take its peak memory."""
    lines, environment = [], os.environ | dict.fromkeys(THREAD_VARIABLES, "1")
    for length, options in product(lengths, option_lists):
        with tempfile.TemporaryDirectory() as folder:
            source, target = Path(folder, "rows.csv"), Path(folder, "out.csv")
            table(length).to_csv(source, index=False)
            sizes = [f"--std={name}={STD}" for name in NAMES]
            words = [
                "run",
                str(surrogate("relu50x2")),
                str(source),
                "-o",
                str(target),
                *sizes,
                *options.split(),
            ]
            start = time.perf_counter()
            peak = subprocess.run(
                [sys.executable, "-c", _MEASURED, *words], check=True, stdout=subprocess.PIPE, env=environment
            )
            seconds = time.perf_counter() - start
            assert len(pd.read_csv(target, usecols=["mean"]).dropna()) == length
        cells = [f"{length:,}", options, f"{seconds:.1f}", f"{1e6 * seconds / length:,.0f}"]
        lines.append([*cells, f"{int(peak.stdout) / 2**20:.2f}"])
    print_table(["Rows", "Options", "Seconds", "µs a row", "Peak GiB"], lines)


def start() -> None:
    """Eight rows, with and without cached kernels, beside a script that only imports what a loop needs."""
    with tempfile.TemporaryDirectory() as folder:
        table(8).to_csv(source := Path(folder, "rows.csv"), index=False)
        run = ["-m", "pushforward", "run", str(surrogate("relu50x2")), str(source), f"--std={NAMES[0]}={STD}"]
        python = partial(
            subprocess.run, check=True, capture_output=True, env=os.environ | {"NUMBA_CACHE_DIR": folder}
        )
        script = best_time(
            partial(python, [sys.executable, "-c", "import pandas, onnxruntime, scipy.stats"])
        )[1]
        first, later = (best_time(partial(python, [sys.executable, *run]), repeats)[1] for repeats in (1, 3))
    print(
        f"Eight rows take {later:.1f} s, and {first:.0f} s the first time, while kernels compile. "
        f"Importing pandas, ONNX Runtime and `scipy.stats` alone takes {script:.1f} s."
    )


# The child reads its own peak in KiB, because the one that Linux reports to a parent includes the parent's.
_MEASURED = """
import atexit, pathlib, re
from pushforward.cli import main
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]))
main()
"""

PARTS: dict[str, Callable[[], None]] = {
    "speed": speed,
    "scale": lambda: from_files([10_000, 100_000], "--tol 0.01"),
    "million": lambda: from_files([1_000_000], "--tol 0.01", "--tol 0.01 --jobs 2"),
    "start": start,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or ["speed", "scale"]:
        PARTS[part]()
        print()
