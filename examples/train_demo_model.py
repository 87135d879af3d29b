"""Train the model of `pushforward demo`, and show how to give an ONNX file the names that `run` reads.

    python examples/train_demo_model.py src/pushforward/cli/demo_files/model.onnx

The data are the diabetes study of Efron, Hastie, Johnstone and Tibshirani (2004), as scikit-learn ships it.
"""

import json
import sys
import warnings

import onnx
import torch
from sklearn.datasets import load_diabetes
from torch import Tensor, nn


class Progression(nn.Module):
    """A perceptron that takes and gives real units, so that uncertainties can be given in them too."""

    def __init__(self, x: Tensor, y: Tensor) -> None:
        super().__init__()
        self.x_mean, self.x_std, self.y_mean, self.y_std = x.mean(0), x.std(0), y.mean(), y.std()
        self.layers = nn.Sequential(
            nn.Linear(10, 32), nn.ReLU(), nn.Linear(32, 16), nn.ReLU(), nn.Linear(16, 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.layers((x - self.x_mean) / self.x_std) * self.y_std + self.y_mean


def train(x: Tensor, y: Tensor) -> Progression:
    torch.manual_seed(0)
    model = Progression(x, y)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3, weight_decay=1e-2)
    for _ in range(150):
        optimizer.zero_grad()
        (nn.functional.mse_loss(model(x), y) / y.var()).backward()
        optimizer.step()
    return model.eval()


def export(model: Progression, example: Tensor, features: list[str], path: str) -> None:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        torch.onnx.export(
            model, (example,), path, input_names=["x"], dynamic_axes={"x": {0: "rows"}}, dynamo=False
        )
    proto = onnx.load(path)
    names = {"feature_names": features, "output_names": ["progression"]}
    onnx.helper.set_model_props(proto, {key: json.dumps(value) for key, value in names.items()})
    onnx.save(proto, path)


if __name__ == "__main__":
    data = load_diabetes(scaled=False)
    x, y = torch.tensor(data.data).float(), torch.tensor(data.target).float()[:, None]
    export(train(x, y), x[:1], data.feature_names, sys.argv[1])
