"""The arguments and options that commands share, and their reading."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from pushforward.errors import ArgumentError

if TYPE_CHECKING:
    from pushforward.graph.network import Network
    from pushforward.tables.spec import Spec

UNCERTAINTY, QUESTIONS, MODEL, FILES, WORK = "Uncertainty", "Answers", "Model", "Files", "Work"

Models = Annotated[
    list[Path],
    Argument(metavar="MODEL...", help="An ONNX file, or several as an ensemble; see also --allow-pickle."),
]
Rows = Annotated[
    Path, Argument(metavar="ROWS", help="The readings, in CSV or TSV (also compressed), xlsx or Parquet.")
]

Std = Annotated[
    list[str] | None,
    Option(
        metavar="NAME=SIZE",
        help="A column's standard uncertainty, such as bmi=0.5, bmi=2% or bmi=1%+0.2. Repeat it for each column. "
        "A column NAME_std gives each row its own.",
        rich_help_panel=UNCERTAINTY,
    ),
]
SpecFile = Annotated[
    Path | None,
    Option(
        "--spec", metavar="TOML", help="Other laws, correlations and limits.", rich_help_panel=UNCERTAINTY
    ),
]
Train = Annotated[
    Path | None,
    Option(
        metavar="TABLE",
        help="Training rows, from which blank cells get a distribution.",
        rich_help_panel=UNCERTAINTY,
    ),
]
Blanks = Annotated[
    str,
    Option(metavar="mixture|mice", help="How blanks are modelled on --train.", rich_help_panel=UNCERTAINTY),
]

Residual = Annotated[
    list[str] | None,
    Option(
        metavar="STD",
        help="The standard deviation of the model's own error. OUTPUT=STD sets it for one output.",
        rich_help_panel=UNCERTAINTY,
    ),
]
IsRandom = Annotated[
    bool | None,
    Option(
        "--random/--no-random",
        help="Keep the model's own randomness, such as dropout or a Gaussian process's std; or take its mean alone.",
        show_default=False,
        rich_help_panel=UNCERTAINTY,
    ),
]
Derive = Annotated[
    list[str] | None,
    Option(
        metavar="NAME=EXPR",
        help="An output to answer for in place of the model's, such as 'margin=strength - load'. Repeat it for more.",
        rich_help_panel=QUESTIONS,
    ),
]

FeatureNames = Annotated[
    str | None,
    Option(
        "--features",
        metavar="A,B,...",
        help="The model's input columns, in its order.",
        rich_help_panel=MODEL,
    ),
]
PassThrough = Annotated[
    str | None,
    Option(
        metavar="A,B,...",
        help="Columns that look like uncertainties or inputs, but are only copied.",
        rich_help_panel=FILES,
    ),
]
Classes = Annotated[
    str | None,
    Option(
        metavar="A,B,...",
        help="Class labels. They mark a model that ends in logits as a classifier.",
        rich_help_panel=MODEL,
    ),
]
IsRegression = Annotated[
    bool,
    Option(
        "--regression",
        help="Treat the outputs as plain numbers, even after a sigmoid or softmax.",
        rich_help_panel=MODEL,
    ),
]
InputShape = Annotated[
    str | None,
    Option(
        metavar="N,N,...", help="The shape of one input, if the model leaves it open.", rich_help_panel=MODEL
    ),
]
AllowPickle = Annotated[
    bool,
    Option(
        "--allow-pickle",
        help="Load a pickle, joblib or .pt2 model. Such a file can run any code: use only one you trust.",
        rich_help_panel=MODEL,
    ),
]

Encoding = Annotated[
    str,
    Option(
        metavar="NAME",
        help="That of CSV and TSV input, such as cp1252. By default UTF-8, or UTF-16 if the file says so.",
        show_default=False,
        rich_help_panel=FILES,
    ),
]
DecimalMark = Annotated[
    str | None,
    Option(
        "--decimal",
        metavar=".|,",
        help="The decimal mark, where the numbers leave it in doubt.",
        rich_help_panel=FILES,
    ),
]
Sheet = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="The sheet of ROWS to read. By default the one with the features.",
        rich_help_panel=FILES,
    ),
]

Tolerance = Annotated[
    float,
    Option(
        metavar="E",
        help="The absolute error of probabilities, and of means and stds in units of the std.",
        rich_help_panel=WORK,
    ),
]
Seed = Annotated[int, Option(metavar="N", help="The same seed gives the same answers.", rich_help_panel=WORK)]


def read_spec(
    path: Path | None,
    *,
    std: list[str] | None,
    features: str | None,
    derive: list[str] | None,
    residual: list[str] | None,
    random: bool | None,
    pass_through: str | None,
    event: list[str] | None = None,
    **others: object,
) -> "Spec":
    """The spec with these options, as they were typed, in place of its own keys. The `others` are read already."""
    from pushforward.tables.spec import load_spec

    return load_spec(path).amended(
        split_pairs(std, "--std"),
        features=split_list(features),
        outputs=split_expressions(derive),
        residual=read_limit(residual, "--residual"),
        random=random,
        pass_through=split_list(pass_through),
        events=split_expressions(event, "--event"),
        **others,
    )


def load_model(
    paths: list[Path],
    input_shape: str | None,
    allow_pickle: bool,
    random: bool | None,
    features: Sequence[str] | None = None,
) -> "Network":
    from pushforward.frontends.load import checked_shape, read
    from pushforward.frontends.options import Options

    sizes = split_list(input_shape)
    if sizes and not all(size.isdecimal() for size in sizes):
        raise ArgumentError(f"--input-shape takes whole numbers, such as 1,28,28; got {input_shape!r}.")
    shape, likely = (
        checked_shape(tuple(map(int, sizes)) if sizes else None),
        (len(features),) if features else None,
    )
    return read(paths, Options(shape, allow_pickle, random=random, likely_shape=likely))


def split_list(text: str | None) -> list[str] | None:
    return None if text is None else [item.strip() for item in text.split(",")]


def split_pairs(items: list[str] | None, flag: str) -> dict[str, str]:
    """The names and values of a repeated NAME=VALUE option."""
    pairs = {}
    for item in items or []:
        name, _, value = (part.strip() for part in item.rpartition("="))
        if not name:
            raise ArgumentError(f"{flag} takes NAME=VALUE, such as {flag} width=0.5; got {item!r}.")
        if name in pairs:
            raise ArgumentError(f"{flag} is given twice for {name!r}. Keep one.")
        pairs[name] = value
    return pairs


def split_expressions(items: list[str] | None, flag: str = "--derive") -> dict[str, str] | None:
    """An expression may hold = itself, so its name ends at the first."""
    expressions: dict[str, str] = {}
    for item in items or []:
        name, _, text = (part.strip() for part in item.partition("="))
        if not name or not text or text[0] == "=" or name[-1] in "<>!":
            example = "margin=y[0] - load" if flag == "--derive" else "fails=y[0] < load"
            raise ArgumentError(f"{flag} takes NAME=EXPR, such as {flag} '{example}'; got {item!r:.80}.")
        if name in expressions:
            raise ArgumentError(f"{flag} is given twice for {name!r}. Keep one.")
        expressions[name] = text
    return expressions or None


def read_limit(items: list[str] | None, flag: str) -> float | str | dict[str, float | str] | None:
    """One value for every output, or OUTPUT=VALUE for each of some. What is no number stays text."""

    def value_of(text: str) -> float | str:
        try:
            return float(text)
        except ValueError:
            return text

    if items and len(items) == 1 and "=" not in items[0]:
        return value_of(items[0])
    return {name: value_of(text) for name, text in split_pairs(items, flag).items()} or None
