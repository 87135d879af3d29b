"""Small torch networks: their blocks, their training, their export, and their moments by sampling."""

import io
import warnings
from typing import NamedTuple

import numpy as np
import onnxruntime
import torch
from torch import Tensor, nn

from benchmarks.harness import sobol_outputs
from pushforward.nn.training import shuffled_batches
from pushforward.results.distances import moment_distances

_BATCH = 64
# A reference is pooled from independent replicates, whose seeds no competitor uses.
REFERENCE_SEEDS = range(1000, 1008)


class Block(nn.Module):
    """Zhang and Ching's residual block. One that changes the width also halves the image."""

    def __init__(self, fan_in: int, width: int, activation: nn.Module, gain: float = 1.0) -> None:
        """`gain` is the first scale of the branch. A small one lets a deep network learn in a few steps."""
        super().__init__()
        if fan_in == width:
            first, self.skip = normed_conv(width, width, 3, padding=1), nn.Sequential()
        else:
            first = nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), normed_conv(fan_in, width, 3, stride=2))
            self.skip = normed_conv(fan_in, width, 1, stride=2)
        last = normed_conv(width, width, 3, padding=1)
        nn.init.constant_(last.get_parameter("1.weight"), gain)
        self.branch, self.activation = nn.Sequential(first, activation, last), activation

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.branch(x) + self.skip(x))


def normed_conv(fan_in: int, width: int, kernel: int, stride: int = 1, padding: int = 0) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(fan_in, width, kernel, stride, padding, bias=False), nn.BatchNorm2d(width))


def fit(model: nn.Module, x: Tensor, y: Tensor, steps: int) -> None:
    """One cycle of Adam, on real targets or on labels. The model is left frozen, in evaluation mode."""
    loss = nn.MSELoss() if y.is_floating_point() else nn.CrossEntropyLoss()
    optimiser = torch.optim.Adam(model.parameters(), fused=True)
    cycle = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=steps)
    batches = shuffled_batches(len(x), _BATCH, torch.Generator().manual_seed(0))
    for _ in range(steps):
        rows = next(batches)
        loss(model(x[rows]), y[rows]).backward()
        optimiser.step()
        optimiser.zero_grad()
        cycle.step()
    model.eval().requires_grad_(False)


def to_onnx(model: nn.Module, example: Tensor) -> bytes:
    """The model, for any number of rows like those of `example`."""
    file, axes = io.BytesIO(), {"input": {0: "rows"}, "output": {0: "rows"}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model,
            (example,),
            file,  # type: ignore[arg-type]  # this exporter also takes a stream
            input_names=["input"],
            output_names=["output"],
            dynamic_axes=axes,
            dynamo=False,
        )
    return file.getvalue()


class SampledMoments(NamedTuple):
    """A reference. `noise` holds its own standard errors, in the terms of `moment_distances`."""

    mean: np.ndarray
    cov: np.ndarray
    noise: np.ndarray


def moments_of(outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return outputs.mean(axis=0, dtype=float), np.cov(outputs.T)


def sampled_moments(
    session: onnxruntime.InferenceSession, image: np.ndarray, std: float, points: int
) -> SampledMoments:
    """From SciPy's Sobol points and ONNX Runtime alone. The noise is the scatter of independent replicates."""
    stds, each = np.full(image.size, std), points // len(REFERENCE_SEEDS)
    replicates = [sobol_outputs(session, image, stds, each, seed) for seed in REFERENCE_SEEDS]
    pooled = moments_of(np.concatenate(replicates))
    scatter = np.square([moment_distances(*moments_of(y), *pooled) for y in replicates]).mean(axis=0)
    return SampledMoments(*pooled, np.sqrt(scatter / (len(replicates) - 1)))
