"""Two public models from the transformers library, against plain sampling through the module itself.

    python -m benchmarks.pretrained

They are cross-encoder/ms-marco-MiniLM-L6-v2 (Reimers and others, Apache 2.0) and microsoft/resnet-50 (He, Zhang, Ren
and Sun, Apache 2.0), fetched from Hugging Face. It takes a few minutes.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from sklearn.datasets import load_sample_image
from transformers import AutoModelForImageClassification, AutoModelForSequenceClassification, AutoTokenizer

import pushforward as pf
from benchmarks.harness import print_table

TOL, DRAWS, _BATCH = 0.1, 2048, 32


def against_sampling(
    name: str, model: Any, key: str, x: torch.Tensor, std: float, fixed: Mapping[str, Any]
) -> list[object]:
    net = pf.load(model, example={key: x}, fixed=fixed)
    y = pf.propagate(net, pf.Normal(x[0], std=std), tol=TOL, need="moments")
    draws = []
    torch.manual_seed(0)
    with torch.no_grad():
        for _ in range(DRAWS // _BATCH):
            others = {k: value.expand(_BATCH, -1) for k, value in fixed.items()}
            draws.append(model(**{key: x + std * torch.randn(_BATCH, *x.shape[1:])}, **others).logits)
    truth = torch.cat(draws).double().numpy()
    spread = truth.std(axis=0)
    misses = abs(np.array([y.mean() - truth.mean(axis=0), y.std() - spread]))
    # The reference has an error of its own.
    allowed = np.hypot([y.error.mean(), y.error.std()], 1.96 * spread / np.sqrt([[DRAWS], [2 * DRAWS]]))
    figures = f"{np.median(misses / spread):.3f}", f"{(misses <= allowed).mean():.0%} of {misses.size:,}"
    return [name, y.info.work["evaluations"], *figures]


def main() -> None:
    ranker = AutoModelForSequenceClassification.from_pretrained(name := "cross-encoder/ms-marco-MiniLM-L6-v2")
    tokens = AutoTokenizer.from_pretrained(name)(
        "What melts ice?", "Salt does.", padding="max_length", max_length=12, return_tensors="pt"
    )
    embedded = ranker.get_input_embeddings()(tokens.pop("input_ids")).detach()
    text = against_sampling(name, ranker, "inputs_embeds", embedded, 0.01, tokens)

    resnet = AutoModelForImageClassification.from_pretrained(name := "microsoft/resnet-50")
    image = torch.tensor(load_sample_image("flower.jpg")[20:404:6, 130:514:6] / 255).float().permute(2, 0, 1)
    vision = against_sampling(name, resnet, "pixel_values", (image[None] - 0.45) / 0.225, 0.02, {})
    print_table(["Model", "Evaluations", "Median difference, in stds", "Within the errors"], [text, vision])


if __name__ == "__main__":
    main()
