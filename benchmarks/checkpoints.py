"""What the training benchmarks share: options, images, and results that survive an interruption."""

import argparse
import hashlib
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.harness import OUTPUT, data_folder
from pushforward.tables.atomic import replacing

Record = dict[str, Any]


def command_line(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--quick", action="store_true", help="a few steps on generated data, to try the script"
    )
    parser.add_argument("--output", type=Path, default=OUTPUT, help="the folder of finished runs and plots")
    return parser


def use_one_thread() -> None:
    """Budgets are in CPU seconds, which a second thread would spend without halving the time."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)


def record_path(folder: Path, name: str, settings: object) -> Path:
    return folder / f"{name}-{hashlib.sha256(repr(settings).encode()).hexdigest()[:8]}.npz"


def resume(folder: Path, name: str, settings: object, job: Callable[[], Record]) -> Record:
    """The arrays from `job`, with its "cpu_seconds". It is skipped if these settings have been run."""
    path = record_path(folder, name, settings)
    if not path.exists():
        print(f"Running {name}", file=sys.stderr, flush=True)
        start = time.process_time()
        record = job() | {"cpu_seconds": time.process_time() - start, "settings": repr(settings)}
        folder.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            np.savez(file, **record)
    with np.load(path) as arrays:
        return dict(arrays)


def read_images(name: str, part: str, quick: bool) -> tuple[torch.Tensor, torch.Tensor]:
    """Pixels [rows, 784] in [0, 1], and labels. The quick ones are noise."""
    if quick:
        generator = torch.Generator().manual_seed(len(name + part))
        return torch.rand(60, 784, generator=generator), torch.arange(60) % 10
    with np.load(data_folder() / "images" / f"{name}.npz") as arrays:
        return torch.tensor(arrays[f"x_{part}"]).flatten(1) / 255, torch.tensor(arrays[f"y_{part}"]).long()
