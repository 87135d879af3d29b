"""The VAE's three objectives on MNIST at equal CPU time, all scored by one sampled ELBO.

    python -m benchmarks.vae [--seconds 25]

Finished models are kept, so the command resumes where it stopped.
"""

import math
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from matplotlib.figure import Figure
from torch import Tensor

from benchmarks.checkpoints import Record, command_line, read_images, resume, use_one_thread
from benchmarks.harness import print_table
from pushforward.nn import VAE
from pushforward.nn.moments import Covariance
from pushforward.nn.training import shuffled_batches
from pushforward.nn.vae import Objective

LATENT_SIZES = (2, 5, 10, 20)
MODELS: dict[str, tuple[Objective, Covariance]] = {
    "Ordinary": ("sampled", "diagonal"),
    "Expected": ("expected", "full"),
    "At the mean": ("at_mean", "diagonal"),
}
SAME_STEPS = "Ordinary, as many steps as Expected"


class Training(NamedTuple):
    """Training ends at `seconds` of CPU time or at `steps`; the rate falls to zero there along a cosine."""

    hidden: int
    seconds: float = math.inf
    steps: float = math.inf
    batch_size: int = 100
    learning_rate: float = 0.003


def fit(model: VAE, images: Tensor, training: Training, generator: torch.Generator) -> int:
    """Train in place, and return the number of steps."""
    optimiser = torch.optim.Adam(model.parameters(), fused=True)
    batches = shuffled_batches(len(images), training.batch_size, generator)
    start, steps, spent = time.process_time(), 0, 0.0
    while spent < 1:
        optimiser.param_groups[0]["lr"] = training.learning_rate * 0.5 * (1 + math.cos(math.pi * spent))
        model.loss(images[next(batches)], generator).backward()
        optimiser.step()
        optimiser.zero_grad()
        steps += 1
        spent = max((time.process_time() - start) / training.seconds, steps / training.steps)
    return steps


def run(images: Tensor, test: Tensor, latent: int, name: str, training: Training) -> Record:
    generator, (objective, covariance) = torch.manual_seed(0), MODELS[name]
    model = VAE(784, latent, training.hidden, objective=objective, covariance=covariance)
    steps = fit(model, images, training, generator)
    chunks = test.split(100)
    with torch.no_grad():
        return {
            "steps": steps,
            "elbo": torch.cat([model.elbo(x, 8, generator) for x in chunks]).mean().item(),
            "objective": -torch.stack([model.loss(x, generator) for x in chunks]).mean().item(),
            "error": model.reconstruction_error(test).mean().item(),
        }


def run_size(
    images: Tensor, test: Tensor, latent: int, training: Training, folder: Path
) -> dict[str, Record]:
    def resumed(name: str, limits: Training) -> Record:
        job = partial(run, images, test, latent, name, limits)
        return resume(folder, f"{MODELS[name][0]}-{latent}", (MODELS[name], limits), job)

    records = {name: resumed(name, training) for name in MODELS}
    same_steps = Training(training.hidden, steps=int(records["Expected"]["steps"]))
    return records | {SAME_STEPS: resumed("Ordinary", same_steps)}


def plot(results: dict[int, dict[str, Record]], path: Path) -> None:
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    labels = {"elbo": "Sampled test ELBO (nats)", "error": "Reconstruction error"}
    for axes, (key, label) in zip(figure.subplots(1, 2), labels.items(), strict=True):
        for name in [*MODELS, SAME_STEPS]:
            values = [records[name][key] for records in results.values()]
            axes.plot(list(results), values, ":" if name == SAME_STEPS else "-", marker=".", label=name)
        axes.set(xlabel="Latent size", ylabel=label, xticks=list(results))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(path, dpi=90)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = command_line(__doc__)
    parser.add_argument("--seconds", type=float, default=25.0, help="the CPU time that each model trains for")
    options = parser.parse_args(arguments)
    folder = options.output / ("vae-quick" if options.quick else "vae")
    training = Training(8, steps=2) if options.quick else Training(500, options.seconds)
    images, test = (read_images("mnist", part, options.quick)[0] for part in ("train", "test"))
    results = {latent: run_size(images, test, latent, training, folder) for latent in LATENT_SIZES}
    print_table(
        ["Latent size", "Model", "Steps", "Sampled ELBO", "Own objective", "Reconstruction error"],
        (
            [latent, name, r["steps"], f"{r['elbo']:.1f}", f"{r['objective']:.1f}", f"{r['error']:.2f}"]
            for latent, records in results.items()
            for name, r in records.items()
        ),
    )
    plot(results, folder / "vae.png")


if __name__ == "__main__":
    use_one_thread()
    main()
