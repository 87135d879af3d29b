"""Joint 25 x 25 x 25 histograms of the PLT authors' cases, against 2^20 Sobol samples through onnxruntime."""

from collections import defaultdict

import onnx

import pushforward as pf
from benchmarks.checkpoints import use_one_thread
from benchmarks.harness import best_time, data_folder, geometric_mean, print_table
from benchmarks.joint_cases import Case, Histogram, Sampler, authors_cases

CASES_EACH = 2


def race(case: Case) -> tuple[list[object], float]:
    """A table row, with L1 distances from 2^24 samples, and how many times faster PLT is."""
    net, sampler = pf.load(onnx.load_from_string(case.model)), Sampler(case)
    edges = sampler.edges()
    masses, seconds = best_time(
        lambda: pf.propagate(net, case.law, method="plt", tol=1e-4).histogram([*edges])
    )
    sampled, sobol_seconds = best_time(lambda: Histogram(sampler, edges, seed=1).extend(2**20).masses())
    reference = Histogram(sampler, edges, seed=2).extend(2**24).masses()
    distances = (f"{abs(each - reference).sum():.0e}" for each in (masses, sampled))
    speedup = sobol_seconds / seconds
    row = [case.name, len(case.law.uncertain), f"{seconds * 1e3:.1f}", *distances, f"{case.published:.3f}"]
    return [*row, f"{speedup:.1f}"], speedup


def main() -> None:
    use_one_thread()
    kinds = defaultdict(list)
    for name in ("iris", "wine"):
        for case in authors_cases(data_folder() / "plt" / name):
            kinds[name, len(case.law.uncertain)].append(case)
    rows, speedups = zip(
        *(race(case) for kind in sorted(kinds) for case in kinds[kind][:CASES_EACH]), strict=True
    )
    print_table(["Case", "Inputs", "ms", "L1, PLT", "L1, Sobol", "L1, the authors'", "Times faster"], rows)
    print(f"Geometric mean: {geometric_mean(speedups):.1f} times faster.")


if __name__ == "__main__":
    main()
