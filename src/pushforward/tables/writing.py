"""Writing a table with its answers. The input's cells pass through, and text stays text."""

import csv
import datetime
import io
import math
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import pyarrow as pa

from pushforward.errors import TableError
from pushforward.tables.cells import Censored, Percentage, Row, is_number
from pushforward.tables.job import Job
from pushforward.tables.reading import FORMATS, Format, Table

_XLSX_ROWS, _XLSX_COLUMNS, _XLSX_CHARACTERS = 2**20 - 1, 2**14, 2**15 - 1
_PARQUET_GROUP_CELLS = 2**19
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# Characters that XML cannot hold. A spreadsheet writes them as _xHHHH_.
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


@dataclass(frozen=True)
class Answered:
    """A table and its answers, which like it can be read any number of times."""

    job: Job
    table: Table
    answers: Callable[[], Iterator[pa.RecordBatch]]

    @property
    def header(self) -> list[str]:
        return [*self.table.header, *self.job.added_header]

    def pairs(self) -> Iterator[tuple[Row, Row]]:
        """Each row's own cells and its answers, None where there is no number."""
        width = len(self.table.header)
        answers = (
            row for batch in self.answers() for row in zip(*(c.to_pylist() for c in batch), strict=True)
        )
        for cells, answer in zip(self.table.rows(), answers, strict=True):
            yield cells[:width], answer

    def typed_pairs(self) -> Iterator[tuple[Row, Row]]:
        """The same, with numbers for the text of readings and their uncertainties."""
        numeric = self.job.features.numeric_columns + self.job.noise.columns
        for cells, answer in self.pairs():
            typed = list(cells)
            for column in numeric:
                if isinstance(typed[column], str):
                    with suppress(TableError):
                        value = self.job.notation.number(typed[column])
                        if not isinstance(value, Censored):
                            typed[column] = None if math.isnan(value) else value
            yield typed, answer


def output_format(path: Path) -> Format:
    if path.suffix.lower() not in FORMATS.keys() - {".xlsm"}:
        raise TableError(f"Cannot tell the format of {path}. End its name in .csv, .tsv, .xlsx or .parquet.")
    return FORMATS[path.suffix.lower()]


def check_fits(kind: Format, header: Collection[str], rows: int) -> None:
    """Refuse, before any work, a table that the format cannot hold."""
    if kind == "xlsx" and (rows > _XLSX_ROWS or len(header) > _XLSX_COLUMNS):
        raise TableError(
            f"{rows:,} rows of {len(header):,} columns do not fit a spreadsheet, which holds "
            f"{_XLSX_ROWS:,} of {_XLSX_COLUMNS:,}. Write CSV or Parquet."
        )
    if kind == "parquet" and len(set(header)) < len(header):
        raise TableError(
            "Two columns have one name, which Parquet's readers refuse. Rename one, or write CSV."
        )


def write(answered: Answered, file: IO[bytes], kind: Format) -> None:
    if kind == "xlsx":
        _write_xlsx(answered, file)
    elif kind == "parquet":
        _write_parquet(answered, file)
    else:
        _write_text(answered, file, "\t" if kind == "tsv" else ",")


def _write_text(answered: Answered, file: IO[bytes], delimiter: str) -> None:
    """Cells of a text file are copied as they are. Other text must not turn into a formula on the way."""
    # The writer quotes a carriage return only if its own lines end in one.
    lines = SimpleNamespace(write=lambda line: file.write(f"{line[:-2]}\n".encode()))
    writer = csv.writer(lines, delimiter=delimiter, lineterminator="\r\n")
    was_text, numbers = answered.table.delimiter is not None, len(answered.job.number_columns)
    writer.writerow(answered.header if was_text else map(_inert, answered.header))
    for cells, answer in answered.pairs():
        own = cells if was_text else map(_inert, cells)
        writer.writerow([*own, *answer[:numbers], *map(_inert, answer[numbers:])])


def _inert(cell: Any) -> Any:
    if isinstance(cell, str):
        return (
            f"'{cell}" if cell.startswith(_FORMULA_STARTS) and len(cell) > 1 and not is_number(cell) else cell
        )
    return f"{100 * cell:.15g}%" if isinstance(cell, Percentage) else cell


def _write_xlsx(answered: Answered, file: IO[bytes]) -> None:
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("results")
    sheet.freeze_panes = "A2"
    # Streams that openpyxl leaves open after a failure print tracebacks when they are collected.
    with closing(sheet):
        sheet.append([_xlsx_cell(sheet, name) for name in answered.header])
        for cells, answer in answered.typed_pairs():
            sheet.append([_xlsx_cell(sheet, cell) for cell in (*cells, *answer)])
    archive = io.BytesIO()
    book.save(archive)
    file.write(archive.getbuffer())


def _xlsx_cell(sheet: Any, value: Any) -> Any:
    from openpyxl.cell import WriteOnlyCell

    if isinstance(value, Percentage):
        cell = WriteOnlyCell(sheet, float(value))
        cell.number_format = value.number_format
        return cell
    if value is None or _fits_a_cell(value):
        return value
    text = _NOT_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", str(value))
    if len(text) > _XLSX_CHARACTERS:
        raise TableError(
            f"The cell that begins {text[:30]!r} is too long for a spreadsheet. Write CSV or Parquet."
        )
    cell = WriteOnlyCell(sheet, text)
    # Left to itself, openpyxl stores text that begins with "=" as a formula.
    cell.data_type = "s"
    return cell if text else None


def _fits_a_cell(value: Any) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, int | Decimal):
        return len(Decimal(value).as_tuple().digits) <= 15
    dated = isinstance(value, datetime.date | datetime.time | datetime.timedelta)
    return dated and getattr(value, "tzinfo", None) is None


def _write_parquet(answered: Answered, file: IO[bytes]) -> None:
    from pyarrow import parquet

    schema = answered.table.schema
    own_types = schema.types if schema else _column_types(answered)
    types = [*own_types, *answered.job.schema.types]
    schema_out = pa.schema(zip(answered.header, types, strict=True), schema.metadata if schema else None)
    rows = ((*cells, *answer) for cells, answer in (answered.pairs() if schema else answered.typed_pairs()))
    with parquet.ParquetWriter(file, schema_out) as writer:
        while group := list(islice(rows, max(1, _PARQUET_GROUP_CELLS // len(types)))):
            columns = [
                _arrow_column(cells, kind)
                for cells, kind in zip(zip(*group, strict=True), types, strict=True)
            ]
            writer.write_batch(pa.record_batch(columns, schema=schema_out))


def _column_types(answered: Answered) -> list[pa.DataType]:
    """For each of the table's own columns, the one type that holds all its cells; failing that, text."""
    seen: list[set[type]] = [set() for _ in answered.table.header]
    for cells, _ in answered.typed_pairs():
        for kinds, cell in zip(seen, cells, strict=True):
            kinds.add(type(cell))
    choices: list[tuple[set[type], pa.DataType]] = [
        ({bool}, pa.bool_()),
        ({int}, pa.int64()),
        ({int, float, Percentage}, pa.float64()),
        ({datetime.datetime}, pa.timestamp("us")),
    ]
    filled = [kinds - {type(None)} for kinds in seen]
    return [
        next((kind for held, kind in choices if kinds and kinds <= held), pa.string()) for kinds in filled
    ]


def _arrow_column(cells: Row, kind: pa.DataType) -> pa.Array:
    if kind == pa.string():
        cells = [None if cell is None else str(cell) for cell in cells]
    return pa.array(cells, kind)
