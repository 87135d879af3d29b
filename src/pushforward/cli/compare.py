"""`pushforward compare`."""

import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from pushforward.cli import options as shared
from pushforward.cli.options import FILES, QUESTIONS
from pushforward.cli.plot_file import PlotFile
from pushforward.cli.single_row import uncertain_row
from pushforward.cli.terminal import print_table, tell

if TYPE_CHECKING:
    import pandas as pd


def compare(
    models: shared.Models,
    rows: shared.Rows,
    std: shared.Std = None,
    spec: shared.SpecFile = None,
    train: shared.Train = None,
    blanks: shared.Blanks = "mixture",
    residual: shared.Residual = None,
    random: shared.IsRandom = None,
    derive: shared.Derive = None,
    methods: Annotated[
        str | None,
        Option(metavar="A,B,...", help="The methods to try. By default all.", rich_help_panel=QUESTIONS),
    ] = None,
    row: Annotated[
        int, Option(metavar="N", min=1, help="The row to use, counted from 1.", rich_help_panel=QUESTIONS)
    ] = 1,
    of: Annotated[
        str | None,
        Option(
            metavar="OUTPUT",
            help="The output whose densities are compared. By default the first.",
            rich_help_panel=QUESTIONS,
        ),
    ] = None,
    plot: Annotated[
        Path | None,
        Option(
            metavar="IMAGE",
            help="Draw the methods over each other in a .png, .svg or .pdf file.",
            rich_help_panel=FILES,
        ),
    ] = None,
    encoding: shared.Encoding = "utf-8-sig",
    decimal: shared.DecimalMark = None,
    sheet: shared.Sheet = None,
    pass_through: shared.PassThrough = None,
    features: shared.FeatureNames = None,
    input_shape: shared.InputShape = None,
    allow_pickle: shared.AllowPickle = False,
    tol: shared.Tolerance = 1e-3,
    seed: shared.Seed = 0,
) -> None:
    """Time the methods on one row, and measure how far each is from a converged reference.

    This tells whether a cheap method is good enough for the table. A classifier is compared on its logits.
    """
    from pushforward.analysis.compare import compare as compare_methods
    from pushforward.names import Names
    from pushforward.tables.files import Files
    from pushforward.tables.job import Settings
    from pushforward.tables.prepare import prepare
    from pushforward.tables.questions import output_names
    from pushforward.tables.reading import Dialect

    Files(models, rows, train, spec).check_targets(plot)
    picture = PlotFile(plot) if plot else None
    chosen = shared.read_spec(
        spec,
        std=std,
        features=features,
        derive=derive,
        residual=residual,
        random=random,
        pass_through=pass_through,
    )
    settings = Settings(chosen, Dialect(encoding, decimal, sheet), tol=tol, seed=seed, blanks=blanks)
    job, table = prepare(
        shared.load_model(models, input_shape, allow_pickle, chosen.random, chosen.features),
        rows,
        train,
        settings,
    )
    reading, law = uncertain_row(job, table, row, "compare")
    net = job.question_for(reading).net
    output = 0 if of is None else Names(output_names(net), "output").require(of, "to compare")
    ax = picture.ax if picture else None
    distances = compare_methods(
        net, law, shared.split_list(methods), output=output, tol=tol, seed=seed, ax=ax
    )
    if picture:
        picture.save()
    if sys.stdout.isatty():
        _print_readable(distances)
    else:
        distances.to_csv(sys.stdout, index_label="method", lineterminator="\n")


def _print_readable(distances: "pd.DataFrame") -> None:
    numbers = distances.drop(columns="status")
    rows = (
        [name, *("" if math.isnan(v) else f"{v:.2g}" for v in values)]
        for name, *values in numbers.itertuples()
    )
    print_table(["method", *numbers.columns], rows)
    for name, status in distances["status"].items():
        if status != "ok":
            tell(f"{name}: {status}")
