"""Reads and writes workload files. docs/qualify.md describes the format."""

import dataclasses
import re
import tomllib
from pathlib import Path
from typing import Any

import tomli_w
import torch

from eaves.qualify import files
from eaves.qualify.errors import InputError
from eaves.spec.calls import DTYPES, RESERVED, Call, CallError
from eaves.spec.directions import DIRECTIONS

FORMAT = 2
BUILT_IN = Path(__file__).with_name("world_model.toml")

MOST = 1 << 59
"""The end of a range that is open, and the largest size that a sheet can name."""

LARGEST_MIB = 4
_MOST_SYMBOLS = 256

_FORMAT_LINE = re.compile(r"""^[ \t]*["']?format["']?[ \t]*=[ \t]*\d""", re.MULTILINE)
_RANGE = re.compile(r"\s*(\d{1,18}|2\^[1-5]?\d)\s*\.\.\s*(\d{1,18}|2\^[1-5]?\d)\s*")
_STRING_OR_COMMENT = re.compile(
    r'"{3}(?:[^"\\]+|\\.|"(?!""))*"{0,5}|"(?:[^"\\\n]+|\\.)*"?'
    r"|'{3}(?:[^']+|'(?!''))*'{0,5}|'[^'\n]*'?|#[^\n]*",
    re.DOTALL,
)
#: tomllib takes memory for the square of a key's parts, and Python prints no very long integer.
_OUTSIZED = {
    "a key of at most 16 parts": re.compile(r"(\.[ \t\w-]+){16}"),
    "a number of at most 1,000 digits": re.compile(r"\b\d\w{1000}"),
}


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

    counted: list[tuple[Call, dict[str, int]]]
    """Calls of fixed sizes, and how often a program made each in each direction."""
    seconds: float
    """What the row took in that program."""
    bytes: range
    """The sizes that a case's largest tensor may have."""
    skips_invalid: bool
    """Whether a case that nobody takes is left out, rather than an error in the file."""
    lacking: list[str]
    unread: list[str]
    assumed: list[str]


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    rows: list[Row]
    notes: list[str]
    document: dict[str, Any]
    """What it was made from."""

    def only(self, ids: list[str]) -> "Workload":
        known = [row.id for row in self.rows]
        if unknown := [i for i in ids if i not in known]:
            raise InputError(f"no row {unknown[0]!r}; the rows are {', '.join(known)}")
        tables = [table for table in self.document["row"] if table["id"] in ids]
        return from_document(self.document | {"row": tables})

    def as_file(self) -> bytes:
        return tomli_w.dumps(self.document).encode()


def _expect(ok: bool, key: str, expected: str, got: Any) -> None:
    if not ok:
        shown = "nothing" if got is None else repr(got)
        raise InputError(f"{key}: expected {expected}, got {shown:.200}")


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


def _is_count(n: Any) -> bool:
    """TOML's integers have 64 bits, though tomllib takes more."""
    return type(n) is int and 0 <= n < 1 << 63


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
        sizes = isinstance(option, list) and all(map(_is_count, option))
        _expect(sizes and len(option) == len(names), where, expected, value)
    return Choice(names, tuple(map(tuple, options)))


def _counted(table: dict[str, Any]) -> list[tuple[Call, dict[str, int]]]:
    given, counted = table.get("counted", {}), []
    _expect(isinstance(given, dict), "counted", "a table of calls", given)
    for text, counts in given.items():
        is_counts = isinstance(counts, dict) and all(_is_count(n) and n for n in counts.values())
        _expect(is_counts and bool(counts), text, "counts such as { forward = 3 }", counts)
        _only_keys(counts, " ".join(DIRECTIONS))
        call = Call(text)
        _expect(not (call.symbols or call.has_dtype), "counted", "fixed sizes and dtypes", text)
        counted.append((call, counts))
    return counted


def _bytes(table: dict[str, Any]) -> range:
    given = table.get("bytes", f"0..{MOST}")
    match = _RANGE.fullmatch(given) if isinstance(given, str) else None
    sizes = range(_size(match[1]), _size(match[2]) + 1) if match else range(0)
    _expect(bool(sizes), "bytes", 'a rising range such as "1024..2^33"', given)
    return sizes


def _row(table: dict[str, Any]) -> Row:
    _only_keys(
        table,
        """id title interfaces dtypes directions symbols calls checks
        counted seconds bytes skips_invalid lacking unread assumed""",
    )
    _expect(
        isinstance(table.get("id"), str) and table["id"] != "", "id", "a string", table.get("id")
    )
    title, given = table.get("title", ""), table.get("symbols", {})
    _expect(isinstance(title, str), "title", "a string", title)
    _expect(isinstance(given, dict), "symbols", "a table", given)
    _strings(table, "interfaces", [])
    symbols = [_symbols(key, value) for key, value in given.items()]
    names = [name for group in symbols for name in group.names]
    _expect(len(names) <= _MOST_SYMBOLS, "symbols", f"at most {_MOST_SYMBOLS}", len(names))
    _expect(len(set(names)) == len(names), "symbols", "each name once", names)
    calls, checks = ([*map(Call, _strings(table, key, []))] for key in ("calls", "checks"))
    counted = _counted(table)
    remarks = [_strings(table, key, []) for key in ("lacking", "unread", "assumed")]
    _expect(any([calls, checks, counted, *remarks]), "calls", "at least one", None)
    seconds, skips = table.get("seconds", 0), table.get("skips_invalid", False)
    is_time = type(seconds) in (int, float) and (seconds == 0 or 1e-12 <= seconds <= 1e12)
    _expect(is_time, "seconds", "0, or 1e-12 to 1e12", seconds)
    _expect(type(skips) is bool, "skips_invalid", "true or false", skips)
    for call in (*calls, *checks):
        for name in call.symbols:
            _expect(name in names, call.text, f"the symbols {', '.join(names)}", name)
    dtypes = [DTYPES[name] for name in _strings(table, "dtypes", ["float32"], DTYPES)]
    directions = _strings(table, "directions", ["forward"], DIRECTIONS)
    cases = dtypes, directions, symbols, calls, checks, counted
    return Row(table["id"], title, *cases, seconds, _bytes(table), skips, *remarks)


def from_document(document: dict[str, Any]) -> Workload:
    version = document.get("format")
    _expect(type(version) is int and version >= 1, "format", f"a line `format = {FORMAT}`", version)
    if document["format"] > FORMAT:
        raise InputError(f"format {version} needs a newer eaves; this one reads up to {FORMAT}")
    _only_keys(document, "format name notes row")
    name, tables = document.get("name", ""), document.get("row", [])
    _expect(isinstance(name, str), "name", "a string", name)
    is_tables = isinstance(tables, list) and all(isinstance(table, dict) for table in tables)
    _expect(is_tables and bool(tables), "row", "[[row]] tables", tables or None)
    rows: dict[str, Row] = {}
    for number, table in enumerate(tables, 1):
        try:
            row = _row(table)
            _expect(row.id not in rows, "id", "one that no other row has", row.id)
        except (InputError, CallError) as error:
            raise InputError(f"row {table.get('id', number)}: {error}") from None
        rows[row.id] = row
    return Workload(name, list(rows.values()), _strings(document, "notes", []), document)


def parse(text: str) -> Workload:
    bare = _STRING_OR_COMMENT.sub(lambda match: "s" + "\n" * match[0].count("\n"), text)
    for expected, pattern in _OUTSIZED.items():
        if match := pattern.search(bare):
            line = bare.count("\n", 0, match.start()) + 1
            raise InputError(f"line {line}: expected {expected}, got more")
    try:
        return from_document(tomllib.loads(text))
    except RecursionError:
        raise InputError("its lists or tables are nested too deeply") from None


def _encoding(data: bytes) -> str:
    """Windows editors and shells write a byte order mark, and some of them UTF-16."""
    return "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"


def is_workload(path: Path, data: bytes) -> bool:
    """Rather than a sheet."""
    text = data.decode(_encoding(data), errors="replace")
    return path.suffix.lower() == ".toml" or bool(_FORMAT_LINE.search(text))


def load(path: Path, data: bytes | None = None) -> Workload:
    """`data` is the file's, if it has been read."""
    data = files.read(path, LARGEST_MIB) if data is None else data
    try:
        return parse(data.decode(_encoding(data)))
    except UnicodeDecodeError:
        raise InputError(f"{path}: expected a TOML file in UTF-8") from None
    except (InputError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{path}: {error}") from None
