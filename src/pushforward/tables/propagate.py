"""Every row of a DataFrame through a model."""

import logging
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

import pandas as pd
import pyarrow as pa

from pushforward.errors import PushforwardError, TableError
from pushforward.frontends.functions import UnclearArgumentError
from pushforward.frontends.load import read
from pushforward.frontends.options import Options
from pushforward.graph.network import Network
from pushforward.methods.base import Method
from pushforward.needs import Need
from pushforward.progress import Progress
from pushforward.tables.further_columns import input_choices
from pushforward.tables.job import Job, Settings
from pushforward.tables.prepare import prepare
from pushforward.tables.reading import Table
from pushforward.tables.spec import Spec, load_spec
from pushforward.tables.summary import tally
from pushforward.tables.workers import Workers


def propagate_table(
    model: Any,
    table: pd.DataFrame,
    std: Mapping[str, float | str] | None = None,
    *,
    spec: str | PathLike[str] | Mapping[str, Any] | None = None,
    features: Sequence[str] | None = None,
    pass_through: Sequence[str] | None = None,
    classes: Sequence[str] | None = None,
    regression: bool = False,
    derive: Mapping[str, str] | None = None,
    residual: float | Mapping[str, float] | None = None,
    train: pd.DataFrame | str | PathLike[str] | None = None,
    blanks: str = "mixture",
    events: Mapping[str, str] | None = None,
    above: float | str | Mapping[str, float | str] | None = None,
    below: float | str | Mapping[str, float | str] | None = None,
    negligible: float | None = None,
    coverage: float | None = None,
    budget: bool = False,
    method: str | Method = "auto",
    tol: float = 1e-3,
    need: Need = "distribution",
    seed: int = 0,
    jobs: int = 1,
    scheduler: str | None = None,
) -> pd.DataFrame:
    """A copy of `table` with the columns that `pushforward run` adds.

    A row that cannot be answered gets its reason in `status`, and the others finish.

    Args:
        model: A `Network`, or anything that `load` takes.
        table: One row of readings for each case. A column NAME_std holds that row's uncertainty of NAME.
        std: Standard uncertainties by feature, each a number or a percentage of the reading such as "5%".
        spec: A TOML file, or a mapping with its keys, for other laws and correlations. The other arguments
            take precedence over it.
        features: The columns that are the model's inputs, in its order. By default they are matched by the
            model's own names, or else by order.
        pass_through: Columns that look like uncertainties or inputs, but are only to be copied.
        classes: The labels of a classifier. They mark a model that ends in logits as one.
        regression: Treat the outputs as plain numbers even if the model ends in a sigmoid or softmax.
        train: Rows like those the model was trained on, from which blank cells get a distribution.
        blanks: How: "mixture", a conditional Gaussian mixture, or "mice", a KDE of chained imputations.
        events: Conditions by name, such as {"fails": "y[0] < grade or load > 9"}. Each adds `p_NAME` and
            `p_NAME_error`. They may name the model's outputs, derived ones, and any column.
        above: Adds `p_above`, the probability of exceeding this limit: a number, or the column that has each
            row's own. A mapping gives limits by output.
        below: Adds `p_below` likewise.
        negligible: The smallest probability that matters; a smaller one is only bounded. By default 1e-12.
        coverage: The probability between `lower` and `upper`; 0.95 by default.
        budget: Adds each input's share of the variance and, with `train`, the blank to measure next.
        method: As in `propagate`, like `tol` and `seed`.
        derive: Expressions by name, as `Network.derive` takes them. They replace the model's outputs.
        residual: The standard deviation of the model's own error, for every output or by name.
        need: What `tol` and the `error` column apply to, beside any limits: everything; "moments", the mean and
            the standard deviation; or "decisions", the interval.
        jobs: The number of processes, or -1 for one on each core. The answers do not depend on it.
        scheduler: The address of a Dask scheduler, in place of `jobs`.
    """
    header = header_of(table)
    chosen = load_spec(spec).amended(
        std,
        features=features,
        pass_through=pass_through,
        classes=classes,
        regression=regression or None,
        above=above,
        below=below,
        coverage=coverage,
        outputs=derive,
        events=events,
        negligible=negligible,
        residual=residual,
    )
    workers = Workers(jobs, scheduler)
    settings = Settings(chosen, method=method, tol=tol, seed=seed, budget=budget, blanks=blanks, need=need)
    net = model_for(model, header, chosen)
    job, rows = prepare(net, table, train, settings)
    answers = answer_frame(job, rows, len(table), workers)
    return pd.concat([table.reset_index(drop=True), answers], axis=1).set_axis(table.index)


def header_of(table: Any) -> list[str]:
    if not isinstance(table, pd.DataFrame):
        raise TableError(
            f"table must be a pandas DataFrame; got {type(table).__name__}. Try pandas.read_csv."
        )
    return [str(name) for name in table.columns]


def model_for(model: Any, header: list[str], spec: Spec) -> Network:
    """The model, which takes its number of inputs from the table if it does not state one."""
    most, fewest = [len(spec.features)] * 2 if spec.features else map(len, input_choices(header, spec))
    labels = None if spec.features else tuple(header)

    def taking(inputs: int) -> Network:
        return read(model, Options(likely_shape=(inputs,), random=spec.random, labels=labels))

    if fewest in (0, most):
        return taking(most)
    try:
        net = taking(most)
    except UnclearArgumentError:
        raise
    except PushforwardError:
        return taking(fewest)
    if net.input_size != most or net.feature_names:
        return net
    try:
        if taking(fewest).input_size == most:
            return net
    except PushforwardError:
        return net
    raise TableError(
        f"The model takes {fewest} inputs as readily as {most}, so it is not clear whether the columns that the "
        "expressions name are among them. Name its inputs with features=[...]."
    )


def answer_frame(job: Job, table: Table, rows: int, workers: Workers) -> pd.DataFrame:
    """The answers to a table of so many rows, under the job's `added_header`."""
    by_start = {}
    with Progress("rows", rows) as bar:
        for start, batch in workers.answer(job, job.chunks(table)):
            by_start[start] = batch
            bar.advance(len(batch))
    batches = [by_start[start] for start in sorted(by_start)]
    if trouble := tally(batches).trouble():
        logging.getLogger("pushforward").warning("%s", trouble)
    return pa.Table.from_batches(batches, job.schema).rename_columns(job.added_header).to_pandas()
