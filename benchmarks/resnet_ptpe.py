"""Gaussian methods on Zhang and Ching's CIFAR-10 ResNets, beside their published results.

A full-covariance run takes up to a minute. Finished runs are kept, so the script resumes where it stopped.
"""

import argparse
import itertools
import json
import resource
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import pushforward as pf
from benchmarks.checkpoints import Record, print_table, resume
from benchmarks.harness import OUTPUT, best_time, data_folder
from pushforward.methods import PTPE, Method
from pushforward.results.distances import moment_distances

# Each method, and the names of the published predictions that may stand beside it, best first.
METHODS: dict[str, tuple[str | Method, tuple[str, ...]]] = {
    **{f"ptpe{order}": (PTPE(order), (f"ptpe{order}_8term", f"ptpe{order}")) for order in (1, 2, 3)},
    "diagonal": (PTPE(covariance="diagonal"), ()),
    "hermite": ("hermite", ()),
    "adf": ("adf", ("frey_hinton", "wang")),
    "linearization": ("linearization", ("jacobian",)),
    "unscented": ("unscented", ()),
    "active_subspace": ("active_subspace", ()),
}
NETWORKS, VARIANCES = ("relu", "gelu", "tanh"), (1, 10, 100, 1000)


def run(folder: Path, network: str, variance: int, method: str) -> Record:
    path, image = folder / f"resnet13_{network}.onnx", np.load(folder / "image.npy").astype(float)
    session, batch = onnxruntime.InferenceSession(path), np.tile(np.float32(image), (16, 1, 1, 1))
    one_pass = best_time(lambda: session.run(None, {"input": batch}), 10)[1] / len(batch)
    net, law = pf.load(path), pf.Normal(image, std=variance**0.5)
    y, seconds = best_time(lambda: pf.propagate(net, law, METHODS[method][0]), 1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return {"mean": y.mean(), "cov": y.cov(), "passes": seconds / one_pass, "peak": peak}


def distance(found: Record, reference: dict[str, Any]) -> float:
    moments = (np.array(source[name]) for source in (found, reference) for name in ("mean", "cov"))
    return moment_distances(*moments).wasserstein


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--network", nargs="+", choices=NETWORKS, default=["gelu"])
    parser.add_argument("--variance", nargs="+", type=int, choices=VARIANCES, default=[10])
    parser.add_argument("--method", nargs="+", choices=METHODS, default=["ptpe3"])
    parser.add_argument(
        "--output", type=Path, default=OUTPUT / "resnet_ptpe", help="the folder of finished runs"
    )
    options, folder, rows = parser.parse_args(), data_folder() / "ptpe", []
    published = json.loads((folder / "published.json").read_text())["networks"]
    for case in itertools.product(options.network, options.variance, options.method):
        network, variance, method = case
        found = resume(options.output, "-".join(map(str, case)), case, partial(run, folder, *case))
        entry = published[f"resnet13_{network}"]["noise_variance"][str(variance)]
        names = [name for name in METHODS[method][1] if name in entry["predictions"]]
        beside = ["", ""]
        if names:
            theirs = entry["predictions"][names[0]]
            beside = [f"{theirs['relative_w2']:.3g} ({names[0]})", f"{distance(found, theirs):.1e}"]
        error = f"{distance(found, entry['reference']):.3g}"
        rows.append([*case, error, *beside, f"{found['passes']:,.0f}", f"{found['peak']:.1f}"])
    errors = ["Error", "Published error", "Distance to published"]
    print_table(
        ["Network", "Noise variance", "Method", *errors, "ONNX Runtime passes", "Peak GiB so far"], rows
    )
    print("Errors are relative 2-Wasserstein distances to the moments of the authors' 10^7 samples.")
    print("Their Jacobian result for ReLU lets the covariance pass every ReLU unchanged; it is not J S J'.")


if __name__ == "__main__":
    main()
