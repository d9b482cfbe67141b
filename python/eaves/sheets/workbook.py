"""An xlsx file as tables of text, and a copy of it with more columns."""

import copy
import io
import warnings
import zipfile
from collections.abc import Sequence
from typing import Any

import openpyxl
from defusedxml import ElementTree
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles import Alignment, PatternFill
from openpyxl.utils import get_column_letter, range_boundaries

from eaves.qualify.errors import InputError
from eaves.qualify.verdicts import NOT_RUN, PASS, UNSUPPORTED, WRONG
from eaves.sheets.tables import MOST_CELLS, Cells, Table

_MOST_UNPACKED_MIB = 32
_MOST_ELEMENTS = 5 * MOST_CELLS
_MOST_CHARACTERS = 4_000_000
_FILLS = {PASS: "D5EEDC", WRONG: "F8D4D1", UNSUPPORTED: "FBEBC4", NOT_RUN: "E6E6E6"}


def _area(reference: str) -> int:
    left, top, right, bottom = range_boundaries(reference)
    return ((right or 1 << 14) - (left or 1) + 1) * ((bottom or 1 << 20) - (top or 1) + 1)


def _check_size(data: bytes) -> None:
    """Before openpyxl sees the file: it makes an object for each cell that a range names."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        # zipfile gives no more than an entry says it has.
        if sum(entry.file_size for entry in archive.infolist()) > _MOST_UNPACKED_MIB << 20:
            raise InputError(f"size: expected at most {_MOST_UNPACKED_MIB} MiB unpacked, got more")
        cells = elements = 0
        for entry in archive.infolist():
            try:
                for _, element in ElementTree.iterparse(archive.open(entry), ("start",)):
                    tag = element.tag.rpartition("}")[2]
                    is_range = tag in ("mergeCell", "hyperlink", "comment")
                    cells += _area(element.get("ref", "A1")) if is_range else tag == "c"
                    elements += 1
                    if cells > MOST_CELLS or elements > _MOST_ELEMENTS:
                        raise InputError(f"size: expected at most {MOST_CELLS:,} cells, got more")
            except ElementTree.ParseError:  # A picture.
                continue


def _check_parts(data: bytes) -> None:
    """openpyxl would load a part again for each worksheet that names it."""
    reader = ExcelReader(io.BytesIO(data))
    with warnings.catch_warnings(action="ignore"):
        reader.read_manifest()
        reader.read_workbook()
        parts = [relation.target for _, relation in reader.parser.find_sheets()]
    if len(set(parts)) < len(parts):
        raise InputError("cannot read it as xlsx: two worksheets share their contents")


def _text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(getattr(value, "text", value))


def _table(values: Any, formulas: Any) -> Table:
    """A formula that was never worked out stands as its text."""
    # Going through the rows would make every cell up to the farthest one that has a style.
    cells = {
        place: _text(cell.value)
        for sheet in (formulas, values)
        for place, cell in sheet._cells.items()
        if cell.value is not None
    }
    for merged in values.merged_cells.ranges:
        if text := cells.get((merged.min_row, merged.min_col)):
            cells |= dict.fromkeys(merged.cells, text)
    # Any number of cells may share one long string.
    if sum(map(len, cells.values())) > _MOST_CHARACTERS:
        raise InputError(f"size: expected at most {_MOST_CHARACTERS:,} characters, got more")
    rows: dict[int, list[str]] = {}
    room = 10 * MOST_CELLS
    for (row, column), text in sorted(cells.items()):
        line = rows.setdefault(row - 1, [])
        if (room := room - (column - len(line))) < 0:
            raise InputError(f"size: expected at most {MOST_CELLS:,} cells, got more")
        line += [""] * (column - 1 - len(line)) + [text]
    return Table(values.title, rows)


class Workbook:
    is_workbook = True

    def __init__(self, data: bytes) -> None:
        self._data = data
        try:
            _check_size(data)
            _check_parts(data)
            pairs = zip(self._open(True).worksheets, self._open(False).worksheets, strict=True)
            self.tables = [_table(*pair) for pair in pairs]
        except InputError:
            raise
        except Exception as error:  # Its parsers raise all kinds.
            raise InputError(f"cannot read it as xlsx: {error}") from None

    def _open(self, as_values: bool) -> openpyxl.Workbook:
        with warnings.catch_warnings(action="ignore"):
            return openpyxl.load_workbook(
                io.BytesIO(self._data), data_only=as_values, rich_text=not as_values
            )

    def with_cells(self, added: Sequence[Cells]) -> bytes:
        book = self._open(False)
        for sheet, cells in zip(book.worksheets, added, strict=True):
            for (row, column), text in cells.items():
                cell: Any = sheet.cell(row + 1, column + 1)
                beside: Any = sheet.cell(row + 1, 1)
                cell.value, cell.data_type = text, "s"  # Never a formula.
                cell.font = copy.copy(beside.font)
                cell.alignment = Alignment(vertical="top")
                if text in _FILLS:
                    cell.fill = PatternFill("solid", fgColor=_FILLS[text])
                sheet.column_dimensions[get_column_letter(column + 1)].width = 18
        output = io.BytesIO()
        book.save(output)
        return output.getvalue()
