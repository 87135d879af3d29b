"""Joint 25 x 25 x 25 histograms of the PLT authors' cases, against 2^20 Sobol samples through onnxruntime."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from scipy.special import ndtri
from scipy.stats import qmc

import pushforward as pf
from benchmarks.harness import best_time, data_folder, geometric_mean

BINS, CHUNK, CASES_EACH = 25, 2**14, 2


def sobol_histogram(
    session: onnxruntime.InferenceSession, case: dict[str, Any], edges: np.ndarray, samples: int, seed: int
) -> np.ndarray:
    """Equal shares of Sobol points for each component, counted in even bins."""
    centres, root = np.array(case["centres"]), np.linalg.cholesky(case["kernel_covariance"])
    points, counts = qmc.Sobol(len(root), seed=seed), np.zeros((BINS + 2) ** 3)
    x = np.tile(np.float32(case["features"]), (CHUNK, 1))
    for start in range(0, samples, CHUNK):
        component = np.arange(start, start + CHUNK) * len(centres) // samples
        x[:, case["uncertain"]] = centres[component] + ndtri(points.random(CHUNK).clip(1e-12)) @ root.T
        steps = (session.run(None, {"input": x})[0] - edges[:, 0]) / (edges[:, 1] - edges[:, 0])
        cell = (steps + 1).clip(0, BINS + 1).astype(int) @ [(BINS + 2) ** 2, BINS + 2, 1]
        counts += np.bincount(cell, minlength=len(counts))
    return counts.reshape((BINS + 2,) * 3)[1:-1, 1:-1, 1:-1] / samples


def race(model: Path, case: dict[str, Any]) -> tuple[float, float, float, float]:
    """PLT's seconds, the L1 distances of PLT and Sobol from 2^24 samples, and how many times faster PLT is."""
    net, session = pf.load(model), onnxruntime.InferenceSession(model)
    blanks = pf.GaussianMixture(case["centres"], case["kernel_covariance"])
    law = pf.Partial(case["features"], case["uncertain"], blanks)
    draws = net(law.sample(2**16))
    edges = np.linspace(draws.min(0), draws.max(0), BINS + 1).T
    masses, seconds = best_time(lambda: pf.propagate(net, law, method="plt", tol=1e-4).histogram(edges))
    sampled, sobol_seconds = best_time(lambda: sobol_histogram(session, case, edges, 2**20, 0))
    reference = sobol_histogram(session, case, edges, 2**24, 1)
    return seconds, abs(masses - reference).sum(), abs(sampled - reference).sum(), sobol_seconds / seconds


def main() -> None:
    print("| Case | Inputs | ms | L1, PLT | L1, Sobol | L1, the authors' | Times faster |")
    print("| --- " * 7 + "|")
    speedups = []
    for name in ("iris", "wine"):
        folder, by_dimension = data_folder() / "plt" / name, defaultdict(list)
        for case in json.loads((folder / "cases.json").read_text())["cases"]:
            by_dimension[len(case["uncertain"])].append(case)
        for d, cases in sorted(by_dimension.items()):
            for case in cases[:CASES_EACH]:
                seconds, ours, sobol, speedup = race(folder / "model.onnx", case)
                speedups.append(speedup)
                figures = (
                    f"{seconds * 1e3:.1f} | {ours:.0e} | {sobol:.0e} | {case['reported']['plt']['l1']:.3f}"
                )
                print(f"| {case['id']} | {d} | {figures} | {speedup:.1f} |", flush=True)
    print(f"\nGeometric mean: {geometric_mean(speedups):.1f}")


if __name__ == "__main__":
    main()
