"""Five to ten uncertain inputs: `auto` against Sobol points through onnxruntime, at equal error.

python -m benchmarks.many
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnxruntime

import pushforward as pf
from benchmarks.harness import best_time, geometric_mean, print_table, seconds_per_sample, sobol_outputs
from benchmarks.surrogates import rows, surrogate

TOL = 3e-4
LEVELS = [0.025, 0.25, 0.5, 0.75, 0.975]
# The network, how many inputs are uncertain, and their standard deviation.
CASES = [
    ("relu16x2", 10, 0.2),
    ("relu50x2", 5, 0.1),
    ("relu50x2", 5, 0.3),
    ("relu50x2", 10, 0.03),
    ("relu50x2", 10, 0.1),
    ("relu50x2", 10, 0.3),
    ("relu128x3", 10, 0.1),
    ("tanh50x2", 10, 0.2),
]


class Case(NamedTuple):
    """A problem, with its CDF at `thresholds` by the competitor's own sampling."""

    name: str
    net: pf.Network
    session: onnxruntime.InferenceSession
    mean: np.ndarray
    std: np.ndarray
    thresholds: np.ndarray

    def outputs(self, n: int, seed: int) -> np.ndarray:
        return sobol_outputs(self.session, self.mean, self.std, n, seed)[:, 0].astype(float)

    def sampled_cdf(self, n: int, seed: int) -> np.ndarray:
        return (self.outputs(n, seed)[:, None] <= self.thresholds).mean(axis=0)


def cases() -> Iterator[Case]:
    for k, (model, count, spread) in enumerate(CASES):
        path, std = surrogate(model), spread * (np.random.default_rng(k).permutation(10) < count)
        session, mean = onnxruntime.InferenceSession(path), rows()[40 * k]
        thresholds = np.quantile(sobol_outputs(session, mean, std, 2**14).astype(float), LEVELS)
        yield Case(f"{model}, {count} inputs, std {spread}", pf.load(path), session, mean, std, thresholds)


def worst_error(answers: list[np.ndarray], truth: np.ndarray) -> float:
    """The root mean square, over runs, of the largest error at any threshold."""
    return float(np.sqrt(np.mean(abs(np.array(answers) - truth).max(axis=1) ** 2)))


def speedup(case: Case) -> tuple[list[str], float]:
    """A table row, and its ratio. Sobol's size for our error comes from a power law fitted to three sizes."""
    truth = np.mean([case.sampled_cdf(2**23, seed) for seed in (100, 101)], axis=0)
    sizes = [2**10, 2**14, 2**18]
    errors = [worst_error([case.sampled_cdf(n, seed) for seed in range(12)], truth) for n in sizes]

    def ours(seed: int) -> pf.Marginal:
        y = pf.propagate(case.net, pf.Normal(case.mean, std=case.std), tol=TOL, seed=seed)[0]
        y.cdf(case.thresholds)
        return y

    runs = [best_time(lambda seed=seed: ours(seed), repeats=2) for seed in range(8)]
    error = worst_error([y.cdf(case.thresholds) for y, _ in runs], truth)
    needed = np.exp(np.polyval(np.polyfit(np.log(errors), np.log(sizes), 1), np.log(max(error, TOL / 2))))
    seconds = np.median([seconds for _, seconds in runs])
    ratio = needed * seconds_per_sample(case.session, case.mean, case.std) / seconds
    return [case.name, runs[0][0].info.method, f"{error:.1e}", f"{seconds * 1e3:.0f}", f"{ratio:.1f}"], float(
        ratio
    )


def main() -> None:
    table, ratios = zip(*map(speedup, cases()), strict=True)
    print_table(["Case", "Method", "CDF error", "ms", "Times faster"], table)
    print(f"Geometric mean: {geometric_mean(ratios):.1f} times faster.")


if __name__ == "__main__":
    main()
