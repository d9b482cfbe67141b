"""Keeps each result as it comes, so that an interrupted run can go on."""

import contextlib
import dataclasses
import hashlib
import json
import os
from pathlib import Path

from eaves.qualify.runner import Result
from eaves.qualify.timing import Timing


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


class Journal:
    """`run` is all that the results depend on. Where no file can be written, nothing is kept."""

    def __init__(self, run: object, resumes: bool) -> None:
        home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
        self._path = home / "eaves" / f"{_digest(repr(run))}.jsonl"
        self.earlier: dict[str, Result | None] = {}
        with contextlib.suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            if not resumes:
                self.discard()
            for line in self._path.read_text(errors="replace").splitlines():
                self._recall(line)

    def _recall(self, line: str) -> None:
        """A line that was cut short or damaged is passed over, and its case runs again."""
        try:
            digest, key, fields = json.loads(line)
        except (ValueError, TypeError, RecursionError):
            return
        if digest == _digest(json.dumps([key, fields])):
            if fields and fields["timing"]:
                fields["timing"] = Timing(**fields["timing"])
            self.earlier[key] = fields and Result(**fields)

    def add(self, key: str, result: Result | None) -> None:
        entry = [key, result and dataclasses.asdict(result)]
        with contextlib.suppress(OSError), self._path.open("a") as file:
            file.write("\n" + json.dumps([_digest(json.dumps(entry)), *entry]))

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            self._path.unlink()
