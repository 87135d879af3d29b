"""PLT's CDF for one to three uncertain inputs, against 2^20 Sobol samples through onnxruntime."""

from collections import defaultdict

import numpy as np
import onnxruntime

import pushforward as pf
from benchmarks.harness import best_time, geometric_mean, print_table, seconds_per_sample, sobol_outputs
from benchmarks.surrogates import rows, surrogate

SAMPLES = 2**20
# The network, the number of uncertain inputs, and their standard deviation.
CASES = [
    *[
        (name, d, std)
        for d in (1, 2)
        for name, std in (("relu16x2", 0.5), ("relu50x2", 0.5), ("relu128x3", 0.2))
    ],
    ("relu16x2", 3, 0.5),
    ("relu50x2", 3, 0.3),
    ("relu128x3", 3, 0.1),
]


def race(name: str, mean: np.ndarray, std: np.ndarray) -> tuple[list[str], float]:
    """A table row's figures, and how many times faster PLT is."""
    net, session = pf.load(surrogate(name)), onnxruntime.InferenceSession(surrogate(name))
    draws = np.sort(sobol_outputs(session, mean, std, SAMPLES)[:, 0]).astype(float)
    t = draws.mean() + draws.std() * np.array([-2, -0.7, 0, 0.7, 2])

    def exact() -> tuple[pf.Marginal, np.ndarray]:
        y = pf.propagate(net, pf.Normal(mean, std=std), method="plt", tol=1e-9)[0]
        return y, y.cdf(t)

    (y, cdf), seconds = best_time(exact, 5)
    speedup = SAMPLES * seconds_per_sample(session, mean, std) / seconds
    sobol_error = abs(np.searchsorted(draws, t, side="right") / SAMPLES - cdf).max()
    errors = (f"{error:.0e}" for error in (y.error.cdf(t).max(), sobol_error))
    return [f"{y.info.work['regions']:,}", f"{seconds * 1e3:.1f}", *errors, f"{speedup:,.1f}"], speedup


def main() -> None:
    rng, speedups, table = np.random.default_rng(0), defaultdict(list), []
    for name, d, spread in CASES:
        std = np.zeros(10)
        std[rng.choice(10, d, replace=False)] = spread
        figures, speedup = race(name, rng.choice(rows()), std)
        speedups[d].append(speedup)
        table.append([name, d, spread, *figures])
    print_table(
        ["Network", "Inputs", "Std", "Regions", "ms", "Stated error", "Sobol's error", "Times faster"], table
    )
    means = ", ".join(f"{geometric_mean(values):.0f}" for values in speedups.values())
    print(f"Geometric means for one, two and three inputs: {means} times faster.")


if __name__ == "__main__":
    main()
