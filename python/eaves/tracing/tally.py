"""Counts calls, and makes a workload of them."""

import collections
import dataclasses
import threading
from typing import Any

from eaves.qualify import workload
from eaves.spec.directions import DIRECTIONS
from eaves.tracing.cases import Known

#: Of one operator. A program whose lengths vary would make ever more.
_MOST_CALLS = 100


@dataclasses.dataclass
class _Count:
    text: str
    seconds: float = 0
    directions: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)


def _known_row(name: str, counts: list[_Count]) -> dict[str, Any]:
    counts = sorted(counts, key=lambda count: -count.seconds)
    seconds = sum(count.seconds for count in counts)
    row: dict[str, Any] = {"id": name, "seconds": seconds}
    if left := counts[_MOST_CALLS:]:
        share = sum(count.seconds for count in left) / seconds
        row["assumed"] = [f"{len(left)} more calls, with {share:.1%} of its time, are like these"]
    row["counted"] = {
        count.text: {way: count.directions[way] for way in DIRECTIONS if count.directions[way]}
        for count in counts[:_MOST_CALLS]
    }
    return row


def _lacking_row(name: str, count: _Count) -> dict[str, Any]:
    calls = count.directions.total()
    reason = f"no operator for {count.text}" + f" and {calls - 1:,} more calls" * (calls > 1)
    return {"id": name, "seconds": count.seconds, "lacking": [reason]}


class Tally:
    def __init__(self) -> None:
        self._lock = threading.Lock()  # Each device has a thread for its backward.
        self._known: dict[str, dict[str, _Count]] = {}
        self._lacking: dict[str, _Count] = {}

    def add(self, known: Known, direction: str, seconds: float, is_new: bool = True) -> None:
        """Unless it `is_new`, this is more of a call that has been counted."""
        with self._lock:
            count = self._known.setdefault(known.name, {}).setdefault(known.key, _Count(known.text))
            count.seconds += seconds
            count.directions[direction] += is_new

    def add_lacking(self, name: str, shown: str, seconds: float) -> None:
        with self._lock:
            count = self._lacking.setdefault(name.partition(".")[0], _Count(shown))
            count.seconds += seconds
            count.directions["forward"] += 1

    def document(self, name: str, notes: list[str]) -> dict[str, Any]:
        """Its rows are operators, the costliest first."""
        rows = [_known_row(op, list(counts.values())) for op, counts in self._known.items()]
        rows += [_lacking_row(op, count) for op, count in self._lacking.items()]
        for row in rows:
            row["seconds"] = float(f"{row['seconds']:.3g}")
        rows.sort(key=lambda row: -row["seconds"])
        return {"format": workload.FORMAT, "name": name, "notes": notes, "row": rows}
