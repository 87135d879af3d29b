"""`auto` on Zhang and Ching's CIFAR-10 ResNets, against their reference of 10^7 samples."""

import json
from functools import partial

import numpy as np
import onnxruntime

import pushforward as pf
from benchmarks.harness import best_time, data_folder
from pushforward.results.distances import moment_distances

CASES = [("relu", 1), ("tanh", 10), ("gelu", 100), ("relu", 1000)]
TOL = 0.03


def main() -> None:
    folder = data_folder() / "ptpe"
    image, published = np.load(folder / "image.npy"), json.loads((folder / "published.json").read_text())
    batch = {"input": np.tile(np.float32(image), (16, 1, 1, 1))}
    print("| Network | Noise variance | Method | Relative W2 | Published PTPE-3 | Samples | Time in passes |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for activation, variance in CASES:
        path = folder / f"resnet13_{activation}.onnx"
        case = published["networks"][path.stem]["noise_variance"][str(variance)]
        one_pass = best_time(partial(onnxruntime.InferenceSession(path).run, None, batch), 10)[1] / 16
        y, seconds = best_time(
            partial(pf.propagate, pf.load(path), pf.Normal(image, variance**0.5), tol=TOL), 1
        )
        reference = (np.array(case["reference"][name]) for name in ("mean", "cov"))
        print(
            f"| {activation} | {variance} | {y.info.method} "
            f"| {moment_distances(y.mean(), y.cov(), *reference).wasserstein:.3f} "
            f"| {case['predictions']['ptpe3']['relative_w2']:.3f} | {y.info.work['evaluations']:,} "
            f"| {seconds / one_pass:,.0f} |"
        )


if __name__ == "__main__":
    main()
