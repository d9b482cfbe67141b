"""Where the marks of a report's two plots go. page.html draws them."""

import dataclasses
import math
import statistics
from collections.abc import Iterable, Sequence

from eaves.qualify import summary
from eaves.qualify.summary import Json

LEFT, RIGHT, TOP, BOTTOM = 56, 540, 12, 272

_LEAST_ERROR, _MOST_ERROR = 1e-3, 1e3
_MOST_LABELS = 14


@dataclasses.dataclass(frozen=True)
class Point:
    x: float
    y: float
    row: str
    style: str
    label: str


@dataclasses.dataclass(frozen=True)
class Plot:
    points: list[Point]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    line: list[tuple[float, float]]
    caption: str


class _Scale:
    """Logarithmic, over whole decades."""

    def __init__(self, values: Iterable[float], start: float, end: float) -> None:
        logs = [math.log10(value) for value in values]
        self._low = math.floor(min(logs))
        self._high = max(math.ceil(max(logs)), self._low + 1)
        self.least, self.most = 10.0**self._low, 10.0**self._high
        self._start, self._step = start, (end - start) / (self._high - self._low)

    def __call__(self, value: float) -> float:
        return round(self._start + (math.log10(value) - self._low) * self._step, 1)

    def ticks(self) -> list[tuple[float, str]]:
        return [(self(10.0**n), f"{10.0**n:g}") for n in range(self._low, self._high + 1)]


def roofline(report: Json) -> Plot | None:
    timed = [
        (row, case, t) for row in report["rows"] for case in row["cases"] if (t := case["timing"])
    ]
    # A derivative's arithmetic is not known, nor has a copy any.
    shown = [
        (row, case, t) for row, case, t in timed if t["flops"] and case["direction"] == "forward"
    ]
    if not shown:
        return None
    most = max(t["bytes"] for _, _, t in timed)
    bandwidth = statistics.median(
        t["bytes"] / t["copy_seconds"] / 1e9 for _, _, t in timed if t["bytes"] >= most / 8
    )
    peak = (report["machine"].get("product_flops") or math.inf) / 1e9
    places = [(t["flops"] / t["bytes"], t["flops"] / t["seconds"] / 1e9) for _, _, t in shown]
    x = _Scale((intensity for intensity, _ in places), LEFT, RIGHT)
    ridge = min(max(peak / bandwidth, x.least), x.most)
    roof = [(at, min(at * bandwidth, peak)) for at in (x.least, ridge, x.most)]
    y = _Scale((rate for _, rate in places + roof), BOTTOM, TOP)
    points = [
        Point(
            x(intensity),
            y(rate),
            row["id"],
            "timed",
            f"{row['id']} {case['call']}: {rate:.3g} GFLOP/s, {t['gb_per_s']:.3g} GB/s",
        )
        for (row, case, t), (intensity, rate) in zip(shown, places, strict=True)
    ]
    flat = f", and a matrix product, {peak:,.0f} GFLOP/s" if math.isfinite(peak) else ""
    caption = (
        f"Timed forwards. The roof is a large copy, {bandwidth:,.0f} GB/s{flat}. Cases that "
        "stay in a cache, or only read, may lie above it. Those that only move data are in the "
        "table alone."
    )
    return Plot(points, x.ticks(), y.ticks(), [(x(a), y(b)) for a, b in roof], caption)


def _spaced(rows: Sequence[Json]) -> list[float]:
    return [round(LEFT + (RIGHT - LEFT) * (i + 0.5) / len(rows), 1) for i in range(len(rows))]


def errors(report: Json) -> Plot | None:
    rows = [row for row in report["rows"] if summary.worst_error(row) is not None]
    if not rows:
        return None
    worst = max(summary.worst_error(row) or 0 for row in rows)
    y = _Scale([_LEAST_ERROR, min(max(worst, 10), _MOST_ERROR)], BOTTOM, TOP)
    points = {}
    for row, x in zip(rows, _spaced(rows), strict=True):
        for case in row["cases"]:
            if (error := summary.error_of(case)) is not None:
                at = y(min(max(error, y.least), y.most))
                label = f"{row['id']} {case['call']} {case['direction']}: {error:.3g}"
                points[x, round(at / 2), case["verdict"]] = Point(
                    x, at, row["id"], case["verdict"], label
                )
    every = math.ceil(len(rows) / _MOST_LABELS)
    room = max(5, 64 * every // len(rows))
    labels = [(x, row["id"][:room]) for row, x in zip(rows, _spaced(rows), strict=True)][::every]
    caption = (
        "Each case's worst element, by row. Over the line is wrong. Exact results lie on the lower "
        "edge, and those that gave no number on the upper."
    )
    return Plot(list(points.values()), labels, y.ticks(), [(LEFT, y(1)), (RIGHT, y(1))], caption)
