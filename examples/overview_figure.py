"""Draw the README's picture: the demo model's linear regions over two uncertain inputs, and its output."""

from importlib import resources
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes

import pushforward as pf

STD = {"bmi": 2.5, "bp": 10.0}


def main() -> None:
    with resources.as_file(resources.files("pushforward.cli") / "demo_files" / "model.onnx") as model:
        net = pf.load(model)
    patients = load_diabetes(as_frame=True, scaled=False).data
    std = np.array([STD.get(name, 0.0) for name in patients.columns])
    y = pf.propagate(net, pf.Normal(patients.iloc[0], std=std), method="plt")

    figure, (regions, density) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
    y.plot("regions", regions)
    regions.set(xlabel="body mass index", ylabel="blood pressure")
    y[0].plot(density)
    figure.savefig(Path(__file__).parent.parent / "docs" / "images" / "overview.png", dpi=90)


if __name__ == "__main__":
    main()
