"""The `eaves compare` command: what got worse between two reports. It needs no PyTorch."""

import argparse
import dataclasses
import json
import reprlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from eaves.qualify import files
from eaves.qualify.errors import InputError
from eaves.qualify.summary import FORMAT, Json, printable
from eaves.qualify.verdicts import NOT_RUN, PASS, VERDICTS

_Change = tuple[bool, str]
"""Whether it is for the worse, and what it is."""


@dataclasses.dataclass(frozen=True)
class _Case:
    verdict: str
    detail: str
    seconds: float = 0
    copies: float = 0
    """Its time over that of the copy that ran beside it."""


@dataclasses.dataclass(frozen=True)
class _Row:
    verdict: str
    cases: dict[str, _Case]


def _get(entry: object, key: str, kind: Any, default: object = ...) -> Any:
    if not isinstance(entry, dict):
        raise ValueError(f"expected an object with {key!r}, got {reprlib.repr(entry)}")
    if (value := entry.get(key, default)) is ...:
        raise ValueError(f"it has no {key!r}")
    if not isinstance(value, kind) or isinstance(value, bool):
        raise ValueError(f"its {key!r} cannot be {reprlib.repr(value)}")
    return value


def _verdict(entry: Json) -> str:
    verdict: str = _get(entry, "verdict", str)
    if verdict not in VERDICTS:
        raise ValueError(f"its 'verdict' cannot be {reprlib.repr(verdict)}")
    return verdict


def _seconds(timing: Json, key: str) -> float:
    seconds: float = _get(timing, key, int | float)
    if not 1e-12 <= seconds <= 1e12:  # A NaN would hide any regression.
        raise ValueError(f"its {key!r} cannot be {reprlib.repr(seconds)}")
    return seconds


def _case(case: Json) -> _Case:
    outcome = _verdict(case), _get(case, "detail", str)
    if (timing := _get(case, "timing", dict | None)) is None:
        return _Case(*outcome)
    seconds = _seconds(timing, "seconds")
    return _Case(*outcome, seconds, seconds / _seconds(timing, "copy_seconds"))


def _row(row: Json) -> _Row:
    cases = (case for case in _get(row, "cases", list) if _get(case, "call", str))
    return _Row(
        _verdict(row), {f"{c['call']} {_get(c, 'direction', str)}": _case(c) for c in cases}
    )


def _setting(report: Json) -> dict[str, object]:
    machine = _get(report, "machine", dict, {})
    keys = ("processor", "threads", "eaves", "torch")
    return {key: _get(machine, key, str | int | None, None) for key in keys} | {
        "platform": _get(report, "platform", str),
        "memory": _get(report, "memory", int),
        "impl": _get(report, "impl", str, "eaves"),
        "tolerance": _get(report, "tolerance", str, "strict"),
    }


def _load(path: Path) -> tuple[dict[str, object], dict[str, _Row]]:
    """How it was run, and its rows."""
    data = files.read(path, 256)
    try:
        report = json.loads(data)
        if _get(report, "format", int) <= FORMAT:
            setting = _setting(report)
            return setting, {_get(row, "id", str): _row(row) for row in _get(report, "rows", list)}
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: expected a report of `eaves qualify --json`: {error}") from None
    raise InputError(f"{path}: format {report['format']} needs a newer eaves")


def _is_worse(old: str, new: str) -> bool:
    return VERDICTS.index(new) < VERDICTS.index(old)


def _changes(old: _Row, new: _Row, factor: float) -> Iterator[_Change]:
    if old.verdict != new.verdict:
        yield _is_worse(old.verdict, new.verdict), f"{old.verdict} -> {new.verdict}"
    for name, after in new.cases.items():
        before = old.cases.get(name)
        if before is None:
            continue
        if PASS in (before.verdict, after.verdict) and before.verdict != after.verdict:
            detail = f": {after.detail}" if after.detail else ""
            # What was left out for want of memory says nothing of the operator.
            if NOT_RUN not in (before.verdict, after.verdict):
                yield after.verdict != PASS, f"{name}: {before.verdict} -> {after.verdict}{detail}"
        elif before.copies and after.copies:
            # A busy machine slows the copy too, and a faster copy is no regression.
            ratios = after.seconds / before.seconds, after.copies / before.copies
            times = f"{before.seconds * 1e3:.3g} -> {after.seconds * 1e3:.3g} ms"
            if min(ratios) > factor:
                yield True, f"{name}: {ratios[0]:.2f}x slower, {times}"
            elif max(ratios) < 1 / factor:
                yield False, f"{name}: {1 / ratios[0]:.2f}x faster, {times}"


def main(arguments: argparse.Namespace) -> int:
    (old_setting, old), (new_setting, new) = _load(arguments.old), _load(arguments.new)
    for key, value in old_setting.items():
        if value != new_setting[key]:
            print(printable(f"{key}: {value} -> {new_setting[key]}"))
    changes: list[_Change] = []
    for name in old | new:
        if name not in new:
            changes.append((True, f"{name}: no longer in the report"))
        elif name not in old:
            changes.append((False, f"{name}: new, {new[name].verdict}"))
        else:
            found = _changes(old[name], new[name], 1 + arguments.slower / 100)
            changes += [(is_worse, f"{name}: {text}") for is_worse, text in found]
    for is_worse, text in sorted(changes, key=lambda change: change[0]):
        print(printable(f"{'worse' if is_worse else 'other':7}{text}"))
    worse = sum(is_worse for is_worse, _ in changes)
    shared = sum(
        len(old[name].cases.keys() & new[name].cases.keys()) for name in old.keys() & new.keys()
    )
    total = sum(len(row.cases) for row in old.values())
    print(
        f"{worse} for the worse and {len(changes) - worse} other changes; "
        f"{shared} of {total} cases are in both"
    )
    return 1 if worse else 0
