"""What the benchmarks share: timing, tables, the public data, and the sampling loop that a user would write."""

import os
import resource
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
import onnxruntime
from scipy.special import ndtri
from scipy.stats import qmc

Result = TypeVar("Result")

OUTPUT = Path(__file__).parent / "output"
THREAD_VARIABLES = [f"{name}_NUM_THREADS" for name in ("OMP", "MKL", "OPENBLAS", "NUMBA", "OPENTURNS")]


def data_folder() -> Path:
    """The folder of public data sets and models that PUSHFORWARD_DATA names."""
    if "PUSHFORWARD_DATA" not in os.environ:
        sys.exit("Set PUSHFORWARD_DATA to the folder of public data; docs/results.md describes it.")
    return Path(os.environ["PUSHFORWARD_DATA"])


def best_time(job: Callable[[], Result], repeats: int = 3) -> tuple[Result, float]:
    """The last result of `job` and its shortest time in seconds."""
    best = np.inf
    for _ in range(repeats):
        start = time.perf_counter()
        result = job()
        best = min(best, time.perf_counter() - start)
    return result, best


def peak_gib() -> float:
    """The most memory that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)


def geometric_mean(values: Iterable[float]) -> float:
    return float(np.exp(np.mean(np.log(list(values)))))


def short(value: float, digits: int = 2) -> str:
    """So many significant digits, without an exponent."""
    text = np.format_float_positional(value, precision=digits, fractional=False, trim="-")
    return f"{int(text):,}" if text.isdigit() else text


def span(values: Iterable[float]) -> str:
    """The least and the greatest, or one figure if they read the same."""
    ordered = sorted(values)
    return " to ".join(dict.fromkeys([short(ordered[0]), short(ordered[-1])]))


def print_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    for cells in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, cells)) + " |")
    print()


def one_thread_session(model: bytes | Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options)


def sobol_outputs(
    session: onnxruntime.InferenceSession, mean: np.ndarray, std: np.ndarray, n: int, seed: int = 0
) -> np.ndarray:
    """The competitor: outputs [n, outputs] at scrambled Sobol points, through onnxruntime in chunks."""
    uncertain, chunk = std > 0, min(n, 4096)
    points, port = qmc.Sobol(int(uncertain.sum()), seed=seed), session.get_inputs()[0].name
    x, outputs = np.tile(np.float32(mean), (chunk, 1)), []
    for _ in range(n // chunk):
        x[:, uncertain] = mean[uncertain] + std[uncertain] * ndtri(points.random(chunk).clip(1e-12))
        outputs.append(session.run(None, {port: x})[0])
    return np.concatenate(outputs)


def seconds_per_sample(session: onnxruntime.InferenceSession, mean: np.ndarray, std: np.ndarray) -> float:
    return best_time(lambda: sobol_outputs(session, mean, std, 2**17))[1] / 2**17
