"""Turns the results of run.py into Markdown tables, and a plot."""

import argparse
import dataclasses
import json
import math
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from eaves.spec import SPECS
from eaves.spec.directions import DIRECTIONS

PEERS = {"eager": "PyTorch eager", "compile": "`torch.compile`", "onednn": "oneDNN"}
NO_SLOWER = 0.95
_NOT_STREAMING = {"O11", "O12", "O23", "O51", "O52", "O54", "O55", "O56", "pow"}
_NOT_STREAMING |= {"swiglu_ffn", "gelu_ffn"}
_BY_ROWS = {"pad", "interpolate", "rope", "rms_norm", "l2norm", "softmax"}


@dataclasses.dataclass(frozen=True)
class Record:
    row: str
    size: str
    dtype: str
    call: str
    direction: str
    bytes: int
    flops: float
    seconds: dict[str, float]
    vectorised: bool = True

    @property
    def name(self) -> str:
        return self.call.partition("(")[0]

    @property
    def row_length(self) -> float:
        """Of the first tensor, for the operators that work along its rows."""
        if self.name not in _BY_ROWS:
            return math.inf
        return int(self.call.partition("]")[0].rpartition(",")[2])

    def gain(self, peer: str) -> float:
        return self.seconds[peer] / self.seconds["eaves"]

    @property
    def rival(self) -> str:
        """The fastest peer."""
        return min((p for p in PEERS if p in self.seconds), key=self.seconds.__getitem__)

    @property
    def lead(self) -> float:
        return self.gain(self.rival)

    @property
    def copies(self) -> float:
        return 1 / self.gain("copy")

    @property
    def bound(self) -> float:
        """The most copies that it should take."""
        if self.size != "large" or {self.row, self.name} & _NOT_STREAMING:
            return math.inf
        if self.row_length < 64:
            return math.inf
        return 3 if self.name == "interpolate" else 2.2 if SPECS[self.name].transcendental else 1.2


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def _mean_over_rows(records: Sequence[Record], ratio: Callable[[Record], float]) -> str:
    """Each row counts once, however many calls it has."""
    mean, rows = statistics.geometric_mean, {r.row for r in records}
    each = [mean(ratio(r) for r in records if r.row == row) for row in rows]
    return f"{mean(each):.2f}x" if each else ""


def _summary(records: Sequence[Record]) -> Iterator[list[str]]:
    for size, dtype in dict.fromkeys((r.size, r.dtype) for r in records):
        for direction in DIRECTIONS:
            part = [
                r for r in records if (r.size, r.dtype, r.direction) == (size, dtype, direction)
            ]
            if not part:
                continue
            gains = [
                _mean_over_rows([r for r in part if p in r.seconds], lambda r, p=p: r.gain(p))
                for p in PEERS
            ]
            behind = f"{sum(r.lead < NO_SLOWER for r in part)} of {len(part)}"
            streaming = [r for r in part if r.bound < math.inf]
            over = f"{sum(r.copies > r.bound for r in streaming)} of {len(streaming)}"
            copies = streaming and [f"{statistics.median(r.copies for r in streaming):.2f}", over]
            yield [size, dtype, direction, *gains, behind, *(copies or ["", ""])]


def _calls(records: Sequence[Record]) -> Iterator[list[str]]:
    """Large cases, in each row's first dtype."""

    def cell(r: Record | None) -> str:
        if r is None:
            return ""
        gains = [f"{r.gain(p):.1f}x" if p in r.seconds else "-" for p in PEERS]
        return f"{r.copies:.2f}: {', '.join(gains).rstrip('-, ')}"

    large = [r for r in records if r.size == "large"]
    dtypes = {r.row: r.dtype for r in reversed(large)}
    for row, call in dict.fromkeys((r.row, r.call) for r in large if r.dtype == dtypes[r.row]):
        found = {r.direction: r for r in large if r.call == call}
        name, _, arguments = call.partition("(")
        first = arguments.lstrip("[").partition("]")[0].replace("bfloat16", "") + "]"
        yield [row, f"`{name}`", first, *(cell(found.get(d)) for d in DIRECTIONS)]


def _misses(records: Iterable[Record]) -> Iterator[list[str]]:
    """The worst first."""
    for r in sorted(records, key=lambda r: min(r.lead / NO_SLOWER, r.bound / r.copies)):
        if r.lead < NO_SLOWER or r.copies > r.bound:
            against = f"{r.lead:.2f}x {PEERS[r.rival]}"
            yield [r.row, f"`{r.call:.70}`", r.direction, against, f"{r.copies:.2f}"]


def plot(records: Sequence[Record]) -> str:
    """Each row's first call, large and forward, as SVG."""
    first: dict[str, Record] = {}
    for r in records:
        if (r.size, r.direction) == ("large", "forward"):
            first.setdefault(r.row, r)
    colours = {"eager": "#e69f00", "compile": "#009e73", "onednn": "#999", "eaves": "#0072b2"}
    height = 70 + 14 * len(first)

    def x(copies: float) -> int:
        return round(200 + 58 * math.log2(copies))

    parts = [f'<rect width="740" height="{height}" fill="#fff"/>']
    for i, (peer, colour) in enumerate(colours.items()):
        label = PEERS.get(peer, peer).strip("`")
        parts.append(f'<text x="{160 + 120 * i}" y="16" fill="{colour}">&#9679; {label}</text>')
    for tick in (0.5, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512):
        shade = "#000" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{x(tick)} 26V{height - 36}" stroke="{shade}"/>')
        parts.append(f'<text x="{x(tick)}" y="{height - 22}" text-anchor="middle">{tick}</text>')
    parts.append(f'<text x="330" y="{height - 6}">time, as a multiple of a copy</text>')
    for i, r in enumerate(first.values()):
        y = 36 + 14 * i
        dots = (
            f'<circle cx="{x(r.copies * r.gain(peer))}" cy="{y}" r="4" fill="{colour}"/>'
            for peer, colour in colours.items()
            if peer in r.seconds
        )
        parts.append(f'<text x="4" y="{y + 4}">{r.row} {r.name}</text>{"".join(dots)}')
    head = f'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 740 {height}" font-size="11"'
    return "\n".join([f'<svg {head} font-family="sans-serif">', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--plot", type=Path, help="an SVG file to write")
    options = parser.parse_args()
    setting, *lines = map(json.loads, options.results.read_text().splitlines())
    records = [Record(**line) for line in lines]
    print(setting, end="\n\n")
    head = ["Size", "Dtype", "Direction", *PEERS.values(), "Behind a peer", "Copies", "Over bound"]
    print(_table(head, _summary(records)), end="\n\n")
    head = ["Row", "Operator", "First argument", "Forward", "Backward", "JVP"]
    print(_table(head, _calls(records)), end="\n\n")
    tried = {(r.size, r.dtype) for r in records if "compile" in r.seconds}
    failed = {r.name for r in records if (r.size, r.dtype) in tried and "compile" not in r.seconds}
    print(f"Not compiled in some direction: {', '.join(sorted(failed)) or 'none'}")
    scalar = {r.name for r in records if not r.vectorised}
    print(f"Compiled without vectors: {', '.join(sorted(scalar)) or 'none'}", end="\n\n")
    for size in dict.fromkeys(r.size for r in records):
        head = ["Row", f"Miss: {size}", "Direction", "Fastest peer", "Copies"]
        print(_table(head, _misses(r for r in records if r.size == size)), end="\n\n")
    if options.plot:
        options.plot.write_text(plot(records))


if __name__ == "__main__":
    main()
