"""How often the stated 95% errors hold after adaptive stopping, against 2^23 points through onnxruntime.

python -m benchmarks.coverage
"""

import numpy as np

import pushforward as pf
from benchmarks.harness import print_table
from benchmarks.many import LEVELS, Case, cases

TOL = 3e-3
RUNS = {"auto": 100, "monte_carlo": 10, "lines": 25}
COLUMNS = ["CDF", "Mean", "Std", "Quantiles", "Class probabilities", "CDF error within tol"]


def held(case: Case, reference: np.ndarray, method: str) -> np.ndarray:
    """For each run, the share of answers in each of `COLUMNS`. The output is read as a logit for classes."""
    cdf, quantiles = (reference[:, None] <= case.thresholds).mean(axis=0), np.quantile(reference, LEVELS)
    mean, std, positive = reference.mean(), reference.std(), np.mean(1 / (1 + np.exp(-reference)))
    shares = []
    for seed in range(RUNS[method]):
        y = pf.propagate(case.net, pf.Normal(case.mean, std=case.std), method, TOL, seed)
        first, error = y[0], y[0].error
        shares.append(
            [
                np.mean(abs(first.cdf(case.thresholds) - cdf) <= error.cdf(case.thresholds)),
                abs(first.mean() - mean) <= error.mean(),
                abs(first.std() - std) <= error.std(),
                np.mean(abs(first.ppf(LEVELS) - quantiles) <= error.ppf(LEVELS)),
                abs(y.class_probabilities()[1] - positive) <= y.error.class_probabilities()[1],
                np.mean(error.cdf(case.thresholds) <= TOL),
            ]
        )
    return np.array(shares)


def main() -> None:
    shares: dict[str, list[np.ndarray]] = {method: [] for method in RUNS}
    for case in cases():
        reference = case.outputs(2**23, seed=100)
        for method, found in shares.items():
            found.extend(held(case, reference, method))
    print_table(
        ["Method", "Runs", *COLUMNS],
        (
            [method, len(found), *(f"{s:.1%}" for s in np.mean(found, axis=0))]
            for method, found in shares.items()
        ),
    )


if __name__ == "__main__":
    main()
