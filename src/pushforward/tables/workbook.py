"""The cells of an xlsx workbook, as a spreadsheet shows them."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.cell.read_only import EMPTY_CELL

from pushforward.errors import TableError
from pushforward.tables.cells import Percentage, Row

# What a number format shows as it is, or leaves room for. A per cent sign there does not scale the value.
_LITERALS = re.compile(r'"[^"]*"|[\\_*].')
_DAMAGE = (OSError, EOFError, LookupError, ValueError, TypeError, SyntaxError, zlib.error, zipfile.BadZipFile)


def sheet_titles(path: Path) -> list[str]:
    """Those that are hidden come last."""
    with _workbook(path) as book:
        return [
            page.title for page in sorted(book.worksheets, key=lambda page: page.sheet_state != "visible")
        ]


def sheet_rows(path: Path, sheet: str) -> Generator[Row, None, None]:
    """The saved values. A formula that has none comes as its text, so that it is not taken for a blank."""
    with (
        _explaining(path),
        closing(_sheet_cells(path, sheet, data_only=True)) as saved,
        closing(_sheet_cells(path, sheet, data_only=False)) as sources,
    ):
        # The formulas take a second pass, which goes only as far as the cells that lack a value.
        formulas = enumerate(sources)
        for number, cells in enumerate(saved):
            row = [_sheet_value(cell) for cell in cells]
            if unsaved := [k for k, cell in enumerate(cells) if _may_be_unsaved(cell)]:
                source = next(found for position, found in formulas if position == number)
                for k in unsaved:
                    row[k] = getattr(source[k].value, "text", source[k].value)
            yield row


def _may_be_unsaved(cell: Any) -> bool:
    # A formula whose saved value is empty text has another type.
    return cell.value is None and cell is not EMPTY_CELL and cell.data_type == "n"


def _sheet_cells(path: Path, sheet: str, data_only: bool) -> Generator[Row, None, None]:
    with _workbook(path, data_only) as book:
        page = book[sheet]
        # Some writers record too small a range, which would silently drop rows.
        page.reset_dimensions()
        yield from page.iter_rows()


@contextmanager
def _workbook(path: Path, data_only: bool = True) -> Iterator[Any]:
    with _explaining(path):
        # openpyxl warns of styles and extensions that it skips, none of which hold values.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            book = openpyxl.load_workbook(path, read_only=True, data_only=data_only)
        with closing(book):
            yield book


def _sheet_value(cell: Any) -> Any:
    """The value, with what its format adds to its meaning: the zeros of 007, or a per cent sign."""
    if type(cell.value) is int and cell.value >= 0 and re.fullmatch("00+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    if type(cell.value) not in (int, float) or "%" not in _LITERALS.sub("", cell.number_format):
        return cell.value
    value = Percentage(cell.value)
    value.number_format = cell.number_format
    return value


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as cause:
        raise TableError(f"Cannot read {path} as xlsx: {cause}. Save it again, or as CSV.") from None
