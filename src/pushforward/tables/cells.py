"""What a cell means: a number in one of the ways people write it, a blank, or a category's label."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from pushforward.errors import TableError
from pushforward.tables.names import folded, listed

Row: TypeAlias = Sequence[Any]

_BLANKS = frozenset(
    (
        "",
        "na",
        "n/a",
        "n.a.",
        "#n/a",
        "<na>",
        "nan",
        "null",
        "none",
        "nil",
        "missing",
        "\\n",
        "?",
        ".",
        "-",
        "--",
    )
) | {"\N{EN DASH}", "\N{EM DASH}"}
_TRUTHS = {"true": 1.0, "false": 0.0}
_OTHER_MARK = {".": ",", ",": "."}
_MARK_NAMES = {".": "point", ",": "comma"}

_PLAIN = {
    mark: re.compile(rf"[+-]?(\d+[{mark}]?\d*|[{mark}]\d+)([eE][+-]?\d+)?", re.ASCII) for mark in _OTHER_MARK
}
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{other}'\u2019\s])\d{{3}}(\1\d{{3}})*([{mark}]\d*)?")
    for mark, other in _OTHER_MARK.items()
}
# A thousand and some, or one and a bit.
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_CENSORED = re.compile(r"(?:(?P<below><=?|=<|[≤≦⩽])|>=?|=>|[≥≧⩾])\s*+(?P<limit>.+)")
_TOTAL = re.compile(
    r"\s*((grand|sub)[ -]?)?(totals?|totale|totaal|sum|summe|somme|suma|gesamt|итого|合計|合计)\s*:?\s*",
    re.IGNORECASE,
)
# This many cells that show the decimal mark settle it.
_ENOUGH_EVIDENCE = 1000


class Percentage(float):
    """A fraction that a spreadsheet shows in per cent, under the format `number_format`."""

    number_format = "0%"


class Censored(float):
    """A reading that is known only to lie between `low` and `high`. As a number it is NaN, like a blank."""

    low: float
    high: float

    def __new__(cls, low: float = -math.inf, high: float = math.inf) -> "Censored":
        reading = super().__new__(cls, math.nan)
        reading.low, reading.high = low, high
        return reading

    def __reduce__(self) -> tuple[type, tuple[float, float]]:
        return Censored, (self.low, self.high)


@dataclass(frozen=True)
class Notation:
    """How a table writes numbers.

    Attributes:
        mark: The decimal mark.
        grouping: Whether the other mark is known to group thousands, so that "1,234" can be read.
    """

    mark: str = "."
    grouping: bool = False

    def number(self, cell: Any) -> float:
        """The cell's value, NaN if it is blank or `Censored`. Raises `TableError` if it is anything else."""
        if type(cell) in (float, Percentage, Censored):
            return cell
        if isinstance(cell, str):
            if self.mark == "." and _PLAIN["."].fullmatch(cell):
                return float(cell)
            return self._from_text(cell)
        if cell is None:
            return math.nan
        if isinstance(cell, Real | Decimal | np.bool_):
            return float(cell)
        raise TableError(f"{str(cell)!r} is not a number")

    def amount(self, cell: Any) -> tuple[float, bool]:
        """The cell's value, and whether it is a percentage, which comes back as a fraction."""
        per_cent = isinstance(cell, str) and cell.rstrip().endswith("%")
        value = self.number(cell.rstrip()[:-1] if per_cent else cell)
        if isinstance(value, Censored):
            raise TableError(f"{cell!r} is only a limit; write the uncertainty itself")
        return (value / 100, True) if per_cent else (value, isinstance(cell, Percentage))

    def _from_text(self, cell: str) -> float:
        text = _tidy(cell)
        if text in _BLANKS:
            return math.nan
        if text in _TRUTHS:
            return _TRUTHS[text]
        if censored := _CENSORED.fullmatch(text):
            limit = self._from_digits(censored["limit"], cell)
            if math.isinf(limit):
                raise TableError(f"{cell!r} is not finite")
            return Censored(high=limit) if censored["below"] else Censored(low=limit)
        return self._from_digits(text, cell)

    def _from_digits(self, text: str, cell: str) -> float:
        value = _read(text, self.mark)
        doubtful = not self.grouping and _OTHER_MARK[self.mark] in text and _AMBIGUOUS.fullmatch(text)
        if value is not None and not doubtful:
            return value
        if doubtful:
            raise TableError(
                f"{cell!r} is ambiguous; if its {_MARK_NAMES[_OTHER_MARK[self.mark]]} groups thousands, "
                f"pass --decimal '{self.mark}'"
            )
        if text.startswith("="):
            raise TableError(
                f"the formula {cell!r} has no saved value; open the file in a spreadsheet and save it"
            )
        other = _read(text, _OTHER_MARK[self.mark]) is not None
        raise TableError(f"{cell!r} is not a number" + f" with a decimal {_MARK_NAMES[self.mark]}" * other)


def is_number(text: str) -> bool:
    """Whether the text is a number in either notation."""
    return any(_read(_tidy(text), mark) is not None for mark in _OTHER_MARK)


def is_empty(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def is_blank(text: str) -> bool:
    """Whether the text is a way to write that a value is missing."""
    return _tidy(text) in _BLANKS


def is_total(cell: Any) -> bool:
    """Whether the cell labels a row that sums others."""
    return isinstance(cell, str) and _TOTAL.fullmatch(cell) is not None


def infer_notation(cells: Iterable[tuple[int, Any]], commas_are_usual: bool) -> Notation:
    """The notation that most of the numbers show, given as (row, cell). It is never guessed from "1,234".

    "1.234" alone is enough for a point, unless the file has a decimal comma or is of a kind in which they are
    usual.
    """
    votes: Counter[str] = Counter()
    grouping: set[str] = set()
    doubt: tuple[int, str] | None = None
    presumed = 0
    for row, cell in cells:
        if not isinstance(cell, str) or ("." not in cell and "," not in cell):
            continue
        text = _tidy(cell).removesuffix("%").lstrip("<=>≤≦⩽≥≧⩾").strip()
        marks = [mark for mark in _OTHER_MARK if _read(text, mark) is not None]
        if len(marks) == 2 and "," not in text and not commas_are_usual:
            presumed += 1
        elif len(marks) == 2:
            doubt = doubt or (row, cell)
        elif marks:
            votes[marks[0]] += 1
            if _OTHER_MARK[marks[0]] in text:
                grouping.add(marks[0])
        if votes.total() + presumed >= _ENOUGH_EVIDENCE:
            break
    if votes["."] or not votes[","]:
        votes["."] += presumed
    if doubt and not votes.total():
        raise TableError(
            f"Row {doubt[0]} has {doubt[1]!r}, and no other number shows whether that mark is a decimal mark "
            "or groups thousands. Give the decimal mark: --decimal '.' or --decimal ','."
        )
    mark = "," if votes[","] > votes["."] else "."
    return Notation(mark, mark in grouping)


class Labels:
    """The categories of one input. The network takes a label that is a number as it is, else its index."""

    def __init__(self, labels: Sequence[Any]) -> None:
        self._labels = labels
        self._numeric = all(isinstance(label, Real) for label in labels)
        self._exact = {str(label): float(k) for k, label in enumerate(labels)}
        spellings = Counter(folded(label) for label in labels)
        self._loose = {folded(text): k for text, k in self._exact.items() if spellings[folded(text)] == 1}

    def code(self, cell: Any, notation: Notation) -> float:
        """What the network takes for this cell, NaN if it is blank."""
        if self._numeric:
            value = notation.number(cell)
            if (math.isnan(value) and not isinstance(value, Censored)) or value in self._labels:
                return value
        elif cell is None or (isinstance(cell, float) and math.isnan(cell)):
            return math.nan
        elif (code := self._exact.get(str(cell), self._loose.get(folded(cell)))) is not None:
            return code
        elif is_blank(str(cell)):
            return math.nan
        raise TableError(f"{str(cell)!r} is not one of the model's categories, {listed(self._labels)}")


def _tidy(text: str) -> str:
    return text.strip().lower().replace("\N{MINUS SIGN}", "-")


def _read(text: str, mark: str) -> float | None:
    if grouped := _GROUPED[mark].fullmatch(text):
        text = text.replace(grouped[1], "")
    return float(text.replace(mark, ".")) if _PLAIN[mark].fullmatch(text) else None
