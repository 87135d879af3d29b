"""Saved models: tensors in safetensors, the rest as versioned JSON in its header. Nothing is pickled."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
from torch import Tensor

from pushforward.errors import ModelError, TableError
from pushforward.tables.atomic import replacing

VERSION = 1
_KEY = "pushforward"
_MOST_ARRAY_BYTES = 2**30


def write_model(
    path: Path,
    kind: str,
    description: Mapping[str, Any],
    tensors: Mapping[str, Tensor],
    plain: Callable[[Any], Any],
) -> None:
    """`plain` converts the values in `description` that JSON has no type for."""
    header = json.dumps({"version": VERSION, "kind": kind, **description}, default=plain)
    try:
        with replacing(path) as file:
            file.write(safetensors.torch.save(dict(tensors), {_KEY: header}))
    except TableError as cause:
        raise ModelError(f"{cause} Any file there is unchanged.") from None


def read_model(path: Path, kind: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The description and tensors that `write_model` was given for a model of this kind."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            description = json.loads(file.metadata()[_KEY])
            version, found = description["version"], description["kind"]
            # Copies, so that the model does not depend on the file's memory map.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except OSError as cause:
        raise ModelError(f"Cannot read {path}: {cause}") from cause
    except (safetensors.SafetensorError, KeyError, RecursionError, TypeError, ValueError) as cause:
        raise ModelError(f"{path} is damaged, or was not written by {kind}.save.") from cause
    if version != VERSION:
        raise ModelError(
            f"{path} has format version {version!s:.20}, and this is {VERSION}. Upgrade pushforward."
        )
    if found != kind:
        raise ModelError(f"{path} holds a {found!s:.60}, not a {kind}. Use {found!s:.60}.load.")
    return description, tensors


def read_array(entry: Mapping[str, Any]) -> np.ndarray:
    """An array from its `values` and `dtype`. A type of text can claim any width, hence the limit."""
    kind = np.dtype(entry["dtype"])
    if kind.itemsize * np.array(entry["values"], dtype=object).size > _MOST_ARRAY_BYTES:
        raise ValueError(f"an array is larger than the limit of {_MOST_ARRAY_BYTES:,} bytes")
    return np.array(entry["values"], dtype=kind)
