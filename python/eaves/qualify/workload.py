"""Reads workload files. docs/qualify.md describes the format."""

import dataclasses
import re
import tomllib
from pathlib import Path
from typing import Any

import torch

from eaves.spec.calls import DTYPES, RESERVED, Call, CallError
from eaves.spec.directions import DIRECTIONS

FORMAT = 1
BUILT_IN = Path(__file__).with_name("world_model.toml")

_LARGEST_FILE = 4 << 20
_RANGE = re.compile(r"\s*(\d{1,18}|2\^[1-5]?\d)\s*\.\.\s*(\d{1,18}|2\^[1-5]?\d)\s*")


class WorkloadError(ValueError):
    """A workload that cannot be used. The message says where."""


@dataclasses.dataclass(frozen=True)
class Range:
    """One symbol, which takes every size from `low` to `high`."""

    names: tuple[str]
    low: int
    high: int


@dataclasses.dataclass(frozen=True)
class Choice:
    """Symbols that take their sizes together, from a list."""

    names: tuple[str, ...]
    options: tuple[tuple[int, ...], ...]


Symbols = Range | Choice


@dataclasses.dataclass(frozen=True)
class Row:
    id: str
    title: str
    dtypes: list[torch.dtype]
    directions: list[str]
    symbols: list[Symbols]
    calls: list[Call]
    """Checked and timed."""

    checks: list[Call]
    """Only checked."""


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    rows: list[Row]

    def only(self, ids: list[str]) -> "Workload":
        known = [row.id for row in self.rows]
        if unknown := [i for i in ids if i not in known]:
            raise WorkloadError(f"no row {unknown[0]!r}; the rows are {', '.join(known)}")
        return Workload(self.name, [row for row in self.rows if row.id in ids])


def _expect(ok: bool, key: str, expected: str, got: Any) -> None:
    if not ok:
        shown = "nothing" if got is None else repr(got)
        raise WorkloadError(f"{key}: expected {expected}, got {shown:.200}")


def _only_keys(table: dict[str, Any], known: str) -> None:
    for key in table:
        _expect(key in known.split(), "key", f"one of {', '.join(known.split())}", key)


def _strings(table: dict[str, Any], key: str, default: list[str], allowed: Any = None) -> list[str]:
    items = table.get(key, default)
    is_list = isinstance(items, list) and all(isinstance(item, str) for item in items)
    _expect(is_list and (bool(items) or not default), key, "a list of strings", items)
    for item in items if allowed else ():
        _expect(item in allowed, key, f"some of {', '.join(allowed)}", item)
    return list(dict.fromkeys(items))


def _size(text: str) -> int:
    return 1 << int(text[2:]) if text.startswith("2^") else int(text)


def _symbols(key: str, value: Any) -> Symbols:
    names = tuple(name.strip() for name in key.split(","))
    for name in names:
        _expect(name.isidentifier() and name not in RESERVED, "symbols", "a free name", name)
    where = f"symbols.{key}"
    if len(names) > 1:
        expected, options = f"a list of lists of {len(names)} sizes", value
    else:
        expected = 'a size, a list of sizes, or a rising range such as "1..2^31"'
        if isinstance(value, str) and (match := _RANGE.fullmatch(value)):
            low, high = map(_size, match.groups())
            _expect(low <= high, where, expected, value)
            return Range((names[0],), low, high)
        options = [[size] for size in (value if isinstance(value, list) else [value])]
    _expect(isinstance(options, list) and bool(options), where, expected, value)
    for option in options:
        sizes = isinstance(option, list) and all(type(n) is int and n >= 0 for n in option)
        _expect(sizes and len(option) == len(names), where, expected, value)
    return Choice(names, tuple(map(tuple, options)))


def _row(table: dict[str, Any]) -> Row:
    _only_keys(table, "id title interfaces dtypes directions symbols calls checks")
    _expect(
        isinstance(table.get("id"), str) and table["id"] != "", "id", "a string", table.get("id")
    )
    title, given = table.get("title", ""), table.get("symbols", {})
    _expect(isinstance(title, str), "title", "a string", title)
    _expect(isinstance(given, dict), "symbols", "a table", given)
    _strings(table, "interfaces", [])
    symbols = [_symbols(key, value) for key, value in given.items()]
    names = [name for group in symbols for name in group.names]
    _expect(len(set(names)) == len(names), "symbols", "each name once", names)
    calls, checks = ([*map(Call, _strings(table, key, []))] for key in ("calls", "checks"))
    _expect(bool(calls or checks), "calls", "at least one", None)
    for call in (*calls, *checks):
        for name in call.symbols:
            _expect(name in names, call.text, f"the symbols {', '.join(names)}", name)
    dtypes = [DTYPES[name] for name in _strings(table, "dtypes", ["float32"], DTYPES)]
    directions = _strings(table, "directions", ["forward"], DIRECTIONS)
    return Row(table["id"], title, dtypes, directions, symbols, calls, checks)


def parse(text: str) -> Workload:
    document = tomllib.loads(text)
    version = document.get("format")
    _expect(type(version) is int and version >= 1, "format", f"a line `format = {FORMAT}`", version)
    if document["format"] > FORMAT:
        raise WorkloadError(f"format {version} needs a newer eaves; this one reads up to {FORMAT}")
    _only_keys(document, "format name row")
    name, tables = document.get("name", ""), document.get("row", [])
    _expect(isinstance(name, str), "name", "a string", name)
    is_tables = isinstance(tables, list) and all(isinstance(table, dict) for table in tables)
    _expect(is_tables and bool(tables), "row", "[[row]] tables", tables or None)
    rows: dict[str, Row] = {}
    for number, table in enumerate(tables, 1):
        try:
            row = _row(table)
            _expect(row.id not in rows, "id", "one that no other row has", row.id)
        except (WorkloadError, CallError) as error:
            raise WorkloadError(f"row {table.get('id', number)}: {error}") from None
        rows[row.id] = row
    return Workload(name, list(rows.values()))


def load(path: Path) -> Workload:
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_FILE + 1)
        _expect(len(data) <= _LARGEST_FILE, "size", "at most 4 MiB", "more")
        # Windows editors and shells write a byte order mark, and some of them UTF-16.
        return parse(
            data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        )
    except OSError as error:
        raise WorkloadError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise WorkloadError(f"{path}: expected a TOML file in UTF-8") from None
    except (WorkloadError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise WorkloadError(f"{path}: {error}") from None
