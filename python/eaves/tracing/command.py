"""The `eaves trace` command."""

import argparse
import contextlib
import runpy
import shlex
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path

import torch

from eaves.qualify import files, workload
from eaves.qualify.errors import InputError
from eaves.qualify.summary import printable
from eaves.tracing.recorder import Recorder


@contextlib.contextmanager
def _as_main(script: Path, words: list[str]) -> Iterator[None]:
    """What `python script` would have set."""
    before = sys.argv, list(sys.path)
    sys.argv = [str(script), *words]
    sys.path.insert(0, str(script.resolve().parent))
    try:
        yield
    finally:
        sys.argv, sys.path[:] = before


def _run(script: Path, words: list[str], recorder: Recorder) -> str:
    """How the program fell short, if it did."""
    try:
        # A compiled graph would hide its operators.
        with (
            _as_main(script, words),
            torch.compiler.set_stance("force_eager"),
            recorder.recording(),
        ):
            runpy.run_path(str(script), run_name="__main__")
    except SystemExit as end:
        return f"it exited with {end.code!r}" if end.code else ""
    except KeyboardInterrupt:
        return "it was interrupted"
    except Exception as error:
        traceback.print_exc()
        return f"it raised {type(error).__name__}"
    return ""


def main(arguments: argparse.Namespace) -> int:
    script = arguments.script
    if not script.is_file():
        raise InputError(f"{script}: no such file")
    files.check_targets({"-o": arguments.output}, script, "script")
    target = arguments.output.absolute()  # The program may change folders.
    recorder = Recorder()
    failure = _run(script, arguments.words, recorder)
    notes = [f"The program is recorded in part: {failure}."] * bool(failure)
    document = recorder.tally.document(shlex.join([script.name, *arguments.words]), notes)
    if not (rows := document["row"]):
        raise InputError(f"{script}: nothing to record: {failure or 'it ran no PyTorch operator'}")
    files.write(target, workload.from_document(document).as_file())
    calls = sum(sum(counts.values()) for row in rows for counts in row.get("counted", {}).values())
    lacking = [row["id"] for row in rows if "lacking" in row]
    lines = [
        f"{arguments.output}: {calls:,} calls of {len(rows) - len(lacking)} operators.",
        *notes,
    ]
    for line in lines + [f"eaves lacks {', '.join(lacking)}."] * bool(lacking):
        print(printable(line), file=sys.stderr)
    return 1 if failure else 0
