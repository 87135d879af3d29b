"""A batch of inputs of any shape, such as images, as a table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pushforward.analysis.inputs import fits_input
from pushforward.arrays import labelled
from pushforward.errors import ArgumentError
from pushforward.frontends.load import load_for
from pushforward.methods.base import Method
from pushforward.needs import Need
from pushforward.tables.cells import Notation
from pushforward.tables.features import Features
from pushforward.tables.job import Job, Settings
from pushforward.tables.model_check import checked_job
from pushforward.tables.noise import Noise
from pushforward.tables.prepare import check_settings, checked_question
from pushforward.tables.propagate import answer_frame
from pushforward.tables.reading import Table
from pushforward.tables.sources import Source
from pushforward.tables.spec import Spec
from pushforward.tables.uncertainty import Spread
from pushforward.tables.workers import Workers


def propagate_batch(
    model: Any,
    inputs: ArrayLike,
    std: ArrayLike,
    *,
    classes: Sequence[str] | None = None,
    regression: bool = False,
    events: Mapping[str, str] | None = None,
    above: float | Mapping[str, float] | None = None,
    below: float | Mapping[str, float] | None = None,
    negligible: float | None = None,
    coverage: float | None = None,
    method: str | Method = "auto",
    tol: float = 1e-3,
    need: Need = "distribution",
    seed: int = 0,
    jobs: int = 1,
) -> pd.DataFrame:
    """The columns that `propagate_table` adds, for inputs [n, ...] under independent normal noise.

    Args:
        model: A `Network`, or anything that `load` takes.
        inputs: An array or tensor, with each input flat or in the model's own shape.
        std: The standard deviations, which broadcast to `inputs`: one number, one for each channel or entry, or
            each input's own. The other arguments are as in `propagate_table`.
    """
    given = labelled(inputs, "inputs")
    if given.values.ndim < 2:
        raise ArgumentError(
            f"inputs must be [n, ...]; got shape {given.values.shape}. For one input, pass x[None]."
        )
    net = load_for(model, given.values.shape[1:], given.axes[-1])
    given = given.along(-1, net.feature_names, "the features") if given.values.ndim == 2 else given
    mean, spreads, size = given.values, labelled(std, "std").like(given).values, net.input_size
    if not fits_input(net, mean.shape[1:]):
        raise ArgumentError(
            f"inputs has shape {mean.shape}, but the model takes rows of shape {net.input_shape}."
        )
    try:
        spreads = np.broadcast_to(spreads, mean.shape)
    except ValueError:
        raise ArgumentError(
            f"std has shape {spreads.shape}, which does not broadcast to {mean.shape}."
        ) from None

    spec = Spec().amended(
        None,
        classes=classes,
        regression=regression or None,
        above=above,
        below=below,
        coverage=coverage,
        events=events,
        negligible=negligible,
    )
    settings = Settings(spec, method=method, tol=tol, seed=seed, need=need)
    check_settings(settings)
    names = net.feature_names or tuple(f"x[{k}]" for k in range(size))
    header = tuple(f"{kind} {k}" for kind in ("input", "std") for k in range(size))
    table = Table(
        "the batch", header, lambda: (np.append(*pair).tolist() for pair in zip(mean, spreads, strict=True))
    )
    question = checked_question(net, settings, net.feature_names or ())
    features = Features(names, {k: k for k in range(size)}, {}, question.unread, net.input.whole)
    varying = np.flatnonzero((spreads != 0).any(axis=0)).tolist()
    noise = Noise(
        names, {k: (Source(k, names[k], "normal", (), False, size + k, Spread(), None),) for k in varying}
    )
    job = checked_job(Job(settings, header, features, noise, Notation(), question, None), net, table)
    answers = answer_frame(job, table, len(mean), Workers(jobs))
    return answers.set_axis(inputs.index) if isinstance(inputs, pd.DataFrame) else answers
