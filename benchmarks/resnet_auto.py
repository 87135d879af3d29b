"""What `auto`, full PTPE and low-rank PTPE cost on Zhang and Ching's CIFAR-10 ResNets, on all cores.

Times are in passes through ONNX Runtime. Each case has a process of its own, so that its peak memory is its own.
"""

import multiprocessing
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import onnxruntime

import pushforward as pf
from benchmarks.harness import best_time, data_folder, peak_gib, print_table, span
from benchmarks.resnet_ptpe import NETWORKS, TOL, distances, generated_case, published, published_case

# The method, the network and the variance of the noise. Above 10, low rank takes minutes a case.
CASES = [
    *(("auto", *case) for case in [("relu", 1), ("tanh", 10), ("gelu", 100), ("relu", 1000)]),
    ("ptpe", "gelu", 10),
    *(("ptpe_low_rank", network, variance) for network in NETWORKS for variance in (1, 10)),
]
HEADER = ["Method", "Network", "Noise", "W2", "W2 to PTPE-3", "Rank", "CPU s", "Passes", "Peak GiB"]
_BATCH = 16


def seconds_per_pass(network: str) -> float:
    folder = data_folder() / "ptpe"
    session = onnxruntime.InferenceSession(folder / f"resnet13_{network}.onnx")
    batch = {"input": np.tile(np.float32(np.load(folder / "image.npy")), (_BATCH, 1, 1, 1))}
    return best_time(partial(session.run, None, batch), 10)[1] / _BATCH


def measure(method: str, network: str, variance: int) -> tuple[list[object], float]:
    """A table row, and its time in passes. A tiny network goes first, to load the method's code."""
    with warnings.catch_warnings(action="ignore", category=pf.ConvergenceWarning):
        pf.propagate(*generated_case(network, variance)[:2], method, TOL)
    net, law, entry = published_case(network, variance)
    start = time.process_time()
    y, seconds = best_time(partial(pf.propagate, net, law, method, TOL), 1)
    cpu_seconds, peak = time.process_time() - start, peak_gib()
    found, passes = {"mean": y.mean(), "cov": y.cov()}, seconds / seconds_per_pass(network)
    row = [
        method if y.info.converged else f"{method}, **not converged**",
        network,
        variance,
        f"{distances(found, entry['reference']).wasserstein:.3g}",
        "" if method == "auto" else f"{distances(found, published('ptpe3', entry)[0]).wasserstein:.2g}",
        f"{y.info.work['rank']:,}" if "rank" in y.info.work else "",
        f"{cpu_seconds:.1f}",
        f"{round(passes, -2):,.0f}",
        f"{peak:.1f}",
    ]
    return row, passes


def main() -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        found = {case: pool.submit(measure, *case).result() for case in CASES}
    print_table(HEADER, (row for row, _ in found.values()))
    passes: dict[str, list[float]] = {}
    for (method, *_), (_, cost) in found.items():
        passes.setdefault(method, []).append(cost)
    print("In passes: " + "; ".join(f"`{method}` {span(costs)}" for method, costs in passes.items()) + ".")


if __name__ == "__main__":
    main()
