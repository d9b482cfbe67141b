"""Files as tables of text, and copies of them with more columns."""

import csv
import dataclasses
import io
import re
from collections.abc import Callable, Mapping, Sequence

import charset_normalizer
from openpyxl.utils import get_column_letter

from eaves.qualify.errors import InputError

MOST_CELLS = 200_000

Cells = Mapping[tuple[int, int], str]
"""By row and column, from 0."""

_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "gb18030", "cp1252"]
_RULE = re.compile(r"[-:+=| \t]*")
_PIPE = re.compile(r"(?<!\\)[|｜]")
_FORMULA = re.compile(r"\s*[-+=@](?![\d.]*\s*$)")


@dataclasses.dataclass(frozen=True)
class Table:
    name: str
    """A worksheet's; empty for a text file."""
    rows: Mapping[int, Sequence[str]]

    def place(self, row: int, column: int) -> str:
        return (
            f"{self.name}!" * bool(self.name)
            + f"{get_column_letter(min(column, 16383) + 1)}{row + 1}"
        )


def _encoding(data: bytes) -> str:
    # Left to guess, charset_normalizer takes UTF-8 with one arrow in it for Windows-1252.
    is_wide = 4 * data.count(0) > len(data)
    for names in (_ENCODINGS,) if is_wide else (["utf_8"], _ENCODINGS):
        if guess := charset_normalizer.from_bytes(data, threshold=1, cp_isolation=names).best():
            return guess.encoding
    raise InputError("expected xlsx, or text in UTF-8, UTF-16, GBK or Windows-1252")


def _records(text: str, delimiter: str) -> list[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines = io.StringIO(text, newline="")
    return list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))


def _piped(line: str) -> list[str]:
    cells = _PIPE.split(line.strip())
    return cells[1 : -1 if not cells[-1] else None] if len(cells) > 1 and not cells[0] else cells


def _unmarked(cell: str) -> str:
    """Without Markdown's code spans, bold type, line breaks and escapes."""
    cell = re.sub(r"(?<![\w*])\*\*(?=\S)(.{1,200}?)\*\*(?![\w*])|`", r"\1", cell)
    return re.sub(r"\\([^\w\s]|_)", r"\1", re.sub(r"<br ?/?>", "\n", cell))


class TextFile:
    """CSV, TSV or pipe-separated: whichever reading `merit` likes best."""

    is_workbook = False

    def __init__(self, data: bytes, merit: Callable[[Table], int]) -> None:
        self._encoding = _encoding(data)
        text = data.decode(self._encoding).removeprefix("\ufeff")
        if sum(map(text.count, ",;\t|，｜\r\n")) - text.count("\r\n") > MOST_CELLS:
            raise InputError(f"size: expected at most {MOST_CELLS:,} cells and commas, got more")
        self._lines = re.split(r"\r\n?|\n", text)
        readings = {delimiter: _records(text, delimiter) for delimiter in ",;\t，"}
        readings["|"] = [
            [] if _RULE.fullmatch(line) else [*map(_unmarked, _piped(line))] for line in self._lines
        ]
        tables = {key: Table("", dict(enumerate(rows))) for key, rows in readings.items()}
        self._delimiter = max(tables, key=lambda key: merit(tables[key]))
        self.tables = [tables[self._delimiter]]

    def with_cells(self, added: Sequence[Cells]) -> bytes:
        (cells,), (table,) = added, self.tables
        is_piped = self._delimiter == "|"
        rows = (
            [_piped(line) for line in self._lines]
            if is_piped
            else [*map(list, table.rows.values())]
        )
        for (row, column), text in cells.items():
            rows[row] += [""] * (column + 1 - len(rows[row]))
            rows[row][column] = (
                " " + re.sub(r"([\\|<>`*\[\]&])", r"\\\1", text) + " " if is_piped else text
            )
        output = io.StringIO(newline="")
        if is_piped:
            output.write("\n".join(self._piped_lines(rows, {row for row, _ in cells})))
        else:
            # A spreadsheet would run a cell that looks like a formula.
            guarded = ([f"'{x}" if _FORMULA.match(x) else x for x in row] for row in rows)
            csv.writer(output, delimiter=self._delimiter).writerows(guarded)
        # Excel needs the byte order mark.
        keeps = self._encoding in ("gb18030", "utf_16")
        return output.getvalue().encode(
            self._encoding if keeps else "utf-8" if is_piped else "utf-8-sig"
        )

    def _piped_lines(self, rows: list[list[str]], changed: set[int]) -> list[str]:
        lines = list(self._lines)
        for number, line in enumerate(self._lines):
            edge = "|" * bool(_PIPE.match(line.strip()))
            if number in changed:
                lines[number] = edge + "|".join(rows[number]) + edge
            elif number - 1 in changed and "-" in line and _RULE.fullmatch(line):
                more = ["---"] * (len(rows[number - 1]) - len(rows[number]))
                lines[number] = edge + "|".join(rows[number] + more) + edge
        return lines
