"""Making an MNIST classifier robust to pixel noise: through its moments, or on noisy samples, at equal CPU time.

python -m benchmarks.noise_training [--seconds 15]
"""

import copy
import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim.swa_utils import update_bn

import pushforward as pf
from benchmarks.checkpoints import Record, command_line, read_images, resume, use_one_thread
from benchmarks.harness import print_table

SHAPE, STD, CLEAN_STEPS, TEST_DRAWS = (1, 28, 28), 0.8, 2000, 4
Loss = Callable[[Tensor, Tensor], Tensor]
Fit = Callable[[pf.nn.Moments, Tensor], Tensor]
Images = tuple[Tensor, Tensor]


def perceptron() -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10))


def convolutional() -> nn.Module:
    first = [nn.Conv2d(1, 8, 5, 3), nn.BatchNorm2d(8), nn.ReLU()]
    return nn.Sequential(*first, nn.Conv2d(8, 16, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(144, 10))


def on_samples(model: nn.Module, images: Tensor, std: float = STD) -> Loss:
    model.train()
    return lambda x, y: cross_entropy(model(x + std * torch.randn_like(x)), y)


def on_moments(model: nn.Module, images: Tensor, method: pf.methods.PTPE, fit: Fit) -> Loss:
    update_bn([torch.normal(images[:2000], STD)], model)
    net = pf.load(model.eval(), input_shape=SHAPE, output="logits")

    def loss(x: Tensor, y: Tensor) -> Tensor:
        mean, cov = pf.propagate_moments(net, x, torch.full_like(x, STD**2), method)
        return -fit(pf.nn.Moments(mean, cov=cov), y).mean()

    return loss


def penalised(logits: pf.nn.Moments, y: Tensor) -> Tensor:
    return -cross_entropy(logits.mean, y, reduction="none") - logits.variance().sum(1)


class Recipe(NamedTuple):
    loss_of: Callable[[nn.Module, Tensor], Loss]
    batch_size: int = 64
    learning_rate: float = 0.005


FULL, DIAGONAL = pf.methods.PTPE(), pf.methods.PTPE(covariance="diagonal")
MODELS = {"MLP": perceptron, "CNN": convolutional}
LIKELIHOOD, FIRST = pf.nn.Categorical(), "`log_density`"
FITS = {FIRST: LIKELIHOOD.log_density, "`expected_log_likelihood`": LIKELIHOOD.expected_log_likelihood}
RECIPES = {
    "Noisy samples": Recipe(on_samples),
    **{name: Recipe(partial(on_moments, method=FULL, fit=fit), 16, 0.003) for name, fit in FITS.items()},
    **{
        f"{name}, diagonal": Recipe(partial(on_moments, method=DIAGONAL, fit=fit))
        for name, fit in FITS.items()
    },
    "Cross-entropy plus the variance, diagonal": Recipe(partial(on_moments, method=DIAGONAL, fit=penalised)),
}


def train(model: nn.Module, recipe: Recipe, images: Images, seconds: float, steps: float) -> int:
    """Adam until either limit, with a rate that falls to zero there. Returns the steps taken."""
    (x, y), loss = images, recipe.loss_of(model, images[0])
    optimiser, taken, spent = torch.optim.Adam(model.parameters()), 0, 0.0
    start = time.process_time()
    while spent < 1:
        optimiser.param_groups[0]["lr"] = recipe.learning_rate * (1 + math.cos(math.pi * spent)) / 2
        rows = torch.randint(len(x), (recipe.batch_size,))
        loss(x[rows], y[rows]).backward()
        optimiser.step()
        optimiser.zero_grad()
        taken += 1
        spent = max((time.process_time() - start) / seconds, taken / steps)
    return taken


@torch.no_grad()
def scores(model: nn.Module, test: Images) -> Record:
    (x, y), generator = test, torch.Generator().manual_seed(1)
    model.eval()
    noisy = torch.cat([model(torch.normal(x, STD, generator=generator)) for _ in range(TEST_DRAWS)])
    return {
        "clean": (model(x).argmax(1) == y).double().mean().item(),
        "noisy": (noisy.argmax(1) == y.repeat(TEST_DRAWS)).double().mean().item(),
        "loss": cross_entropy(noisy, y.repeat(TEST_DRAWS)).item(),
    }


def run(start: nn.Module, recipe: Recipe, data: Sequence[Images], seconds: float, steps: float) -> Record:
    torch.manual_seed(0)
    model = copy.deepcopy(start)
    return {"steps": train(model, recipe, data[0], seconds, steps)} | scores(model, data[1])


def main(arguments: Sequence[str] | None = None) -> None:
    parser = command_line(__doc__)
    parser.add_argument("--seconds", type=float, default=15.0, help="the CPU time of each recipe")
    options = parser.parse_args(arguments)
    data = [read_images("mnist", part, options.quick) for part in ("train", "test")]
    data = [(x.reshape(-1, *SHAPE), y) for x, y in data]
    folder, most_steps, rows = options.output / "noise_training", 1 if options.quick else math.inf, []
    for name, build in MODELS.items():
        torch.manual_seed(0)
        model = build()
        train(model, Recipe(partial(on_samples, std=0)), data[0], math.inf, min(CLEAN_STEPS, most_steps))
        records = {"None": scores(model, data[1]) | {"steps": 0}}
        for label, recipe in RECIPES.items():
            job = partial(run, model, recipe, data, options.seconds, most_steps)
            records[label] = resume(folder, name, (label, options.seconds, options.quick), job)
        alike = RECIPES[FIRST]._replace(loss_of=on_samples)
        records[f"Noisy samples, the steps of {FIRST}"] = run(
            model, alike, data, math.inf, records[FIRST]["steps"]
        )
        rows += [
            [name, label, f"{r['steps']:,}", f"{r['clean']:.1%}", f"{r['noisy']:.1%}", f"{r['loss']:.3f}"]
            for label, r in records.items()
        ]
    print_table(["Model", "Training", "Steps", "Accuracy, clean", "Accuracy, noisy", "Log loss, noisy"], rows)


if __name__ == "__main__":
    use_one_thread()
    main()
