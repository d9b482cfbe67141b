"""What every view of a report says about it. This needs only the JSON."""

import dataclasses
import math
import statistics
from collections import Counter
from typing import Any

from eaves.qualify.verdicts import PASS, UNSUPPORTED, VERDICTS, WRONG

FORMAT = 1

# Past this a case is bound by arithmetic, and its bytes say nothing of its speed.
_MOST_FLOPS_PER_BYTE = 100

Json = dict[str, Any]


def printable(text: str) -> str:
    """A user's text on one line, with no control characters."""
    return "".join(c if c.isprintable() else " " if c.isspace() else "?" for c in text)


@dataclasses.dataclass(frozen=True)
class Spread:
    median: float
    least: float


def spread(row: Json, key: str) -> Spread | None:
    """Of one figure, over a row's timed cases."""
    timings = [case["timing"] for case in row["cases"] if case["timing"]]
    if key in ("gb_per_s", "roofline"):
        timings = [t for t in timings if t["flops"] <= _MOST_FLOPS_PER_BYTE * t["bytes"]]
    values = [timing[key] for timing in timings if timing[key]]
    return Spread(statistics.median(values), min(values)) if values else None


def error_of(case: Json) -> float | None:
    """None if nothing was compared."""
    if case["verdict"] not in (PASS, WRONG):
        return None
    return math.inf if case["error"] is None else float(case["error"])


def worst_error(row: Json) -> float | None:
    return max((e for case in row["cases"] if (e := error_of(case)) is not None), default=None)


def problems(row: Json) -> list[str]:
    """One line for each way in which the row falls short."""
    lines: dict[object, str] = {}
    for case in row["cases"]:
        detail, verdict = case["detail"], case["verdict"]
        if verdict == UNSUPPORTED or not case["call"]:
            lines.setdefault(detail, detail)
        elif detail:
            key = verdict, case["cause"], case["call"].partition("(")[0], case["direction"]
            lines.setdefault(key, f"{verdict}: {case['call']} {case['direction']}: {detail}")
    return list(lines.values())


def remarks(row: Json) -> list[str]:
    """What the reading of a sheet left out or made up."""
    assumed = [f"assumed: {'; '.join(row['assumed'])}"] if row.get("assumed") else []
    return [f"not understood: {text}" for text in row.get("unread", ())] + assumed


def counts(report: Json) -> dict[str, int]:
    found = Counter(row["verdict"] for row in report["rows"])
    return {verdict: found[verdict] for verdict in (PASS, *VERDICTS[:-1]) if found[verdict]}


def headline(report: Json) -> str:
    machine = report["machine"]
    on_cpu = report["device"].startswith("cpu")
    where = f"{machine['threads']} threads" if on_cpu else machine["processor"]
    relation = "with" if report["impl"] == "torch" else "beside"
    return (
        f"{', '.join(f'{n} {verdict}' for verdict, n in counts(report).items())} on "
        f"{report['platform']}, {where}, {relation} PyTorch {machine['torch']}"
        + (", at the loose tolerance" if report["tolerance"] == "loose" else "")
    )


def profile(report: Json) -> list[str]:
    """For a traced program: what its time comes to."""
    rows = sorted(
        (r for r in report["rows"] if r["weight"] is not None), key=lambda r: -r["weight"]
    )
    if not rows:
        return []
    passing = [row["weight"] for row in rows if row["verdict"] == PASS]
    share = 1 if len(passing) == len(rows) else min(sum(passing), 0.999)
    lines = [f"Rows that pass take {share:.1%} of the program's time in operators."]
    if report["weighted_speedup"] and report["impl"] == "eaves":
        lines.append(f"Speed-up of all that time, on eaves: {report['weighted_speedup']:.2f}x.")
    if lacking := [f"{row['id']} ({row['weight']:.1%})" for row in rows if row["lacking"]]:
        lines.append(f"eaves lacks {', '.join(lacking)}.")
    return lines
