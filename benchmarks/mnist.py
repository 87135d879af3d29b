"""MNIST under rotation and against FashionMNIST: DVI beside a plain network, dropout and an ensemble.

    python -m benchmarks.mnist

Finished networks are kept, so the command resumes where it stopped.
"""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy import ndimage, special
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn

from benchmarks.checkpoints import Record, command_line, read_images, resume, use_one_thread
from benchmarks.harness import print_table
from pushforward.nn import Categorical, FixedPrior, Moments
from pushforward.nn.perceptron import perceptron
from pushforward.nn.training import Rows, Schedule, VariationalModel, shuffled_batches, train

ANGLES = (0, 15, 30, 45, 60, 75, 90, 120, 150, 180)
WIDTH = 512
# Ten passes over the 54,000 training images. Dropout gets twice as many.
SCHEDULE = Schedule(steps=2100, batch_size=256, learning_rate=0.002)
KL_WEIGHT = 0.1
MEMBERS = 5
DROPOUT_PASSES = 10


class Images(NamedTuple):
    """`shifted` [angles + 1, rows, 784] holds the test images at each angle, then FashionMNIST's."""

    training: Rows
    validation: Rows
    shifted: Tensor
    labels: np.ndarray


def load_images(quick: bool) -> Images:
    rows = Rows(*read_images("mnist", "train", quick))
    order = torch.randperm(rows.size, generator=torch.Generator().manual_seed(0))
    test, labels = read_images("mnist", "test", quick)
    shifted = [*(rotated(test, angle) for angle in ANGLES), read_images("fashion_mnist", "test", quick)[0]]
    held_out = rows.size // 10
    return Images(
        rows.take(order[held_out:]), rows.take(order[:held_out]), torch.stack(shifted), labels.numpy()
    )


def rotated(images: Tensor, angle: float) -> Tensor:
    """Bilinear, with zeros outside. Rotation is linear, so only the 784 unit images are turned."""
    units = np.eye(784, dtype=np.float32).reshape(784, 28, 28)
    turned = ndimage.rotate(units, angle, axes=(1, 2), reshape=False, order=1, mode="grid-constant")
    return images @ torch.from_numpy(turned).flatten(1)


def run_dvi(images: Images, width: int, schedule: Schedule) -> Record:
    generator, start = torch.Generator().manual_seed(0), time.process_time()
    network, likelihood = perceptron([784, width, width, 10], "relu", "diagonal", generator), Categorical()
    model = VariationalModel(network, likelihood, FixedPrior(gain=2))
    train(model, images.training, images.validation, schedule, generator)

    def predict(x: Tensor) -> Tensor:
        logits = network(x)
        return likelihood.probabilities(Moments(logits.mean.double(), cov=logits.cov.double())).log()

    return predictions(predict, images, start)


def run_plain(images: Images, width: int, schedule: Schedule, dropout: float, seed: int) -> Record:
    """A network of the same shape with the same rates. With dropout, it stays on in prediction."""
    generator, start = torch.manual_seed(seed), time.process_time()
    hidden = [[nn.Linear(fan_in, width), nn.ReLU(), nn.Dropout(dropout)] for fan_in in (784, width)]
    network = nn.Sequential(*hidden[0], *hidden[1], nn.Linear(width, 10))
    optimiser = torch.optim.Adam(network.parameters(), fused=True)
    batches = shuffled_batches(images.training.size, schedule.batch_size, generator)
    for step in range(1, schedule.steps + 1):
        x, y = images.training.take(next(batches))
        optimiser.param_groups[0]["lr"] = schedule.rate_at(step)
        nn.functional.cross_entropy(network(x), y).backward()
        optimiser.step()
        optimiser.zero_grad()

    def predict(x: Tensor) -> Tensor:
        passes, first = DROPOUT_PASSES if dropout else 1, network[:2](x)
        draws = torch.stack([network[2:](first).log_softmax(-1) for _ in range(passes)])
        return draws.logsumexp(0) - math.log(passes)

    return predictions(predict, images, start)


@torch.no_grad()
def predictions(predict: Callable[[Tensor], Tensor], images: Images, start: float) -> Record:
    seconds = time.process_time() - start
    log_p = torch.cat([predict(x) for x in images.shifted.flatten(0, 1).split(250)])
    return {
        "training_seconds": seconds,
        "log_p": log_p.unflatten(0, images.shifted.shape[:2]).float().numpy(),
    }


def run_all(images: Images, folder: Path, quick: bool) -> dict[str, Record]:
    width, schedule = (8, replace(SCHEDULE, steps=2)) if quick else (WIDTH, SCHEDULE)

    def run(name: str, job: Callable[..., Record], *settings: object) -> Record:
        return resume(folder, name, (width, *settings, ANGLES), partial(job, images, width, *settings))

    dvi = run("dvi", run_dvi, replace(schedule, kl_weight=KL_WEIGHT))
    dropout = run("dropout", run_plain, replace(schedule, steps=2 * schedule.steps), 0.5, 0)
    members = [run(f"plain-{seed}", run_plain, schedule, 0.0, seed) for seed in range(MEMBERS)]
    ensemble = {
        "log_p": special.logsumexp([member["log_p"] for member in members], axis=0) - math.log(MEMBERS),
        "training_seconds": sum(member["training_seconds"] for member in members),
    }
    return {"DVI": dvi, "Plain": members[0], "Dropout": dropout, f"Ensemble of {MEMBERS}": ensemble}


def measure(log_p: np.ndarray, labels: np.ndarray) -> Record:
    """Scores at each angle, and how the entropy tells FashionMNIST from the upright digits."""
    p, truth = np.exp(log_p.astype(float)), np.eye(10)[labels]
    entropy = special.entr(p[[0, -1]]).sum(-1)
    return {
        "Accuracy": (p[:-1].argmax(-1) == labels).mean(-1),
        "Brier score": np.square(p[:-1] - truth).sum(-1).mean(-1),
        "Log-likelihood": log_p[:-1, np.arange(len(labels)), labels].mean(-1),
        "entropy": entropy,
        "auroc": roc_auc_score(np.repeat([0, 1], len(labels)), entropy.ravel()),
    }


def report(records: dict[str, Record], scores: dict[str, Record]) -> None:
    print_table(
        ["Model", "Accuracy", "Entropy, MNIST", "Entropy, FashionMNIST", "AUROC", "Training CPU seconds"],
        (
            [
                name,
                f"{score['Accuracy'][0]:.2%}",
                *(f"{value:.3f}" for value in (*score["entropy"].mean(1), score["auroc"])),
                f"{records[name]['training_seconds']:.0f}",
            ]
            for name, score in scores.items()
        ),
    )
    for key in ("Brier score", "Log-likelihood"):
        print_table(
            [key, *(f"{angle}°" for angle in ANGLES)],
            ([name, *(f"{value:.3f}" for value in score[key])] for name, score in scores.items()),
        )


def plot(scores: dict[str, Record], path: Path) -> None:
    figure = Figure(figsize=(8, 5.5), layout="constrained")
    *by_angle, fashion = figure.subplots(2, 2).flat
    for axes, key in zip(by_angle, ("Accuracy", "Brier score", "Log-likelihood"), strict=True):
        for name, score in scores.items():
            axes.plot(ANGLES, score[key], marker=".", label=name)
        axes.set(xlabel="Rotation (degrees)", ylabel=key)
    for score in scores.values():
        fashion.ecdf(score["entropy"][1])
    fashion.set(xlabel="Entropy on FashionMNIST (nats)", ylabel="Share of images below")
    by_angle[0].legend()
    figure.savefig(path, dpi=90)


def main(arguments: Sequence[str] | None = None) -> None:
    options = command_line(__doc__).parse_args(arguments)
    folder = options.output / ("mnist-quick" if options.quick else "mnist")
    images = load_images(options.quick)
    records = run_all(images, folder, options.quick)
    scores = {name: measure(record["log_p"], images.labels) for name, record in records.items()}
    report(records, scores)
    plot(scores, folder / "mnist.png")


if __name__ == "__main__":
    use_one_thread()
    main()
