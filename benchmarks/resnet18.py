"""An ImageNet ResNet-18 at 224x224: import, speed against ONNX Runtime, `auto`, and full and low-rank PTPE.

The weights are timm/resnet18.a1_in1k (Wightman, Touvron and Jégou, Apache 2.0), fetched with huggingface_hub.
"""

import time
import warnings
from collections import OrderedDict

import numpy as np
import onnxruntime
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from sklearn.datasets import load_sample_image
from torch import Tensor, nn

import pushforward as pf
from benchmarks.harness import OUTPUT, best_time, peak_gib, print_table, short

SHAPE = (3, 224, 224)
CHANNEL_MEAN, CHANNEL_STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
NOISE = 4 / 255
REFERENCE_SAMPLES, RANK = 256, 256


class Block(nn.Module):
    """Two convolutions and a shortcut, under the names that the weights have."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        shortcut = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)]
        self.downsample = nn.Sequential(*(shortcut if stride > 1 else []))

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        y += self.downsample(x)
        return y.relu_()


def resnet18() -> nn.Module:
    layers: dict[str, nn.Module] = {
        "conv1": nn.Conv2d(3, 64, 7, 2, 3, bias=False),
        "bn1": nn.BatchNorm2d(64),
        "relu": nn.ReLU(inplace=True),
        "maxpool": nn.MaxPool2d(3, 2, 1),
    }
    for stage, (inputs, outputs) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        layers[f"layer{stage}"] = nn.Sequential(Block(inputs, outputs), Block(outputs, outputs))
    layers |= {"pool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten(), "fc": nn.Linear(512, 1000)}
    model = nn.Sequential(OrderedDict(layers))
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return model.eval()


def photograph() -> np.ndarray:
    """The middle of scikit-learn's photograph of a flower, standardised as the network expects."""
    pixels = load_sample_image("flower.jpg")[100:324, 208:432].transpose(2, 0, 1) / 255
    return (pixels - CHANNEL_MEAN) / CHANNEL_STD


def exported(model: nn.Module) -> str:
    OUTPUT.mkdir(exist_ok=True)
    path, example = OUTPUT / "resnet18.onnx", (torch.zeros(1, *SHAPE),)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        torch.onnx.export(
            model, example, path, input_names=["x"], dynamic_axes={"x": {0: "rows"}}, dynamo=False
        )
    return str(path)


def main() -> None:
    model, image, std = resnet18(), photograph(), np.broadcast_to(NOISE / CHANNEL_STD, SHAPE)
    path = exported(model)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options)
    batches = np.float32(
        image + std * np.random.default_rng(0).normal(size=(REFERENCE_SAMPLES // 8, 8, *SHAPE))
    )
    expected, seconds = best_time(lambda: session.run(None, {"x": batches[0]})[0])
    one_pass = seconds / len(expected)

    table = []
    for name, source in (("ONNX file", path), ("torch module", model)):
        net = pf.load(source, input_shape=SHAPE)
        with torch.no_grad():
            y, seconds = best_time(lambda net=net: net.forward(torch.from_numpy(batches[0])))
        difference, lacking = np.abs(y.numpy() - expected).max(), len(net.lacking(lambda _: True))
        ratio = seconds / len(y) / one_pass
        table.append([name, len(net.nodes) - 1, lacking, f"{difference:.1e}", f"{ratio:.2f}"])
    print_table(["Source", "Ops", "Unsupported", "Largest difference", "Our pass over ONNX Runtime's"], table)

    law, start = pf.Normal(image, std=std), time.perf_counter()
    try:
        pf.propagate(net, law, method="ptpe")
        print("- Full `ptpe` was not refused.")
    except pf.PushforwardError as refusal:
        print(f"- Full `ptpe` is refused after {time.perf_counter() - start:.2f} s: {refusal}")

    low_rank = pf.methods.PTPE(covariance="low_rank", max_rank=RANK)
    with warnings.catch_warnings(action="ignore", category=pf.ConvergenceWarning):
        y, seconds = best_time(lambda: pf.propagate(net, law, low_rank), repeats=1)
    cost = f"{short(seconds / one_pass)} passes and {peak_gib():.1f} GiB"
    print(f"- Low-rank `ptpe` takes {cost}" + (f"; {y.info.shortfall}" if y.info.shortfall else "."))

    y, seconds = best_time(lambda: pf.propagate(net, law, tol=0.05), repeats=1)
    reference = np.concatenate([session.run(None, {"x": batch})[0] for batch in batches])
    gap = np.sqrt(np.mean(((y.mean() - reference.mean(0)) / y.std()) ** 2))
    print(
        f"- `auto` {'converges' if y.info.converged else '**does not converge**'} at `tol=0.05` in "
        f"{short(seconds / one_pass)} passes. Its means differ from those of {REFERENCE_SAMPLES} plain samples by "
        f"{gap:.3f} standard deviations, where their own noise is {REFERENCE_SAMPLES**-0.5:.3f}."
    )


if __name__ == "__main__":
    main()
