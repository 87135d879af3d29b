"""The VAE's three objectives on MNIST, compared at equal epochs and at equal CPU time by one sampled ELBO.

    python -m benchmarks.vae [--epochs 40] [--latent 2 10 20] [--expected 2]

Each model is scored as it trains, so one run gives both comparisons. Finished models are kept.
"""

import itertools
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from benchmarks.checkpoints import Record, command_line, read_images, resume, use_one_thread
from benchmarks.harness import print_table
from pushforward.graph import ops
from pushforward.methods.moments.activations import activation_mean
from pushforward.nn import VAE
from pushforward.nn.moments import Covariance
from pushforward.nn.vae import Objective


class Model(NamedTuple):
    label: str
    objective: Objective
    covariance: Covariance


MODELS = {
    "ordinary": Model("Ordinary", "sampled", "diagonal"),
    "at_mean": Model("At the mean", "at_mean", "diagonal"),
    "expected": Model("Expected", "expected", "full"),
}
# The reconstruction errors that Zhang and Ching give after 200 epochs, by latent size.
PUBLISHED = {
    "ordinary": {2: 30.73, 5: 19.47, 10: 11.63, 20: 8.80},
    "at_mean": {2: 26.67, 5: 16.14, 10: 10.24, 20: 6.92},
}
# The ordinary VAE takes about this many epochs in the time of another's one.
ORDINARY_EPOCHS = 5
SCORES = ("epoch", "seconds", "elbo", "objective", "error", "papers_error")


class Training(NamedTuple):
    """Adam at a constant rate. A running average of the weights is scored, which does what a falling rate would."""

    hidden: int
    epochs: int
    epochs_between_scores: int = 5
    batch_size: int = 100
    learning_rate: float = 0.001
    steps_between_averages: int = 20
    decay: float = 0.97


def papers_error(model: VAE, x: Tensor, generator: torch.Generator) -> Tensor:
    """The paper decodes one draw for an ordinary VAE, and takes the propagated mean output for its own."""
    z = model.encode(x)
    if model.objective == "sampled":
        decoded = model.decode(torch.normal(z.mean, z.variance().sqrt(), generator=generator)).sigmoid()
    else:
        logits = model.propagate(z)
        decoded = activation_mean(ops.Smooth("sigmoid"), logits.mean, logits.variance())
    return (decoded - x).square().sum(-1).mean()


@torch.no_grad()
def scores(model: VAE, test: Tensor) -> list[float]:
    generator = torch.Generator().manual_seed(1)
    chunks = [
        [
            model.elbo(x, 4, generator).mean(),
            -model.loss(x, generator),
            model.reconstruction_error(x).mean(),
            papers_error(model, x, generator),
        ]
        for x in test.split(100)
    ]
    return torch.tensor(chunks).mean(0).tolist()


def run(images: Tensor, test: Tensor, latent: int, kind: Model, training: Training) -> Record:
    """A curve for each of SCORES. Scoring is not timed."""
    generator, seconds, curve = torch.manual_seed(0), 0.0, []
    model = VAE(784, latent, training.hidden, objective=kind.objective, covariance=kind.covariance)
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(training.decay))
    optimiser = torch.optim.Adam(model.parameters(), training.learning_rate, fused=True)
    for epoch in range(1, training.epochs + 1):
        torch.set_float32_matmul_precision("medium")
        start = time.process_time()
        for step, rows in enumerate(torch.randperm(len(images)).split(training.batch_size)):
            model.loss(images[rows], generator).backward()
            optimiser.step()
            optimiser.zero_grad()
            if step % training.steps_between_averages == 0:
                average.update_parameters(model)
        seconds += time.process_time() - start
        torch.set_float32_matmul_precision("highest")
        if epoch % training.epochs_between_scores == 0 or epoch == training.epochs:
            curve.append([epoch, seconds, *scores(average.module, test)])
    return dict(zip(SCORES, np.array(curve).T, strict=True))


def row(latent: int, name: str, record: Record, at: int, note: str = "") -> list[str]:
    epoch, seconds, elbo, objective, error, papers = (record[score][at] for score in SCORES)
    published = f" ({PUBLISHED[name][latent]:.2f})" if latent in PUBLISHED.get(name, ()) else ""
    own = record["objective"]
    return [
        f"{latent}",
        MODELS[name].label + note,
        f"{epoch:.0f}",
        f"{seconds:.0f}",
        f"{elbo:.1f}",
        f"{objective:.1f} ({own[at] - own[max(at - 1, 0)]:+.1f})",
        f"{error:.2f}",
        f"{papers:.2f}{published}",
    ]


def rows(latent: int, records: dict[str, Record]) -> list[list[str]]:
    """Each model at its end, and the ordinary one also at their epochs and within the paper's model's time."""
    found = [row(latent, name, r, len(r["epoch"]) - 1) for name, r in records.items() if name != "ordinary"]
    for score, note in (("epoch", ", equal epochs"), ("seconds", ", equal time")):
        within = np.searchsorted(records["ordinary"][score], records["at_mean"][score][-1], "right")
        found.append(row(latent, "ordinary", records["ordinary"], max(int(within) - 1, 0), note))
    return found


def plot(results: dict[int, dict[str, Record]], path: Path) -> None:
    figure = Figure(figsize=(2.4 * len(results) + 0.5, 3), layout="constrained")
    panels = figure.subplots(1, len(results), squeeze=False)[0]
    for axes, (latent, records) in zip(panels, results.items(), strict=True):
        for name, record in records.items():
            colour = f"C{list(MODELS).index(name)}"
            axes.plot(record["seconds"], -record["elbo"], colour, label=MODELS[name].label)
        axes.set(title=f"Latent size {latent}", xlabel="CPU seconds")
    panels[0].set(ylabel="Negative ELBO (nats)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=90)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = command_line(__doc__)
    parser.add_argument("--epochs", type=int, default=40, help="the ordinary VAE gets five times as many")
    parser.add_argument("--latent", nargs="+", type=int, default=[2, 10, 20], help="the latent sizes")
    parser.add_argument(
        "--expected",
        nargs="*",
        type=int,
        default=[2],
        help="those at which the slow Expected model trains too",
    )
    options = parser.parse_args(arguments)
    folder = options.output / ("vae-quick" if options.quick else "vae")
    short = Training(8, 2, 1) if options.quick else Training(500, options.epochs)
    images, test = (read_images("mnist", part, options.quick)[0] for part in ("train", "test"))
    results: dict[int, dict[str, Record]] = {}
    for latent, (name, kind) in itertools.product(options.latent, MODELS.items()):
        if name != "expected" or latent in options.expected:
            training = short._replace(epochs=short.epochs * ORDINARY_EPOCHS) if name == "ordinary" else short
            job = partial(run, images, test, latent, kind, training)
            results.setdefault(latent, {})[name] = resume(
                folder, f"{name}-{latent}", (kind[1:], training), job
            )
    header = ["Latent size", "Model", "Epochs", "CPU seconds", "Sampled ELBO"]
    print_table(
        [*header, "Own objective (last gain)", "Error", "The paper's error (published)"],
        (cells for latent, records in results.items() for cells in rows(latent, records)),
    )
    plot(results, folder / "vae.png")


if __name__ == "__main__":
    use_one_thread()
    main()
