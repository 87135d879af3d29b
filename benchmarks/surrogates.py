"""The networks that the speed benchmarks share: perceptrons fitted to scikit-learn's diabetes data."""

import itertools
import warnings
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import scale

from benchmarks.harness import OUTPUT
from pushforward.tables.atomic import replacing

SHAPES = {"relu16x2": (16, 16), "relu50x2": (50, 50), "relu128x3": (128, 128, 128), "tanh50x2": (50, 50)}


def rows() -> np.ndarray:
    """The standardised features [442, 10]."""
    return scale(load_diabetes().data)


def surrogate(name: str) -> Path:
    """The ONNX file of one of `SHAPES`, trained on first use."""
    path = OUTPUT / f"{name}.onnx"
    if path.exists():
        return path
    torch.manual_seed(0)
    activation = torch.nn.Tanh if name.startswith("tanh") else torch.nn.ReLU
    sizes = itertools.pairwise((10, *SHAPES[name], 1))
    layers = [layer for size in sizes for layer in (torch.nn.Linear(*size), activation())]
    model = torch.nn.Sequential(*layers[:-1])
    x, y = (torch.tensor(np.float32(a)) for a in (rows(), scale(load_diabetes().target)[:, None]))
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3, weight_decay=1e-4)
    for _ in range(200):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()
    OUTPUT.mkdir(exist_ok=True)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning), replacing(path) as file:
        torch.onnx.export(
            model, (x[:1],), file, input_names=["input"], dynamic_axes={"input": {0: "rows"}}, dynamo=False
        )
    return path
