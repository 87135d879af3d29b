"""`pushforward tighten`."""

import sys
import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from pushforward.cli import options as shared
from pushforward.cli.options import QUESTIONS
from pushforward.cli.single_row import uncertain_row
from pushforward.cli.terminal import BAD_ROWS, print_table, tell
from pushforward.errors import ArgumentError, ConvergenceWarning

if TYPE_CHECKING:
    from pushforward.analysis.tighten import Tightening
    from pushforward.laws.base import Law


def _question(flag: str, metavar: str, text: str) -> object:
    return Option(flag, metavar=metavar, help=text, rich_help_panel=QUESTIONS)


def tighten(
    models: shared.Models,
    rows: shared.Rows,
    target: Annotated[float, _question("--target", "P", "The highest probability of failing that will do.")],
    event: Annotated[
        list[str] | None, _question("--event", "NAME=EXPR", "A way to fail, such as 'sag=y[1] > 2'.")
    ] = None,
    above: Annotated[
        list[str] | None, _question("--above", "T", "Fail above this number or column; or OUTPUT=T.")
    ] = None,
    below: Annotated[
        list[str] | None, _question("--below", "T", "Fail at or below this number or column; or OUTPUT=T.")
    ] = None,
    cost: Annotated[
        list[str] | None,
        _question(
            "--cost", "NAME=C", "What halving a column's spread costs; inf if it cannot be. By default 1."
        ),
    ] = None,
    min_factor: Annotated[
        list[str] | None,
        _question("--min-factor", "F", "The least factor that can be had; or NAME=F. By default 0.01."),
    ] = None,
    row: Annotated[
        int, Option(metavar="N", min=1, help="The row to use, counted from 1.", rich_help_panel=QUESTIONS)
    ] = 1,
    std: shared.Std = None,
    spec: shared.SpecFile = None,
    train: shared.Train = None,
    blanks: shared.Blanks = "mixture",
    residual: shared.Residual = None,
    random: shared.IsRandom = None,
    derive: shared.Derive = None,
    encoding: shared.Encoding = "utf-8-sig",
    decimal: shared.DecimalMark = None,
    sheet: shared.Sheet = None,
    pass_through: shared.PassThrough = None,
    features: shared.FeatureNames = None,
    input_shape: shared.InputShape = None,
    allow_pickle: shared.AllowPickle = False,
    seed: shared.Seed = 0,
) -> None:
    """Find the cheapest factors on one row's uncertainties that bring its chance of failing down to a target.

    The row fails if any limit is passed or any event happens, whether given here or in the spec.
    """
    from pushforward.analysis.tighten import MIN_FACTOR
    from pushforward.analysis.tighten import tighten as cheapest
    from pushforward.tables.job import Settings
    from pushforward.tables.prepare import prepare
    from pushforward.tables.reading import Dialect

    chosen = shared.read_spec(
        spec,
        std=std,
        features=features,
        derive=derive,
        residual=residual,
        random=random,
        pass_through=pass_through,
        above=shared.read_limit(above, "--above"),
        below=shared.read_limit(below, "--below"),
        event=event,
    )
    model = shared.load_model(models, input_shape, allow_pickle, chosen.random, chosen.features)
    settings = Settings(chosen, Dialect(encoding, decimal, sheet), seed=seed, blanks=blanks)
    job, table = prepare(model, rows, train, settings, one_chance=True)
    if not job.question.chances:
        raise ArgumentError("Say what failing is, with --above, --below or --event.")
    reading, law = uncertain_row(job, table, row, "tighten")
    (chance,) = job.question_for(reading).chances
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        found = cheapest(
            replace(chance.net, feature_names=job.features.names),
            law,
            target=target,
            above=chance.value if chance.side == "above" else None,
            below=chance.value if chance.side == "below" else None,
            output=chance.output,
            costs=_numbers(cost, "--cost", 1.0),
            min_factors=_numbers(min_factor, "--min-factor", MIN_FACTOR),
            seed=seed,
        )
    _print_factors(found, law)
    tell(
        f"Row {row} fails with probability {found.before.figure}, and with these factors {found.probability.figure}."
    )
    if not found.reached:
        tell(f"The target of {target:g} is out of reach: {found.obstacle}.")
        raise Exit(BAD_ROWS)


def _numbers(items: list[str] | None, flag: str, default: float) -> object:
    given = shared.read_limit(items, flag)
    for text in given.values() if isinstance(given, dict) else [given]:
        if isinstance(text, str):
            raise ArgumentError(f"{flag} takes a number, or NAME=NUMBER; got {text!r:.80}.")
    return default if given is None else given


def _print_factors(found: "Tightening", law: "Law") -> None:
    import pandas as pd

    from pushforward.tables.writing import inert

    std, own = law.std(), law.uncertain
    columns = {"std": std, "factor": found.factors, "new_std": std * found.factors, "cost": found.costs}
    frame = pd.DataFrame(columns, index=list(found.names)).iloc[own].sort_values("factor", kind="stable")
    if sys.stdout.isatty():
        cells = ([name, *(f"{value:.3g}" for value in values)] for name, *values in frame.itertuples())
        print_table(["input", *columns], cells)
    else:
        frame.rename(index=inert).to_csv(sys.stdout, index_label="input", lineterminator="\n")
