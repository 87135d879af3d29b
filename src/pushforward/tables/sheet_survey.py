"""What openpyxl's streaming reader does not tell of a sheet: where its values end, merges, unsaved formulas."""

import posixpath
import zipfile
from array import array
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from openpyxl.utils import coordinate_to_tuple, get_column_letter, range_boundaries

from pushforward.errors import TableError

MOST_ROWS = 2**20
# A file stores no empty cells, so a small one can stand for billions.
_MOST_GAPS, _MOST_GAPS_PER_VALUE = 2_000_000, 100


class Block(NamedTuple):
    """A range of cells, counted from 1, with both ends."""

    left: int
    top: int
    right: int
    bottom: int


@dataclass
class Survey:
    """Rows and columns count from 1.

    Attributes:
        extents: By row, the last column that has a value or a formula.
        merges: The ranges that are shown as one cell.
        unsaved: By row and column, the text of the formulas that were never computed.
    """

    extents: "array[int]" = field(default_factory=lambda: array("I", [0]))
    merges: list[Block] = field(default_factory=list)
    unsaved: dict[int, dict[int, str]] = field(default_factory=dict)


def survey_sheet(path: Path, title: str, most_rows: int | None = None) -> Survey:
    """One pass over the sheet's XML, in time linear in its size.

    It stops after `most_rows` rows with values. The merges, which a file lists last, are then unknown.
    """
    with zipfile.ZipFile(path) as archive:
        part, is_computed = _find_sheet(archive, title)
        surveyor = _Surveyor(is_computed)
        with archive.open(part) as file:
            for _, element in ElementTree.iterparse(file):
                if element.tag.endswith("}row"):
                    surveyor.add_row(element)
                    element.clear()
                    if surveyor.filled_rows == most_rows:
                        break
                elif element.tag.endswith("}mergeCell"):
                    surveyor.survey.merges.append(Block(*range_boundaries(element.attrib["ref"])))
    extents = surveyor.survey.extents
    if sum(extents) - surveyor.values > max(_MOST_GAPS, _MOST_GAPS_PER_VALUE * surveyor.values):
        raise TableError(
            f"The sheet {title!r} of {path} has over {_MOST_GAPS:,} empty cells between its values, which "
            f"reach column {get_column_letter(max(extents))}. Delete the empty columns."
        )
    return surveyor.survey


class _Surveyor:
    def __init__(self, is_computed: bool) -> None:
        self.survey, self.values, self.filled_rows = Survey(), 0, 0
        self._is_computed, self._row = is_computed, 0
        # By column, the last row that an array formula without a value spills into, and its text.
        self._spills: dict[int, tuple[int, str]] = {}

    def add_row(self, cells: ElementTree.Element) -> None:
        self._row = int(cells.get("r", self._row + 1))
        if not 0 < self._row <= MOST_ROWS:
            raise ValueError(f"it has a row {self._row}, and a sheet has at most {MOST_ROWS:,}")
        column = extent = 0
        space = cells.tag.removesuffix("row")
        for cell in cells:
            column = coordinate_to_tuple(place)[1] if (place := cell.get("r")) else column + 1
            if not len(cell):
                continue
            extent, self.values = max(extent, column), self.values + 1
            saved = cell.findtext(f"{space}v")
            # Libraries that compute nothing store no value, or 0. A formula that gives empty text has a type.
            if (not saved and cell.get("t", "n") == "n") or (saved in ("", "0") and not self._is_computed):
                self._add_unsaved(column, cell.find(f"{space}f"))
        if extent:
            extents = self.survey.extents
            extents.extend([0] * (self._row + 1 - len(extents)))
            extents[self._row] = extent
            self.filled_rows += 1

    def _add_unsaved(self, column: int, formula: ElementTree.Element | None) -> None:
        last, text = self._spills.get(column, (0, ""))
        if formula is not None:
            last, text = self._row, f"={formula.text or '…'}"
            if formula.get("t") == "array":
                block = Block(*range_boundaries(formula.attrib["ref"]))
                self._spills |= dict.fromkeys(range(block.left, block.right + 1), (block.bottom, text))
        if self._row <= last:
            self.survey.unsaved.setdefault(self._row, {})[column] = text


def _find_sheet(archive: zipfile.ZipFile, title: str) -> tuple[str, bool]:
    """The sheet's part in the archive, and whether a spreadsheet computed the formulas before saving."""
    main = next(part for _, kind, part in _links(archive, "") if kind.endswith("/officeDocument"))
    book = ElementTree.fromstring(archive.read(main))
    (sheet,) = (sheet for sheet in book.iterfind("{*}sheets/{*}sheet") if sheet.get("name") == title)
    (wanted,) = (value for key, value in sheet.items() if key.endswith("}id"))
    (part,) = (part for link, _, part in _links(archive, main) if link == wanted)
    is_pending = any(
        settings.get("fullCalcOnLoad") in ("1", "true") or settings.get("calcOnSave") in ("0", "false")
        for settings in book.iterfind("{*}calcPr")
    )
    return part, not is_pending


def _links(archive: zipfile.ZipFile, part: str) -> list[tuple[str, str, str]]:
    """The id, the type and the target of each of a part's relationships."""
    folder, name = posixpath.split(part)
    links = ElementTree.fromstring(archive.read(posixpath.join(folder, "_rels", f"{name}.rels")))
    targets = (posixpath.normpath(posixpath.join(folder, link.attrib["Target"])) for link in links)
    return [
        (link.attrib["Id"], link.attrib["Type"], target.lstrip("/"))
        for link, target in zip(links, targets, strict=True)
    ]
