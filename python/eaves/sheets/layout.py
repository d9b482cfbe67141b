"""Finds a table's header, and the requirements under it."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator, Sequence

from eaves.qualify.errors import InputError
from eaves.sheets import names
from eaves.sheets.tables import Table
from eaves.sheets.text import Text, normal

#: The first that a heading matches is its role.
_ROLES = {
    "": r"^eaves |output|result|输出|是否|support|type of|categor|类别|分类"
    r"|(算子|operator |op )(类型|type|描述|说明|desc)",
    "id": r"^(\w+ )?(id|no|nr|#|number)$|^(row|item)$|编号|序号|編號|序號",
    "ranges": r"range|constraint|\b(sizes|values|parameters|attributes|attrs)\b"
    r"|范围|範圍|约束|取值|参数|属性",
    "shape": r"shape|\b(dims|dimensions?|size)\b|形状|形狀|维度|尺寸",
    "dtypes": r"dtype|precision|\b(data ?)?types?\b|精度|类型|類型",
    "directions": r"direction|^dir$|^pass(es)?$|fwd|forward.{1,5}backward|方向|[前正]向?.?反向",
    "interfaces": r"interface|\bapis?\b|aclnn(?![a-z])|接口|介面",
    "operator": r"\b(operators?|operations?|ops?|opname|kernels?)\b|算子|操作",
    "name": r"\b(name|function|layer)\b|名称|名稱|函数",
}
_SINGLE = ("id", "operator")
_LONGEST_HEADING = 40
_LONGEST_CELL = 4000
_MOST_HEADINGS = 200
_MOST_COLUMNS = 1 << 14
_BLANK = re.compile(r"[-/\\?]*|n/?a|none|无")
_SENTENCE = re.compile(
    r"[:。!?]|\.(\s|$)|^\W|^(total|合计|总计)|(\S+\s+){4}|[\u4e00-\u9fff]{9}", re.IGNORECASE
)

MOST_ROWS = 2000

#: The headings of the columns that a copy gains start with this.
ADDED = "eaves "


@dataclasses.dataclass(frozen=True)
class Header:
    line: int
    cells: Sequence[str]
    columns: dict[str, list[int]]
    """By role."""

    @functools.cached_property
    def width(self) -> int:
        return max(column for column, cell in enumerate(self.cells) if cell) + 1


@dataclasses.dataclass(frozen=True)
class Entry:
    """One requirement."""

    header: Header
    line: int
    cells: dict[str, Text]
    """By role."""
    strays: list[str]
    """What stands under no heading."""


def _role(heading: str) -> str:
    words = re.sub(r"[\s_.:*]+", " ", re.sub(r"\(.*", "", normal(heading))).strip().lower()
    is_heading = len(words) <= _LONGEST_HEADING and not re.search(r"[=\[{]", words)
    return next(
        (r for r, pattern in _ROLES.items() if is_heading and re.search(pattern, words)), ""
    )


def _columns(cells: Sequence[str]) -> dict[str, list[int]]:
    """Empty unless the cells could be a header."""
    columns: dict[str, list[int]] = {}
    # A merged heading has its text in each column.
    headings = ((i, x) for i, x in enumerate(cells) if x and (i == 0 or x != cells[i - 1]))
    for column, cell in itertools.islice(headings, _MOST_HEADINGS):
        if role := _role(cell):
            columns.setdefault(role, []).append(column)
    if name := columns.pop("name", None):
        columns.setdefault("operator", name)
    is_list = len({*cells} - {""}) == 1 and any(
        re.fullmatch(r"(operator|op)s?( name)?|算子(名称?)?", cell.strip().lower())
        for cell in cells
    )
    return (
        columns
        if columns.keys() & {"operator", "interfaces"} and (len(columns) > 1 or is_list)
        else {}
    )


def merit(table: Table) -> int:
    """How many columns the best of its first rows would give, as a header."""
    filled = (cells for cells in table.rows.values() if any(cells))
    return max(
        (len(_columns(cells[:_MOST_HEADINGS])) for cells in itertools.islice(filled, 200)),
        default=0,
    )


def _quoted(cells: Sequence[str]) -> str:
    return " | ".join(dict.fromkeys(filter(None, cells)))[:200]


class Layout:
    def __init__(self, table: Table, is_workbook: bool, room: int) -> None:
        """`room` is how many entries the file may still have."""
        self._table, self._is_workbook = table, is_workbook
        self.headers: list[Header] = []
        self.entries: list[Entry] = []
        self.notes: list[str] = []
        """All that is not in an entry."""
        outside: list[tuple[int, Sequence[str]]] = []
        for line, given in table.rows.items():
            if any(given[_MOST_COLUMNS:]):
                place = table.place(line, 0)
                raise InputError(f"{place}: expected at most {_MOST_COLUMNS:,} cells in a line")
            for offset, cells in self._rows_in(line, [x.strip() for x in given[:_MOST_COLUMNS]]):
                if any(cells) and not (
                    self._take_header(line, cells) or self._take_entry(line, offset, cells)
                ):
                    outside.append((line, cells))
                if len(self.entries) > room or len(self.headers) > MOST_ROWS:
                    place = table.place(line, offset)
                    raise InputError(f"{place}: expected at most {MOST_ROWS:,} rows, got more")
        if outside and not self.headers:
            self.notes.append(f"{table.name}: not read, since it has no header")
        for line, note in outside if self.headers else ():
            first = next(column for column, cell in enumerate(note) if cell)
            self.notes.append(f"{table.place(line, first)}: taken as a note: {_quoted(note)}")

    def _is_requirement(self, cells: Sequence[str], roles: int) -> bool:
        """One may well hold a few words of a header, such as "layer" and "fwd"."""
        above = self.headers[-1].columns
        named = (cells[c] for c in above.get("operator", ()) if c < len(cells))
        shaped = (cells[c] for c in above.get("shape", ()) if c < len(cells))
        return (
            roles < min(len(above), 3)
            or any(map(names.lookup, named))
            or any("[" in normal(cell) and not _role(cell) for cell in shaped)
        )

    def _take_header(self, line: int, cells: Sequence[str]) -> bool:
        columns = _columns(cells)
        if not columns or (self.headers and self._is_requirement(cells, len(columns))):
            return False
        for role in _SINGLE:
            if len(twins := columns.get(role, ())) > 1:
                places = " and ".join(self._table.place(line, column) for column in twins[:2])
                raise InputError(f"{places}: each could be the {role} column; rename one")
        for column, cell in enumerate(cells):
            if (
                re.search(r"\[\w+(,\s*\w+)+\]$|\w=\d+~", normal(cell))
                and len(columns) > 2
                and not _role(cell)
            ):
                raise InputError(
                    f"{self._table.place(line, column)}: a row runs into the header; break the line"
                )
        used = {cells[column] for found in columns.values() for column in found}
        others = [
            cell for cell in cells if cell and cell not in used and not cell.startswith(ADDED)
        ]
        if (
            others
            and (note := f"Columns not read: {', '.join(dict.fromkeys(others))}") not in self.notes
        ):
            self.notes.append(note)
        self.headers.append(Header(line, cells, columns))
        return True

    def _rows_in(self, line: int, cells: list[str]) -> Iterator[tuple[int, list[str]]]:
        """Those that a paste has run together, each with the column where it starts."""
        offset = 0
        while self.headers and (found := self._second_row(cells)):
            first, start, rest = found
            yield offset, first
            offset, cells = offset + start, rest
        if (
            self.headers
            and not self._is_workbook
            and any(cells[len(self.headers[-1].cells) :])
            and not _columns(cells)
        ):
            raise InputError(
                f"{self._table.place(line, offset + len(self.headers[-1].cells))}: the row has "
                "more cells than the header; quote a cell with a separator, or break the line"
            )
        yield offset, cells

    def _second_row(self, cells: list[str]) -> tuple[list[str], int, list[str]] | None:
        """The first row, and where the rest starts and what it holds."""
        header, width = self.headers[-1], self.headers[-1].width
        if not any(cells[width:]):
            return None
        starts = [re.escape(x) for x in header.cells[:1] if 0 < len(x) <= _LONGEST_HEADING]
        if header.columns.get("id") == [0] and 0 < len(cells[0]) <= _LONGEST_HEADING:
            starts.append(re.sub(r"\d+", r"\\d+", re.escape(cells[0])))
        start_of_row = re.compile(f"({'|'.join(starts) or '(?!)'})$")
        for start in (width, width + 1):
            rest = cells[start:]
            is_named = (
                header.columns.get("operator") == [0] and len(rest) > 1 and names.lookup(rest[0])
            )
            if rest and not any(cells[width:start]) and (start_of_row.match(rest[0]) or is_named):
                return cells[:width], start, rest
        last = cells[width - 1]
        glued = start_of_row.search(last, max(len(last) - 2 * _LONGEST_HEADING, 0))
        if len(cells) > width + 1 and glued:
            first = [*cells[: width - 1], last[: glued.start()].strip()]
            return first, width - 1, [glued[0], *cells[width:]]
        return None

    def _take_entry(self, line: int, offset: int, cells: Sequence[str]) -> bool:
        if not self.headers:
            return False
        header, texts = self.headers[-1], {}
        for role in _ROLES.keys() - {"", "name"}:
            columns = [c for c in header.columns.get(role, ()) if c < len(cells)]
            given = dict.fromkeys(
                cells[c] for c in columns if not _BLANK.fullmatch(normal(cells[c]).lower())
            )
            place = self._table.place(line, offset + (columns or [0])[0])
            if sum(map(len, given)) > _LONGEST_CELL:
                raise InputError(
                    f"{place}: expected at most {_LONGEST_CELL:,} characters in a cell"
                )
            texts[role] = Text("; ".join(given), place)
        filled = {cell for cell in cells if cell}
        name = texts["operator"].text or texts["interfaces"].text
        is_spread = len(filled) == 1 and sum(map(bool, cells)) > 1
        if is_spread or (len(filled) == 1 and _SENTENCE.search(name) and not names.lookup(name)):
            return False
        if not name:
            # A sheet saved as text has a merged cell's text in its first row alone.
            above = self.entries[-1] if self.entries and self.entries[-1].header is header else None
            if above is None or not any(texts[role].text for role in ("shape", "ranges", "dtypes")):
                return False
            for role, text in above.cells.items():
                texts[role] = texts[role] if texts[role].text else Text(text.raw, text.place)
        headings = itertools.chain(header.cells, itertools.repeat(""))
        strays = [
            cell for cell, heading in zip(cells, headings, strict=False) if cell and not heading
        ]
        self.entries.append(Entry(header, line, texts, strays))
        return True
