"""Tables as a header and a stream of rows, from CSV, TSV, xlsx and Parquet files or from a DataFrame."""

import csv
import io
import itertools
import logging
import re
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import pyarrow as pa

from pushforward.errors import TableError
from pushforward.tables.cells import Notation, Percentage, infer_notation, is_empty, is_number
from pushforward.tables.names import Names, folded

if TYPE_CHECKING:
    import pandas as pd

Row: TypeAlias = Sequence[Any]
Format: TypeAlias = Literal["csv", "tsv", "xlsx", "parquet"]

FORMATS: dict[str, Format] = {
    ".csv": "csv",
    ".txt": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
    ".parquet": "parquet",
    ".pq": "parquet",
}

# In order of preference: a comma also turns up inside names and numbers.
_DELIMITERS = "\t;|,"
# The header is looked for in this many rows at the top.
_TOP_ROWS = 100
_BATCH_ROWS = 4096


@dataclass(frozen=True)
class Dialect:
    """What the user says about the files, where they do not say it themselves."""

    encoding: str = "utf-8"
    decimal: str | None = None
    sheet: str | None = None


@dataclass(frozen=True)
class Table:
    """A table that can be read any number of times without being held in memory.

    Attributes:
        name: What messages call it.
        rows: Starts a pass over the data. A row is as long as `header`, unless it has stray cells past it.
        delimiter: That of a text file, whose cells are all strings; else None.
        schema: The column types of a Parquet file.
    """

    name: str
    header: tuple[str, ...]
    rows: Callable[[], Iterator[Row]]
    delimiter: str | None = None
    schema: pa.Schema | None = None

    def notation(self, columns: Collection[int], decimal: str | None) -> Notation:
        """How the numbers in `columns` are written, unless `decimal` says so."""
        if decimal is not None:
            if decimal not in (".", ","):
                raise TableError(f"The decimal mark must be '.' or ','; got {decimal!r}.")
            return Notation(decimal, grouping=True)
        cells = ((number, row[k]) for number, row in enumerate(self.rows(), 1) for k in columns)
        return infer_notation(cells, commas_are_usual=self.delimiter == ";")


def open_table(
    source: "str | PathLike[str] | pd.DataFrame", dialect: Dialect, expected: Sequence[str]
) -> Table:
    """The table in a file or DataFrame. Any `expected` column names help to tell the header from a title."""
    if not isinstance(source, str | PathLike):
        return _from_frame(source)
    path = Path(source)
    if not path.is_file():
        raise TableError(
            f"Cannot read {path}: {'it is not a regular file' if path.exists() else 'no such file'}."
        )
    if path.suffix.lower() in (".xls", ".xlsb", ".ods", ".numbers", ".gz", ".zip"):
        raise TableError(f"Cannot read {path.suffix} files. Save {path} as CSV, TSV, xlsx or Parquet.")
    wanted = {folded(name) for name in expected}
    match FORMATS.get(path.suffix.lower()):
        case "parquet":
            return _from_parquet(path)
        case "xlsx":
            return _from_workbook(path, dialect.sheet, wanted)
    delimiter = _find_delimiter(path, dialect.encoding)
    return _below_header(str(path), partial(_text_rows, path, dialect.encoding, delimiter), wanted, delimiter)


def _from_frame(frame: "pd.DataFrame") -> Table:
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise TableError(
            f"The table must be a pandas DataFrame or a file's path; got {type(frame).__name__}."
        )

    def rows() -> Iterator[Row]:
        for start in range(0, len(frame), _BATCH_ROWS):
            part = frame.iloc[start : start + _BATCH_ROWS]
            yield from part.astype(object).where(part.notna(), None).to_numpy().tolist()

    return Table("the DataFrame", tuple(str(name) for name in frame.columns), rows)


def _from_parquet(path: Path) -> Table:
    from pyarrow import parquet

    def rows() -> Iterator[Row]:
        with _reading(path, "Parquet"), parquet.ParquetFile(path) as file:
            for batch in file.iter_batches(_BATCH_ROWS):
                yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)

    with _reading(path, "Parquet"):
        schema = parquet.read_schema(path)
    return Table(str(path), tuple(schema.names), rows, schema=schema)


def _from_workbook(path: Path, sheet: str | None, wanted: set[str]) -> Table:
    with _workbook(path) as book:
        titles = [page.title for page in book.worksheets]
    if sheet is not None:
        sheet = titles[Names(titles, "sheet").require(sheet, f"in {path}")]
    else:
        tops = {title: list(itertools.islice(_sheet_rows(path, title), _TOP_ROWS)) for title in titles}
        sheet = max(titles, key=lambda title: max(_matches(tops[title], wanted), default=-1))
        if len(titles) > 1:
            logging.getLogger("pushforward").warning("Reading the sheet %r of %s.", sheet, path)
    name = str(path) if len(titles) == 1 else f"the sheet {sheet!r} of {path}"
    return _below_header(name, partial(_sheet_rows, path, sheet), wanted)


def _sheet_rows(path: Path, sheet: str) -> Generator[Row, None, None]:
    """The saved values. A formula that has none comes as its text, so that it is not taken for a blank."""
    with (
        _reading(path, "xlsx"),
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
    from openpyxl.cell.read_only import EMPTY_CELL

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
    import openpyxl

    with _reading(path, "xlsx"):
        # openpyxl warns of styles and extensions that it skips, none of which hold values.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            book = openpyxl.load_workbook(path, read_only=True, data_only=data_only)
        with closing(book):
            yield book


def _sheet_value(cell: Any) -> Any:
    """The value, with what its format adds to its meaning: the zeros of 007, or a per cent sign."""
    if type(cell.value) is int and cell.value >= 0 and re.fullmatch("00+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    if type(cell.value) not in (int, float) or not cell.number_format.endswith("%"):
        return cell.value
    value = Percentage(cell.value)
    value.number_format = cell.number_format
    return value


def _text_rows(path: Path, encoding: str, delimiter: str) -> Generator[Row, None, None]:
    with _text(path, encoding) as lines:
        reader, line = csv.reader(lines, delimiter=delimiter, strict=True), 0
        try:
            for row in reader:
                line = reader.line_num
                yield row
        except csv.Error as cause:
            raise TableError(
                f"Cannot read {path} from line {line + 1}: {cause}. Check that line's quotation marks."
            ) from None


def _find_delimiter(path: Path, encoding: str) -> str:
    """The one that cuts the most lines into the same number of cells."""
    with _text(path, encoding) as lines:
        top = "".join(itertools.islice(lines, _TOP_ROWS))[: csv.field_size_limit()]
    if "\0" in top:
        raise TableError(f"{path} is not text in {encoding}. If it is UTF-16, pass --encoding utf-16.")

    def agreeing_lines(delimiter: str) -> int:
        widths = Counter(len(row) for row in csv.reader(io.StringIO(top, newline=""), delimiter=delimiter))
        return max((count for width, count in widths.items() if width > 1), default=0)

    best = max(_DELIMITERS, key=agreeing_lines)
    return best if agreeing_lines(best) else ","


@contextmanager
def _text(path: Path, encoding: str) -> Iterator[Iterable[str]]:
    try:
        with path.open(
            encoding="utf-8-sig" if encoding.lower() in ("utf-8", "utf8") else encoding, newline=""
        ) as file:
            yield file
    except UnicodeError as cause:
        raise TableError(
            f"{path} is not text in {encoding} ({cause}). Give its encoding, such as "
            "--encoding cp1252 or --encoding utf-16."
        ) from None
    except LookupError:
        raise TableError(f"There is no text encoding {encoding!r}. Try utf-8, cp1252 or utf-16.") from None
    except OSError as cause:
        raise TableError(f"Cannot read {path}: {cause.strerror}.") from None


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    damage = (
        OSError,
        EOFError,
        LookupError,
        ValueError,
        TypeError,
        SyntaxError,
        zlib.error,
        zipfile.BadZipFile,
    )
    try:
        yield
    except (*damage, pa.ArrowException) as cause:
        raise TableError(f"Cannot read {path} as {kind}: {cause}. Save it again, or as CSV.") from None


def _below_header(
    name: str, grid: Callable[[], Generator[Row, None, None]], wanted: set[str], delimiter: str | None = None
) -> Table:
    """The table in a grid of cells that may have a title, empty rows and empty columns on its right."""

    def filled() -> Iterator[Row]:
        with closing(grid()) as rows:
            yield from (row for row in rows if not all(map(is_empty, row)))

    top = list(itertools.islice(filled(), _TOP_ROWS))
    if not top:
        raise TableError(f"{name} is empty. It needs a row of column names, and then the readings.")
    position = _find_header(top, wanted)
    width = max(_extent(top[position]), _usual_extent(top[position:]))
    if delimiter is not None:
        # Cells that the header's line has no place for come from decimal commas or row names, which shift
        # the readings. A column that merely lacks a name has its delimiter there.
        width = min(width, len(top[position]))
    header = tuple("" if cell is None else str(cell) for cell in _fitted(top[position], width))
    if _is_data(header, wanted):
        raise TableError(f"{name} begins with numbers. Add a first row that names the columns.")
    return Table(
        name,
        header,
        lambda: (_fitted(row, width) for row in itertools.islice(filled(), position + 1, None)),
        delimiter,
    )


def _find_header(top: Sequence[Row], wanted: set[str]) -> int:
    """The first row with the most of the `wanted` names; without any, the first as wide as the data."""
    matches = _matches(top, wanted)
    if max(matches) > 0:
        return matches.index(max(matches))
    usual = _usual_extent(top)
    return next(position for position, row in enumerate(top) if _extent(row) >= usual)


def _matches(rows: Sequence[Row], wanted: set[str]) -> list[int]:
    return [len(wanted & {folded(cell) for cell in row}) for row in rows]


def _is_data(header: Sequence[str], wanted: set[str]) -> bool:
    names = [name.strip() for name in header if name.strip()]
    # pandas names the columns of an array 0, 1, 2 and so on.
    numbered = names == [str(k) for k in range(len(names))]
    return all(map(is_number, names)) and not numbered and not wanted & set(names)


def _extent(row: Row) -> int:
    """The length of a row without the empty cells at its end."""
    return next((k for k in range(len(row), 0, -1) if not is_empty(row[k - 1])), 0)


def _usual_extent(rows: Sequence[Row]) -> int:
    # Titles are narrow and may outnumber the rows of a short table, so the wide rows weigh more.
    counts = Counter(map(_extent, rows))
    return max(counts, key=lambda extent: (counts[extent] * extent, extent))


def _fitted(row: Row, width: int) -> Row:
    if len(row) == width:
        return row
    return [*row[: max(width, _extent(row))], *[None] * (width - len(row))]
