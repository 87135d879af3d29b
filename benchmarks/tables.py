"""Whole tables through the 10-50-50-1 network: rows a second, time against length, and memory.

    python -m benchmarks.tables [speed] [scale] [million]

`speed` takes about a minute, `scale` and `million` a few each. Everything runs on one thread.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd

import pushforward as pf
from benchmarks.harness import best_time, one_thread_session, sobol_outputs
from benchmarks.surrogates import rows, surrogate

NAMES = [f"x{k}" for k in range(10)]
STD = 0.2
TWO = NAMES[2:4]
_CHECKED_ROWS = 60
_SOBOL_SIZES = 2 ** np.arange(7, 15)


def table(length: int) -> pd.DataFrame:
    """Rows near the training data, no two alike."""
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        rng.choice(rows(), length) + 0.1 * rng.normal(size=(length, 10)), columns=NAMES
    ).round(5)


def plain_loop(session: onnxruntime.InferenceSession, x: np.ndarray, points: int) -> np.ndarray:
    """The competitor: each row's mean, std and interval from its own Sobol sample."""
    samples = (sobol_outputs(session, row, np.full(10, STD), points, seed) for seed, row in enumerate(x))
    return np.array([[y.mean(), y.std(), *np.quantile(y, [0.025, 0.975])] for y in samples])


def error_against(references: list[np.ndarray], answers: np.ndarray) -> float:
    """The root mean square, over rows, of the largest error in the terms of `tol`."""
    largest = []
    for y, (mean, std, lower, upper) in zip(references, answers, strict=True):
        moments = np.array([mean - y.mean(), std - y.std()]) / y.std()
        largest.append(np.abs([*moments, (y <= lower).mean() - 0.025, (y <= upper).mean() - 0.975]).max())
    return float(np.sqrt(np.mean(np.square(largest))))


def speed() -> None:
    model, frame = surrogate("relu50x2"), table(2000)
    net, session, x = pf.load(model), one_thread_session(model), frame.to_numpy()

    def ours(names: list[str], tol: float, length: int, seed: int = 0) -> pd.DataFrame:
        return pf.propagate_table(net, frame[:length], dict.fromkeys(names, STD), tol=tol, seed=seed)

    two = len(frame) / best_time(lambda: ours(TWO, 1e-3, len(frame)))[1]
    ten = len(frame) / best_time(lambda: ours(NAMES, 0.01, len(frame)))[1]
    checked = x[:_CHECKED_ROWS]
    references = [
        sobol_outputs(session, row, np.full(10, STD), 2**18, 10**6).astype(float) for row in checked
    ]
    runs = [
        ours(NAMES, 0.01, len(checked), seed)[["mean", "std", "lower", "upper"]].to_numpy()
        for seed in range(4)
    ]
    error = float(np.sqrt(np.mean([error_against(references, run) ** 2 for run in runs])))
    loops = [best_time(lambda n=int(n): plain_loop(session, checked, n)) for n in _SOBOL_SIZES]
    errors = np.log([error_against(references, answers) for answers, _ in loops])
    needed = np.exp(np.polyval(np.polyfit(errors, np.log(_SOBOL_SIZES), 1), np.log(error)))
    plain = len(checked) / np.interp(needed, _SOBOL_SIZES, [seconds for _, seconds in loops])
    print("| Uncertain inputs | tol | Rows a second | Error | Plain Sobol loop at that error | Ratio |")
    print("| --- | --- | --- | --- | --- | --- |")
    print(f"| 2 | 0.001 | {two:,.0f} | | | |")
    print(
        f"| 10 | 0.01 | {ten:,.0f} | {error:.2g} | {plain:,.0f} ({needed:,.0f} points) | {ten / plain:.1f} |"
    )


def from_files(lengths: list[int], names: list[str], *options: str) -> None:
    """Time the command line, start-up included, and take its peak memory."""
    print("| Rows | Uncertain inputs | Options | Seconds | Microseconds a row | Peak memory, GiB |")
    print("| --- | --- | --- | --- | --- | --- |")
    for length in lengths:
        with tempfile.TemporaryDirectory() as folder:
            source, target = Path(folder, "rows.csv"), Path(folder, "out.csv")
            table(length).to_csv(source, index=False)
            sizes = [f"--std={name}={STD}" for name in names]
            words = ["run", str(surrogate("relu50x2")), str(source), "-o", str(target), *sizes, *options]
            start = time.perf_counter()
            peak = subprocess.run(
                [sys.executable, "-c", _MEASURED, *words], check=True, stdout=subprocess.PIPE
            )
            seconds = time.perf_counter() - start
            assert len(pd.read_csv(target, usecols=["mean"]).dropna()) == length
        cells = [
            f"{length:,}",
            len(names),
            " ".join(options),
            f"{seconds:.1f}",
            f"{1e6 * seconds / length:,.0f}",
        ]
        print("|", *(f"{cell} |" for cell in cells), f"{int(peak.stdout) / 2**20:.2f} |", flush=True)


# The child reads its own peak in KiB, because the one that Linux reports to a parent includes the parent's.
_MEASURED = """
import atexit, pathlib, re
from pushforward.cli import main
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]))
main()
"""

PARTS: dict[str, Callable[[], None]] = {
    "speed": speed,
    "scale": lambda: from_files([10_000, 30_000, 100_000], NAMES, "--tol", "0.01"),
    "million": lambda: from_files([1_000_000], NAMES, "--method", "ptpe"),
}

if __name__ == "__main__":
    for part in sys.argv[1:] or ["speed", "scale"]:
        PARTS[part]()
        print()
