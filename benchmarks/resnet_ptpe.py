"""Zhang and Ching's CIFAR-10 experiment on their own 13-layer ResNets, beside their published results.

A full-covariance run takes about a minute. Finished runs are kept, so the script resumes where it stopped.
"""

import itertools
import json
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

import pushforward as pf
from benchmarks.checkpoints import Record, command_line, resume, use_one_thread
from benchmarks.harness import data_folder, print_table
from pushforward.methods import PTPE, Method
from pushforward.results.distances import MomentDistances, moment_distances

# Each method, and the names of the published predictions that may stand beside it, best first.
METHODS: dict[str, tuple[str | Method, tuple[str, ...]]] = {
    **{f"ptpe{order}": (PTPE(order), (f"ptpe{order}_8term", f"ptpe{order}")) for order in (1, 2, 3)},
    "ptpe3_low_rank": (PTPE(3, "low_rank"), ("ptpe3_8term", "ptpe3")),
    "linearization": ("linearization", ("jacobian",)),
    "adf": ("adf", ("frey_hinton", "wang")),
    "auto": ("auto", ()),
}
NETWORKS, VARIANCES, TOL = ("relu", "gelu", "tanh"), (1, 10, 100, 1000), 0.03
# Low rank takes minutes a case at large noise. resnet_auto.py times it where it is of use.
DEFAULT_METHODS = ("ptpe3", "linearization", "adf", "auto")
_INSTANT = ("linearization", "adf")


def published_case(network: str, variance: int) -> tuple[pf.Network, pf.Law, dict[str, Any]]:
    """The authors' network and image, with their reference moments and predictions."""
    folder = data_folder() / "ptpe"
    entry = json.loads((folder / "published.json").read_text())["networks"][f"resnet13_{network}"]
    law = pf.Normal(np.load(folder / "image.npy"), std=variance**0.5)
    return pf.load(folder / f"resnet13_{network}.onnx"), law, entry["noise_variance"][str(variance)]


def generated_case(network: str, variance: int) -> tuple[pf.Network, pf.Law, dict[str, Any]]:
    """A tiny random stand-in, with sampled reference moments."""
    torch.manual_seed(0)
    activation = {"relu": torch.nn.ReLU, "gelu": torch.nn.GELU, "tanh": torch.nn.Tanh}[network]()
    model = torch.nn.Sequential(
        torch.nn.Conv2d(1, 2, 3), activation, torch.nn.Flatten(), torch.nn.Linear(8, 3)
    )
    net, law = pf.load(model, input_shape=(1, 4, 4)), pf.Normal(np.ones((1, 4, 4)), std=variance**0.5 / 255)
    draws = net(law.sample(20_000))
    return net, law, {"reference": {"mean": draws.mean(0), "cov": np.cov(draws.T)}, "predictions": {}}


def run(net: pf.Network, law: pf.Law, method: str) -> Record:
    y = pf.propagate(net, law, METHODS[method][0], tol=TOL)
    return {"mean": y.mean(), "cov": y.cov()}


def distances(found: Record, reference: dict[str, Any]) -> MomentDistances:
    return moment_distances(
        *(np.array(each[name]) for each in (found, reference) for name in ("mean", "cov"))
    )


def published(method: str, entry: dict[str, Any]) -> list[dict[str, Any]]:
    """The authors' prediction to set beside a method, if they have one."""
    return [entry["predictions"][key] for key in METHODS[method][1] if key in entry["predictions"]][:1]


def error_cell(found: Record, method: str, entry: dict[str, Any], error: str) -> str:
    """One of `MomentDistances`, with the published one in brackets."""
    ours, *theirs = (
        getattr(distances(each, entry["reference"]), error) for each in (found, *published(method, entry))
    )
    return " ".join([f"{ours:.3g}", *(f"({value:.3g})" for value in theirs)])


def main(arguments: Sequence[str] | None = None) -> None:
    parser = command_line(__doc__)
    parser.add_argument("--network", nargs="+", choices=NETWORKS, default=NETWORKS)
    parser.add_argument("--variance", nargs="+", type=int, choices=VARIANCES, default=VARIANCES)
    parser.add_argument("--method", nargs="+", choices=METHODS, default=DEFAULT_METHODS)
    parser.add_argument("--error", choices=MomentDistances._fields, default="wasserstein")
    options, rows = parser.parse_args(arguments), []
    timed = [method for method in options.method if method not in _INSTANT]
    for network, variance in itertools.product(options.network, options.variance):
        net, law, entry = (generated_case if options.quick else published_case)(network, variance)
        found = {}
        for method in options.method:
            name, job = f"{network}-{variance}-{method}", partial(run, net, law, method)
            found[method] = resume(options.output / "resnet_ptpe", name, (options.quick, TOL), job)
        errors = (error_cell(record, method, entry, options.error) for method, record in found.items())
        rows.append(
            [network, variance, *errors, *(f"{found[method]['cpu_seconds']:.3g}" for method in timed)]
        )
    print_table(["Network", "Noise", *options.method, *(f"CPU s, {method}" for method in timed)], rows)


if __name__ == "__main__":
    use_one_thread()
    main()
