"""`pushforward run`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from pushforward import methods
from pushforward.cli import options as shared
from pushforward.cli import totals
from pushforward.cli.options import FILES, QUESTIONS, WORK
from pushforward.cli.terminal import BAD_ROWS, INTERRUPTED, print_table, tell
from pushforward.errors import ArgumentError
from pushforward.needs import Need

if TYPE_CHECKING:
    from pushforward.tables.writing import Answered

# A longer table is printed as CSV even on a terminal.
_READABLE_ROWS = 1000
_TOL = 1e-3


def run(
    models: shared.Models,
    rows: shared.Rows,
    std: shared.Std = None,
    spec: shared.SpecFile = None,
    train: shared.Train = None,
    blanks: shared.Blanks = "mixture",
    residual: shared.Residual = None,
    random: shared.IsRandom = None,
    derive: shared.Derive = None,
    event: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=EXPR",
            help="Add the probability of a condition on outputs and columns, such as "
            "'fails=stress > 250 or sag > limit'. Repeat it for more.",
            rich_help_panel=QUESTIONS,
        ),
    ] = None,
    above: Annotated[
        list[str] | None,
        Option(
            metavar="T",
            help="Add P(output > T), where T is a number or a column. OUTPUT=T sets it for one output.",
            rich_help_panel=QUESTIONS,
        ),
    ] = None,
    below: Annotated[
        list[str] | None, Option(metavar="T", help="Add P(output <= T), likewise.", rich_help_panel=QUESTIONS)
    ] = None,
    negligible: Annotated[
        float | None,
        Option(
            metavar="P",
            help="The smallest probability that matters; a smaller one is only bounded. By default 1e-12.",
            rich_help_panel=QUESTIONS,
        ),
    ] = None,
    coverage: Annotated[
        float | None,
        Option(
            metavar="P", help="The probability of the interval. By default 0.95.", rich_help_panel=QUESTIONS
        ),
    ] = None,
    budget: Annotated[
        bool,
        Option(
            "--budget",
            help="Add each input's share of the variance, and the blank to measure next.",
            rich_help_panel=QUESTIONS,
        ),
    ] = False,
    total: totals.Total = False,
    by: totals.By = None,
    statistic: totals.Statistic = None,
    draws: totals.Draws = None,
    per_row: totals.PerRow = None,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="OUT",
            help="A .csv, .tsv, .xlsx or .parquet file. By default standard output.",
            rich_help_panel=FILES,
        ),
    ] = None,
    report: Annotated[
        Path | None, Option(metavar="HTML", help="Also write a one-page report.", rich_help_panel=FILES)
    ] = None,
    encoding: shared.Encoding = "utf-8-sig",
    decimal: shared.DecimalMark = None,
    sheet: shared.Sheet = None,
    pass_through: shared.PassThrough = None,
    features: shared.FeatureNames = None,
    classes: shared.Classes = None,
    regression: shared.IsRegression = False,
    input_shape: shared.InputShape = None,
    allow_pickle: shared.AllowPickle = False,
    method: Annotated[
        str,
        Option(
            metavar="NAME",
            help=f"auto, or one of {', '.join([*methods.NAMES, *methods.VARIANTS])}.",
            rich_help_panel=WORK,
        ),
    ] = "auto",
    tol: shared.Tolerance = _TOL,
    need: Annotated[
        Need,
        Option(
            help="What --tol applies to: every column, the moments, or the interval (decisions).",
            rich_help_panel=WORK,
        ),
    ] = "distribution",
    seed: shared.Seed = 0,
    jobs: Annotated[
        int, Option(metavar="N", help="Processes to use; -1 for one on each core.", rich_help_panel=WORK)
    ] = 1,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.", rich_help_panel=WORK)
    ] = None,
    resume: Annotated[
        bool,
        Option(
            "--resume",
            help="Continue a run that was broken off; refuse if its inputs changed.",
            rich_help_panel=WORK,
        ),
    ] = False,
) -> None:
    """Give each row of a table its output's mean, std and interval, or its class probabilities; or total them.

    Exits with 0 if every row or total is ok, 3 if the status of some says otherwise, and 1 if the run is refused.
    """
    from pushforward.names import listed
    from pushforward.tables.files import Files, run_files
    from pushforward.tables.job import Settings
    from pushforward.tables.prepare import prepare
    from pushforward.tables.reading import Dialect
    from pushforward.tables.summary import tally
    from pushforward.tables.totals.question import Totalling
    from pushforward.tables.workers import Workers

    files, workers = Files(models, rows, train, spec, output, report, per_row), Workers(jobs, scheduler)
    files.check_targets()
    limits, asked = (
        {"above": shared.read_limit(above, "--above"), "below": shared.read_limit(below, "--below")},
        None,
    )
    if not total:
        _refuse("is for totals. Add --total", by=by, statistic=statistic, draws=draws, per_row=per_row)
    else:
        asked, limits = Totalling.checked(by, statistic or "sum", draws, **limits), {}
    if total and not (per_row or report):
        of_rows: dict[str, object] = {
            "event": event or None,
            "budget": budget or None,
            "negligible": negligible,
        }
        of_rows |= {"method": None if method == "auto" else method, "tol": None if tol == _TOL else tol}
        _refuse(
            "is for single rows. Add --per-row FILE to get those too; --draws sets a total's errors",
            **of_rows,
        )
    chosen = shared.read_spec(
        spec,
        std=std,
        features=features,
        derive=derive,
        residual=residual,
        random=random,
        pass_through=pass_through,
        classes=shared.split_list(classes),
        regression=regression or None,
        event=event,
        negligible=negligible,
        coverage=coverage,
        **limits,
    )
    settings = Settings(
        chosen, Dialect(encoding, decimal, sheet), method, tol, seed, budget, blanks, need, asked
    )
    net = shared.load_model(models, input_shape, allow_pickle, chosen.random, chosen.features)
    job, table = prepare(net, rows, train, settings)
    if not (chosen.features or net.feature_names):
        taken = listed(job.features.names[: net.input_size])
        tell(f"The model's inputs are unnamed, so they are taken in order: {taken}.")
    try:
        with run_files(job, table, files, workers, resume) as answered:
            counted = tally(answered.answers())
            if output is None and answered.totals is not None:
                totals.print_totals(
                    answered.totals, sys.stdout.isatty() and len(answered.totals) <= _READABLE_ROWS
                )
            elif output is None:
                _print(answered, readable=sys.stdout.isatty() and counted.statuses.total() <= _READABLE_ROWS)
    except KeyboardInterrupt as stop:
        tell("Interrupted.", stop)
        raise typer.Exit(INTERRUPTED) from None
    troubles = [counted.trouble()]
    if answered.totals is not None:
        from pushforward.tables.totals.frame import trouble

        troubles.append(trouble(answered.totals))
    for message in filter(None, troubles):
        tell(message)
    if any(troubles):
        raise typer.Exit(BAD_ROWS)


def _refuse(why: str, **options: object) -> None:
    """Refuse the first of these options that is given."""
    for name in (name for name, value in options.items() if value is not None):
        raise ArgumentError(f"--{name.replace('_', '-')} {why}.")


def _print(answered: "Answered", readable: bool) -> None:
    from pushforward.tables.readable import label_columns, labels, rounded
    from pushforward.tables.writing import write

    if not readable:
        write(answered, sys.stdout.buffer, "csv")
        sys.stdout.flush()
        return
    job, own = answered.job, label_columns(answered.job)
    pairs = list(enumerate(answered.pairs(), 1))
    header = ["row", *(job.header[column] for column in own), *job.added_header]
    print_table(
        header,
        ([str(number), *labels(cells, own), *rounded(job, answer)] for number, (cells, answer) in pairs),
    )
    # The table has room only for a status's first words. The first reason comes with the closing count.
    for status in [answer[-1] for _, (_, answer) in pairs if ":" in answer[-1]][1:]:
        tell(status)
