"""Tables as a header and a stream of rows, from CSV, TSV, xlsx and Parquet files or from a DataFrame."""

import csv
import io
import itertools
import logging
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias

import pyarrow as pa

from pushforward.errors import TableError
from pushforward.tables.cells import Notation, Row, infer_notation
from pushforward.tables.layout import TOP_ROWS, find_table, resemblance
from pushforward.tables.names import Names, folded

if TYPE_CHECKING:
    import pandas as pd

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
_BATCH_ROWS = 4096


@dataclass(frozen=True)
class Dialect:
    """What the user says about the files, where they do not say it themselves."""

    encoding: str = "utf-8-sig"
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
        typed: The columns that are known to hold numbers, and no text.
    """

    name: str
    header: tuple[str, ...]
    rows: Callable[[], Iterator[Row]]
    delimiter: str | None = None
    schema: pa.Schema | None = None
    typed: frozenset[int] = frozenset()

    def notation(self, columns: Collection[int], decimal: str | None) -> Notation:
        """How the numbers in `columns` are written, unless `decimal` says so."""
        if decimal is not None:
            if decimal not in (".", ","):
                raise TableError(f"The decimal mark must be '.' or ','; got {decimal!r}.")
            return Notation(decimal, grouping=True)
        if self.typed.issuperset(columns):
            return Notation()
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
    grid = partial(_text_rows, path, dialect.encoding, delimiter)
    return Table(str(path), *find_table(str(path), grid, wanted, is_text=True), delimiter)


def _from_frame(frame: "pd.DataFrame") -> Table:
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise TableError(
            f"The table must be a pandas DataFrame or a file's path; got {type(frame).__name__}."
        )

    def rows() -> Iterator[Row]:
        for start in range(0, len(frame), _BATCH_ROWS):
            yield from frame.iloc[start : start + _BATCH_ROWS].to_numpy(object, na_value=None).tolist()

    typed = frozenset(k for k, dtype in enumerate(frame.dtypes) if dtype.kind in "biuf")
    return Table("the DataFrame", tuple(str(name) for name in frame.columns), rows, typed=typed)


def _from_parquet(path: Path) -> Table:
    from pyarrow import parquet

    @contextmanager
    def explaining() -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, pa.ArrowException) as cause:
            raise TableError(f"Cannot read {path} as Parquet: {cause}. Save it again, or as CSV.") from None

    def rows() -> Iterator[Row]:
        with explaining(), parquet.ParquetFile(path) as file:
            for batch in file.iter_batches(_BATCH_ROWS):
                yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)

    with explaining():
        schema = parquet.read_schema(path)
    typed = (
        k for k, kind in enumerate(schema.types) if pa.types.is_integer(kind) or pa.types.is_floating(kind)
    )
    return Table(str(path), tuple(schema.names), rows, schema=schema, typed=frozenset(typed))


def _from_workbook(path: Path, sheet: str | None, wanted: set[str]) -> Table:
    from pushforward.tables.workbook import sheet_rows, sheet_titles

    titles = sheet_titles(path)
    if sheet is not None:
        sheet = titles[Names(titles, "sheet").require(sheet, f"in {path}")]
    else:
        sheet = max(titles, key=lambda title: resemblance(partial(sheet_rows, path, title), wanted))
        if len(titles) > 1:
            logging.getLogger("pushforward").warning("Reading the sheet %r of %s.", sheet, path)
    name = str(path) if len(titles) == 1 else f"the sheet {sheet!r} of {path}"
    return Table(name, *find_table(name, partial(sheet_rows, path, sheet), wanted, is_text=False))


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
        top = "".join(itertools.islice(lines, TOP_ROWS))[: csv.field_size_limit()]

    def agreeing_lines(delimiter: str) -> int:
        widths = Counter(len(row) for row in csv.reader(io.StringIO(top, newline=""), delimiter=delimiter))
        return max((count for width, count in widths.items() if width > 1), default=0)

    best = max(_DELIMITERS, key=agreeing_lines)
    return best if agreeing_lines(best) else ","


@contextmanager
def _text(path: Path, encoding: str) -> Iterator[Iterable[str]]:
    try:
        with path.open(encoding=encoding, newline="") as file:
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
