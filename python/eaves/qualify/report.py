"""The results as JSON. docs/reports.md describes it."""

import dataclasses
import json
import shlex
from collections.abc import Sequence
from typing import Any

from eaves.qualify import verdicts
from eaves.qualify.planning import Task
from eaves.qualify.runner import Options, Result
from eaves.qualify.summary import FORMAT, Json
from eaves.qualify.workload import Row, Workload

Outcomes = Sequence[tuple[Task, Result]]


def _replay(task: Task, options: Options) -> str:
    call = str(task.case).replace("'", '"')  # It reads better in a shell's quotes.
    words = ["eaves", "qualify", "--case", call, "--kind", task.kind]
    words += ["--direction", task.direction, "--device", options.device]
    words += ["--impl", "torch"] * options.is_torch
    if options.loose != options.is_torch:
        words += ["--tolerance", "loose" if options.loose else "strict"]
    return shlex.join(words + [word for name in options.plugins for word in ("--import", name)])


def _case(task: Task, result: Result, options: Options) -> Json:
    call = str(task.case) if task.case.name else ""
    case: Json = {"call": call, "kind": task.kind, "direction": task.direction, "count": task.count}
    case |= dataclasses.asdict(result)
    has_failed = result.verdict in (verdicts.WRONG, verdicts.UNSUPPORTED) or result.cause
    case["replay"] = _replay(task, options) if has_failed and call else None
    if timed := result.timing:
        case["timing"] = dataclasses.asdict(timed) | {
            "gb_per_s": timed.bytes / timed.seconds / 1e9,
            "roofline": timed.copy_seconds / timed.seconds,
            "speedup": timed.torch_seconds / timed.seconds,
            "compiled_speedup": timed.compiled_seconds and timed.compiled_seconds / timed.seconds,
        }
    return case


def _total(outcomes: Outcomes, key: str) -> float:
    timed = ((task.count, result.timing) for task, result in outcomes if result.timing)
    return sum((count or 0) * float(getattr(timing, key)) for count, timing in timed)


def _weights(rows: Sequence[tuple[Row, Outcomes]]) -> list[tuple[float, float]]:
    """Each row's seconds in a traced program: on PyTorch, and on what is qualified.

    A row that was not timed whole keeps its time in the trace, scaled as the others' have changed.
    """
    measured = {
        row.id: (_total(outcomes, "torch_seconds"), _total(outcomes, "seconds"))
        for row, outcomes in rows
        if any(r.timing and t.count for t, r in outcomes)
        and all(result.verdict == verdicts.PASS for _, result in outcomes)
    }
    traced = sum(row.seconds for row, _ in rows if row.id in measured)
    scale = sum(before for before, _ in measured.values()) / traced if traced else 1
    return [measured.get(row.id, (scale * row.seconds,) * 2) for row, _ in rows]


def build(
    workload: Workload, outcomes: Sequence[Outcomes], machine: Json, budget: int, options: Options
) -> Json:
    rows = list(zip(workload.rows, outcomes, strict=True))
    weights = _weights(rows)
    before, after = (sum(column) for column in zip(*weights, strict=True))
    is_timed = any(result.timing for _, results in rows for _, result in results)
    return {
        "format": FORMAT,
        "workload": workload.name,
        "platform": machine["platform"],
        "impl": "torch" if options.is_torch else "eaves",
        "device": options.device,
        "tolerance": "loose" if options.loose else "strict",
        "machine": {key: value for key, value in machine.items() if key != "platform"},
        "memory": budget,
        "notes": workload.notes,
        "weighted_speedup": before / after if after and is_timed else None,
        "rows": [
            {
                "id": row.id,
                "title": row.title,
                "verdict": verdicts.of_row((r.verdict, r.cause) for _, r in results),
                "weight": seconds / before if before else None,
                "lacking": row.lacking,
                "unread": row.unread,
                "assumed": row.assumed,
                "cases": [_case(task, result, options) for task, result in results],
            }
            for (row, results), (seconds, _) in zip(rows, weights, strict=True)
        ],
    }


def as_file(report: Any) -> bytes:
    return (json.dumps(report, indent=1, allow_nan=False) + "\n").encode()
