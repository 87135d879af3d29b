"""Zhang and Ching's protocol on our own narrow ResNets of 13, 33 and 65 layers, trained on 8x8 MNIST.

    python -m benchmarks.deep_resnets

Their 33- and 65-layer weights are not public. These networks have their blocks, depths and head, but a quarter
of their channels and a sixteenth of their pixels, so the errors cannot be set beside the published ones.
Finished networks, references and runs are kept, so the command resumes where it stopped.
"""

import itertools
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import pandas as pd
import torch
from torch import Tensor, nn

import pushforward as pf
from benchmarks.checkpoints import Record, command_line, read_images, resume, use_one_thread
from benchmarks.harness import geometric_mean, one_thread_session, print_table, span
from benchmarks.torch_models import Block, fit, normed_conv, sampled_moments, to_onnx
from pushforward.methods import PTPE, Method
from pushforward.results.distances import moment_distances

ACTIVATIONS = {"relu": nn.ReLU, "gelu": nn.GELU, "tanh": nn.Tanh}
# The blocks in each of the three stacks, by the number of 3x3 convolutions.
BLOCKS = {13: (3, 2, 1), 33: (3, 10, 3), 65: (4, 25, 3)}
WIDTHS = (4, 16, 64)
SIDE = 8
# Of pixels from 0 to 255.
VARIANCES = (1, 10, 100, 1000)
METHODS: dict[str, str | Method] = {
    **{f"PTPE {order}": PTPE(order) for order in (1, 2, 3)},
    **{name: name for name in ("linearization", "adf", "auto")},
}
ERRORS = {"wasserstein": "Relative W2", "mean": "Error of the mean", "cov": "Error of the covariance"}
REFERENCE = "reference"


class Settings(NamedTuple):
    """`points` is the size of each reference, and `tol` goes to auto."""

    steps: int
    points: int
    tol: float


FULL, QUICK = Settings(400, 2**16, 0.03), Settings(2, 2**9, 0.2)


def small_digits(part: str, quick: bool) -> tuple[Tensor, Tensor]:
    """The middle 24x24 pixels, averaged in squares: [rows, 64] from 0 to 255, and labels."""
    pixels, labels = read_images("mnist", part, quick)
    middle = pixels.view(-1, 1, 28, 28)[..., 2:-2, 2:-2]
    return 255 * nn.functional.adaptive_avg_pool2d(middle, SIDE).flatten(1), labels


def resnet(depth: int, activation: nn.Module) -> nn.Sequential:
    widths = [width for width, count in zip(WIDTHS, BLOCKS[depth], strict=True) for _ in range(count)]
    sizes = itertools.pairwise([WIDTHS[0], *widths])
    return nn.Sequential(
        nn.Unflatten(1, (1, SIDE, SIDE)),
        normed_conv(1, WIDTHS[0], 3, padding=1),
        activation,
        *(Block(*size, activation, gain=len(widths) ** -0.5) for size in sizes),
        nn.Flatten(),
        nn.Linear(WIDTHS[0] * SIDE**2, 10),
    )


def trained(activation: str, depth: int, steps: int, quick: bool) -> Record:
    """The network in ONNX, its test accuracy, and the first test image. Images are centred, not scaled."""
    (images, labels), (test, test_labels) = (small_digits(part, quick) for part in ("train", "test"))
    images, test = images - images.mean(), test - images.mean()
    torch.manual_seed(0)
    model = resnet(depth, ACTIVATIONS[activation]())
    fit(model, images, labels, steps)
    file = to_onnx(model, test[:1])
    logits = one_thread_session(file).run(None, {"input": test.numpy()})[0]
    accuracy = np.mean(logits.argmax(axis=1) == test_labels.numpy())
    return {"onnx": np.frombuffer(file, np.uint8), "accuracy": accuracy, "image": test[0].double().numpy()}


def reference(network: Record, variance: int, points: int) -> Record:
    session = one_thread_session(network["onnx"].tobytes())
    return sampled_moments(session, network["image"], variance**0.5, points)._asdict()


def predictions(network: Record, tol: float) -> Record:
    """Means, covariances and CPU seconds, each [variances, methods, ...]. Loading and compiling are not timed."""
    net = pf.load(onnx.load_from_string(network["onnx"].tobytes()))

    def run(variance: int, method: str | Method) -> Record:
        start = time.process_time()
        y = pf.propagate(net, pf.Normal(network["image"], std=variance**0.5), method, tol)
        return {"mean": y.mean(), "cov": y.cov(), "by": y.info.method, "seconds": time.process_time() - start}

    for method in METHODS.values():
        run(VARIANCES[0], method)
    runs = [[run(variance, method) for method in METHODS.values()] for variance in VARIANCES]
    return {key: [[found[key] for found in row] for row in runs] for key in runs[0][0]}


def measure(activation: str, depth: int, folder: Path, quick: bool) -> Iterator[Record]:
    """A record for each noise level and method of one network. That of the reference holds its own noise."""
    steps, points, tol = QUICK if quick else FULL
    name, design = f"{activation}{depth}", (BLOCKS[depth], WIDTHS, SIDE, steps)
    network = resume(folder, name, design, partial(trained, activation, depth, steps, quick))
    truths = [
        resume(folder, f"{name}-reference{v}", (design, points), partial(reference, network, v, points))
        for v in VARIANCES
    ]
    found = resume(folder, f"{name}-methods", (design, tol, *METHODS), partial(predictions, network, tol))
    spent = sum(float(record["cpu_seconds"]) for record in (network, found, *truths))
    about = {"f": activation, "Layers": depth, "accuracy": float(network["accuracy"]), "spent": spent}
    for v, (variance, truth) in enumerate(zip(VARIANCES, truths, strict=True)):
        case = about | {"Noise variance": variance}
        noise = dict(zip(("mean", "cov", "wasserstein"), truth["noise"], strict=True))
        yield case | noise | {"method": REFERENCE, "seconds": float(truth["cpu_seconds"])}
        for m, method in enumerate(METHODS):
            errors = moment_distances(found["mean"][v, m], found["cov"][v, m], truth["mean"], truth["cov"])
            timed = {"method": method, "by": found["by"][v, m], "seconds": found["seconds"][v, m]}
            yield case | errors._asdict() | timed


def print_pivot(records: pd.DataFrame, title: str, value: str, by: list[str]) -> None:
    """Geometric means of `value`, with a column for each method."""
    table = records.pivot_table(value, by, "method", geometric_mean, sort=False)[[*METHODS, REFERENCE]]
    print(f"{title}:\n")
    print_table([*by, *table], ([*key, *(f"{cell:.3g}" for cell in row)] for key, row in table.iterrows()))


def print_details(records: pd.DataFrame) -> None:
    networks = records.groupby(["f", "Layers"], sort=False)[["accuracy", "spent"]].first()
    print_table(
        ["f", "Layers", "Test accuracy", "CPU seconds in all"],
        ([*key, f"{row.accuracy:.1%}", f"{row.spent:.0f}"] for key, row in networks.iterrows()),
    )
    for value, title in ERRORS.items():
        print_pivot(records, title, value, ["f", "Layers", "Noise variance"])
    print_pivot(
        records, "CPU seconds, geometric mean over activations", "seconds", ["Layers", "Noise variance"]
    )


def report(records: pd.DataFrame) -> None:
    print_pivot(
        records, "Relative W2, geometric mean over activations", "wasserstein", ["Layers", "Noise variance"]
    )
    w2 = records.pivot_table("wasserstein", ["f", "Layers", "Noise variance"], "method")
    seconds = records.pivot_table("seconds", "Layers", "method", geometric_mean)
    chosen = ", ".join(f"`{name}`" for name in records.loc[records["method"] == "auto", "by"].unique())
    print(
        f"Test accuracy: {records['accuracy'].min():.1%} to {records['accuracy'].max():.1%}. "
        f"Order 3 is worse than order 2 in {sum(w2['PTPE 3'] > w2['PTPE 2'])} of {len(w2)} cases. "
        f"CPU seconds, by depth: PTPE {span(seconds['PTPE 3'])}; `auto` {span(seconds['auto'])}, with {chosen}."
    )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = command_line(__doc__)
    parser.add_argument("--activations", nargs="+", choices=ACTIVATIONS, default=list(ACTIVATIONS))
    parser.add_argument("--depths", nargs="+", type=int, choices=BLOCKS, default=list(BLOCKS))
    parser.add_argument("--details", action="store_true", help="every error, for each activation")
    options = parser.parse_args(arguments)
    folder = options.output / ("deep_resnets-quick" if options.quick else "deep_resnets")
    networks = itertools.product(options.activations, options.depths)
    records = pd.DataFrame(record for each in networks for record in measure(*each, folder, options.quick))
    if options.details:
        print_details(records)
    report(records)


if __name__ == "__main__":
    use_one_thread()
    main()
