"""Any supported source of a model, as a network. Each reader is imported only when it is needed."""

import logging
import math
import os
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from pushforward.arrays import Shape, labelled
from pushforward.errors import ArgumentError, ModelError
from pushforward.frontends.options import Options
from pushforward.frontends.origin import Origin, logits_of
from pushforward.graph.composition import ensemble, with_residual
from pushforward.graph.network import Network
from pushforward.graph.passes import classifier_head
from pushforward.graph.sources import rewritten

_TORCH_FILES = (".pt", ".pth", ".pt2")
_PICKLES = (".pkl", ".pickle", ".joblib", *_TORCH_FILES)


def load(
    source: Any,
    *,
    output: Literal["logits"] | None = None,
    input_shape: Sequence[int] | int | None = None,
    allow_pickle: bool = False,
    example: Any = None,
    fixed: Mapping[str, Any] | None = None,
    random: bool | None = None,
    residual: ArrayLike | None = None,
) -> Network:
    """Read a trained model, which is checked against its own output now and wherever it is used.

    A model with unsupported ops is still read, but only methods that sample can take it.

    Args:
        source: The path of an ONNX file, an `onnx.ModelProto`, a `torch.nn.Module`, a
            `torch.export.ExportedProgram`, a fitted scikit-learn estimator, anything else with `predict` or
            `predict_proba`, a function, or a network; or a list of those, as an ensemble. A module is read in
            evaluation mode and is not changed; the network refers to its parameters, and so follows training.
        output: "logits" leaves out a final softmax, log-softmax or sigmoid.
        input_shape: The shape of one row, without the batch axis. Needed for a module that does not begin
            with a linear layer, for a function of an array, and for an ONNX input with free axes besides the batch.
        allow_pickle: Whether `source` may be the path of a pickle, joblib, .pt or .pt2 file. Opening one can
            run any code, so allow it only for files that you trust.
        example: A module's uncertain arguments, as a tuple or dict of tensors with a batch axis of 1. The law covers
            them flattened, in order. For a function, a valid row near which to try it out.
        fixed: Further arguments of a module or function, by name, which are the same for all draws.
        random: True keeps the model's own randomness: dropout, Bayesian layers, or a predictive standard deviation.
            False takes the mean alone of a model that states one; such a model is refused until you choose.
        residual: The standard deviation of a normal error of the model itself: one, or one for each output.
    """
    if output not in (None, "logits"):
        raise ArgumentError(f"output must be None or 'logits'; got {output!r}.")
    if not (random is None or isinstance(random, bool)):
        raise ArgumentError(f"random must be True or False; got {random!r:.80}.")
    if not (fixed is None or isinstance(fixed, Mapping)):
        raise ArgumentError(
            f"fixed must map names of arguments to values, as in {{'mask': m}}; got {fixed!r:.80}."
        )
    options = Options(checked_shape(input_shape), allow_pickle, example, fixed or {}, random)
    return with_residuals(read(source, options, output == "logits"), residual)


def load_for(source: Any, shape: Shape, labels: tuple[str, ...] | None = None) -> Network:
    """As `load`, for a question whose rows have this shape and these labels."""
    return source if isinstance(source, Network) else read(source, Options(likely_shape=shape, labels=labels))


def read(source: Any, options: Options, logits: bool = False) -> Network:
    members = source if isinstance(source, list | tuple) else [source]
    if not members:
        raise ArgumentError("An ensemble needs at least one model.")
    nets = [
        read(own, options, logits) if isinstance(own, list | tuple) else _one(own, options, logits)
        for own in members
    ]
    if options.random and not any(net.is_random for net in nets):
        logging.getLogger("pushforward").warning(
            "random=True found no randomness in the model. To allow for its error, give a residual or an ensemble."
        )
    return rewritten(ensemble, *nets) if nets[1:] else nets[0]


def with_residuals(net: Network, residual: ArrayLike | None) -> Network:
    if residual is None:
        return net
    std = labelled(residual, "residual").ordered(net.outputs.names, "the outputs").values.ravel()
    if len(std) not in (1, net.outputs.size) or not (np.isfinite(std) & (std >= 0)).all():
        raise ArgumentError(
            f"residual must be a standard deviation, 0 or more, or one for each of the {net.outputs.size} outputs; "
            f"got {residual!r:.80}."
        )
    if net.outputs.probabilities or net.outputs.classes or classifier_head(net.nodes):
        raise ArgumentError(
            "A residual is for a regression, and this model is a classifier. To treat an output as a plain number, "
            "derive it first."
        )
    return rewritten(partial(with_residual, std * np.ones(net.outputs.size)), net) if std.any() else net


def _one(source: Any, options: Options, logits: bool) -> Network:
    if isinstance(source, str | os.PathLike):
        source = _opened(Path(source), options.allow_pickle)
    net, shape = _read(source, options), options.input_shape
    if shape is not None and math.prod(shape) != net.input_size:
        raise ArgumentError(f"input_shape is {shape}, but the model takes rows of shape {net.input_shape}.")
    if not logits:
        return net
    return net.origin.for_logits().network() if isinstance(net.origin, Origin) else rewritten(logits_of, net)


def model_files(path: Path) -> list[Path]:
    """Every file that loading `path` reads: itself, and then those of an ONNX model's external data."""
    if path.suffix.lower() in _PICKLES:
        return [path]
    from pushforward.frontends.onnx.storage import onnx_files

    return onnx_files(path)


def checked_shape(given: Any) -> Shape | None:
    if given is None:
        return None
    lengths = tuple(given) if isinstance(given, Sequence) else (given,)
    if not (lengths and all(isinstance(length, Integral) and int(length) > 0 for length in lengths)):
        raise ArgumentError(
            f"input_shape must be the positive lengths of one row, such as (3, 32, 32); got {given!r}."
        )
    return tuple(map(int, lengths))


def _opened(path: Path, allow_pickle: bool) -> Any:
    """The object in a pickled file, or the path of any other."""
    if not path.is_file():
        raise ModelError(f"There is no model file at {path}. Check the path.")
    suffix = path.suffix.lower()
    if suffix not in _PICKLES:
        return path
    if not allow_pickle:
        raise ModelError(
            f"{path} is a pickled file, and opening it can run any code. If you trust it, pass "
            "allow_pickle=True (--allow-pickle on the command line); otherwise ask for the model as ONNX."
        )
    try:
        return _unpickled(path, suffix)
    except Exception as cause:
        remedy = "Save it again"
        if isinstance(cause, ImportError | AttributeError):
            remedy = "Define its class in a module that is installed or on PYTHONPATH, both when you save and load it"
        raise ModelError(f"{path} cannot be unpickled: {cause!r}. {remedy}, or export it as ONNX.") from cause


def _unpickled(path: Path, suffix: str) -> Any:
    if suffix not in _TORCH_FILES:
        import joblib

        return joblib.load(path)
    import torch

    return torch.export.load(path) if suffix == ".pt2" else torch.load(path, "cpu", weights_only=False)


def _read(source: Any, options: Options) -> Network:
    # Whoever holds a module has imported torch, and whoever holds a graph has imported onnx.
    torch, onnx = sys.modules.get("torch"), sys.modules.get("onnx")
    if torch and isinstance(source, torch.nn.Module | torch.export.ExportedProgram):
        from pushforward.frontends.pytorch.reader import read_module

        return read_module(source, options)
    is_onnx = isinstance(source, Path) or (onnx and isinstance(source, onnx.ModelProto))
    is_estimator = (
        hasattr(source, "fit") and hasattr(source, "get_params") and hasattr(source, "__sklearn_tags__")
    )
    if (options.fixed or options.example is not None) and (
        is_onnx or is_estimator or isinstance(source, Network)
    ):
        raise ArgumentError(
            "example and fixed are for modules and functions. Give this model's other inputs no spread."
        )
    if isinstance(source, Network):
        return source
    if is_estimator:
        from pushforward.frontends.scikit.reader import read_estimator

        return read_estimator(source, options.random)
    if is_onnx:
        from pushforward.frontends.onnx.reader import read_onnx

        return read_onnx(source, options)
    from pushforward.frontends.functions import read_function, read_predictor

    if isinstance(source, type):
        raise ModelError(f"{source.__name__} is a class. Pass a trained instance of it.")
    if hasattr(source, "predict") or hasattr(source, "predict_proba"):
        return read_predictor(source, options)
    if callable(source):
        return read_function(source, options)
    raise ModelError(
        f"A model cannot be read from a {type(source).__name__}. Pass the path of an ONNX file, a torch.nn.Module "
        "(not only its state_dict), a fitted estimator or a function."
    )
