"""A sheet as a whole: its workload, and its copy with verdicts."""

import itertools
from pathlib import Path
from typing import Any

from eaves.qualify import summary, workload
from eaves.qualify.errors import InputError
from eaves.qualify.summary import Json
from eaves.sheets import reading
from eaves.sheets.layout import ADDED, MOST_ROWS, Entry, Header, Layout, merit
from eaves.sheets.tables import TextFile
from eaves.sheets.workbook import Workbook

_HEADINGS = [ADDED + name for name in ("verdict", "error", "roofline", "speed-up", "notes")]


def _open(data: bytes) -> TextFile | Workbook:
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError("an xls file, or one with a password, cannot be read; save it as xlsx")
    return Workbook(data) if data.startswith(b"PK\x03\x04") else TextFile(data, merit)


def _figures(row: Json, has_speedup: bool) -> list[str]:
    error, share, speedup = (
        summary.worst_error(row),
        *(summary.spread(row, key) for key in ("roofline", "speedup")),
    )
    return [
        row["verdict"],
        "" if error is None else f"{error:.2g}",
        f"{share.median:.0%}" if share else "",
        f"{speedup.median:.2f}x" if speedup and has_speedup else "",
        "; ".join(summary.problems(row) + summary.remarks(row)),
    ]


def _layouts(file: TextFile | Workbook) -> list[Layout]:
    layouts, room = [], MOST_ROWS
    for table in file.tables:
        layouts.append(Layout(table, file.is_workbook, room))
        room -= len(layouts[-1].entries)
    if not any(layout.headers for layout in layouts):
        raise InputError(
            "found no header; expected a row with Operator or 算子, and Shape or the like"
        )
    if room == MOST_ROWS:
        raise InputError(f"expected 1 to {MOST_ROWS:,} rows under the header, got 0")
    return layouts


class Sheet:
    def __init__(self, path: Path, data: bytes) -> None:
        self._rows: dict[str, dict[str, Any]] = {}
        self._first: dict[tuple[str, ...], str] = {}
        try:
            self._file = _open(data)
            self._layouts = _layouts(self._file)
            self._notes = [note for layout in self._layouts for note in layout.notes]
            self._ids = [[*map(self._read, layout.entries)] for layout in self._layouts]
            """Each entry's row, by table."""
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        self.document: dict[str, Any] = {
            "format": workload.FORMAT,
            "name": summary.printable(path.name),
            "notes": self._notes,
            "row": list(self._rows.values()),
        }

    def _read(self, entry: Entry) -> str:
        """Gives the id of its row."""
        said = tuple(text.text for _, text in sorted(entry.cells.items()))
        if said in self._first:
            place = entry.cells["id" if entry.cells["id"].text else "operator"].place
            self._notes.append(f"{place}: repeats {self._first[said]}, and is read once")
            return self._first[said]
        # --rows parts ids at commas.
        given = " ".join(entry.cells["id"].text.replace(",", " ").split()) or f"R{entry.line + 1}"
        choices = itertools.chain([given], (f"{given}.{n}" for n in itertools.count(2)))
        name = self._first[said] = next(name for name in choices if name not in self._rows)
        self._rows[name] = {"id": name} | reading.read(entry)
        return name

    def check_copy(self, path: Path) -> None:
        """Finds out before the run whether the copy can be made."""
        if self._file.is_workbook != (path.suffix.lower() == ".xlsx"):
            kind = "must" if self._file.is_workbook else "cannot"
            raise InputError(
                f"--sheet {path}: the copy has the sheet's own format, so it {kind} be .xlsx"
            )
        try:
            self.with_verdicts({"rows": []})
        except Exception as error:  # openpyxl reads much that it cannot write.
            raise InputError(f"--sheet {path}: cannot make a copy: {error!r}") from None

    def with_verdicts(self, report: Json) -> bytes:
        figures = {row["id"]: _figures(row, report["impl"] == "eaves") for row in report["rows"]}
        added = []
        for table, layout, ids in zip(self._file.tables, self._layouts, self._ids, strict=True):
            lines: dict[int, list[tuple[str, list[str]]]] = {}
            for entry, name in zip(layout.entries, ids, strict=True):
                lines.setdefault(entry.line, []).append(
                    (name, figures.get(name, [""] * len(_HEADINGS)))
                )
            texts = {header.line: _HEADINGS for header in layout.headers}
            texts |= {line: _joined(rows) for line, rows in lines.items()}
            start = _first_added(layout.headers) or max(
                (len(table.rows[line]) for line in texts), default=0
            )
            added.append(
                {
                    (line, start + i): summary.printable(text)[:4000]
                    for line, row in texts.items()
                    for i, text in enumerate(row)
                }
            )
        return self._file.with_cells(added)


def _joined(rows: list[tuple[str, list[str]]]) -> list[str]:
    """A line that holds several rows gets the figures of all."""
    if len(rows) == 1:
        return rows[0][1]
    return [
        "; ".join(f"{name}: {row[i]}" for name, row in rows if row[i])
        for i in range(len(_HEADINGS))
    ]


def _first_added(headers: list[Header]) -> int | None:
    """Where the columns of an earlier run start, if they are there to be replaced."""
    cells = list(headers[0].cells) if headers else []
    start = cells.index(_HEADINGS[0]) if _HEADINGS[0] in cells else 0
    return start if cells[start : start + len(_HEADINGS)] == _HEADINGS else None
