"""The results as JSON and as a table. docs/qualify.md describes both."""

import dataclasses
import json
import math
import os
import platform
import statistics
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

import eaves
from eaves import _core
from eaves.qualify.runner import NOT_RUN, PASS, UNSUPPORTED, WRONG, Result, verdict_of
from eaves.qualify.workload import Row

FORMAT = 1

Json = dict[str, Any]

_STYLES = {PASS: "green", WRONG: "bold red", UNSUPPORTED: "yellow", NOT_RUN: "dim"}


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def _case(result: Result) -> Json:
    case = dataclasses.asdict(result)
    if timed := result.timing:
        case["timing"] |= {
            "gb_per_s": timed.bytes / timed.seconds / 1e9,
            "roofline": timed.copy_seconds / timed.seconds,
            "speedup": timed.torch_seconds / timed.seconds,
            "compiled_speedup": timed.compiled_seconds and timed.compiled_seconds / timed.seconds,
        }
    return case


def build(
    name: str, budget: int, rows: Sequence[tuple[Row, list[Result]]], device: torch.device
) -> Json:
    on_gpu = device.type == "cuda"
    return {
        "format": FORMAT,
        "workload": name,
        "platform": "cuda" if on_gpu else eaves.platform(),
        "machine": {
            "processor": torch.cuda.get_device_name(device) if on_gpu else _processor(),
            "threads": torch.get_num_threads(),
            "cache_bytes": _core.cache_bytes(),
            "eaves": eaves.__version__,
            "torch": torch.__version__,
            "torch_platform": torch.backends.cpu.get_cpu_capability(),
        },
        "memory": budget,
        "rows": [
            {
                "id": row.id,
                "title": row.title,
                "verdict": verdict_of(results),
                "cases": [_case(result) for result in results],
            }
            for row, results in rows
        ],
    }


def write(report: Json, path: Path) -> None:
    """Replaces the file in one step, so that an interruption leaves the old one."""
    text = json.dumps(report, indent=1, allow_nan=False) + "\n"
    if path.exists() and not path.is_file():  # A pipe or a device.
        path.write_text(text)
        return
    path = path.resolve()
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_text(text)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def plain(text: str, style: str = "") -> Text:
    """A user's text, with no markup and no control characters."""
    return Text("".join(c if c.isprintable() else "?" for c in text), style)


def _figures(cases: list[Json]) -> list[str]:
    errors = [
        c["error"] if c["error"] is not None else math.inf
        for c in cases
        if c["verdict"] in (PASS, WRONG)
    ]
    worst = f"{max(errors):.2g}" if errors else ""
    timings = [case["timing"] for case in cases if case["timing"]]
    if not timings:
        return [worst]
    rate, share, speedup = (
        [t[key] for t in timings] for key in ("gb_per_s", "roofline", "speedup")
    )
    compiled = [t["compiled_speedup"] for t in timings if t.get("compiled_speedup")]
    return [
        worst,
        f"{statistics.median(rate):.0f}",
        f"{statistics.median(share):.0%} ({min(share):.0%})",
        f"{statistics.median(speedup):.1f}x ({min(speedup):.1f}x)",
        *([f"{min(compiled):.2f}x"] if compiled else []),
    ]


def _problems(row: Json) -> list[str]:
    """One line for each way in which the row falls short."""
    lines: dict[str, str] = {}
    for case in row["cases"]:
        if case["verdict"] == UNSUPPORTED:
            lines.setdefault(case["detail"], case["detail"])
        elif case["detail"]:
            key = f"{case['verdict']} {case['call'].partition('(')[0]} {case['direction']}"
            lines.setdefault(
                key, f"{case['verdict']}: {case['call']} {case['direction']}: {case['detail']}"
            )
    return list(lines.values())


def show(report: Json, console: Console) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column("Row", no_wrap=True)
    timings = (case["timing"] or {} for row in report["rows"] for case in row["cases"])
    more = ["Compiled"] if any(t.get("compiled_speedup") for t in timings) else []
    table.add_column(
        "Operator", no_wrap=True, max_width=max(console.width - 62 - 10 * len(more), 8)
    )
    table.add_column("Verdict", no_wrap=True)
    for heading in ("Error", "GB/s", "Roofline", "Speed-up", *more):
        table.add_column(heading, justify="right", no_wrap=True)
    for row in report["rows"]:
        verdict = Text(row["verdict"], _STYLES[row["verdict"]])
        table.add_row(plain(row["id"]), plain(row["title"]), verdict, *_figures(row["cases"]))
    console.print(table)
    console.print(
        "Error: the worst element's, as a share of its tolerance. Roofline: speed as a share of a "
        "copy of as many bytes. Speed-up: over PyTorch. Both give the median case and, in "
        "brackets, the slowest."
        + (" Compiled: the least speed-up over torch.compile.\n" if more else "\n"),
        style="dim",
    )
    for row in report["rows"]:
        if problems := _problems(row):
            console.print(plain(f"{row['id']}  {'; '.join(problems)}"), soft_wrap=True)
    counts = Counter(row["verdict"] for row in report["rows"])
    machine = report["machine"]
    where = (
        machine["processor"] if report["platform"] == "cuda" else f"{machine['threads']} threads"
    )
    console.print(
        f"\n{', '.join(f'{counts[v]} {v}' for v in _STYLES if counts[v])} on {report['platform']}, "
        f"{where}, beside PyTorch {machine['torch']}"
    )
