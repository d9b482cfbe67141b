"""What a case takes in memory and arithmetic, found without data."""

import dataclasses
import math
from collections.abc import Iterable
from pathlib import Path

import torch

from eaves.spec import SPECS
from eaves.spec.base import Arguments
from eaves.spec.calls import Case
from eaves.spec.chunks import Chunks, flops_of
from eaves.spec.directions import changed
from eaves.spec.samples import shapes_of
from eaves.spec.sizing import results_of

# A product of this many operations for each byte of the budget takes about as long as checking a
# streaming operator does.
_FLOPS_PER_BYTE = 400
_SLACK_BYTES = 1 << 30
_ENDLESS = 1 << 100  # Past any budget, and still a float.

#: Each result takes time and memory even without data.
MOST_PARTS = 4096

#: A spec's formulas are written for valid calls, and may raise any of these on others.
SPEC_ERRORS = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


@dataclasses.dataclass(frozen=True)
class Cost:
    largest: int
    """The bytes of the largest tensor, results and what the arguments broadcast to included."""
    flops: float = 0
    inputs: int = 0
    results: int = 0
    reference: int = 0
    """The bytes of the values that the reference takes at once, in float64."""
    exact_reference: int = 0
    period: int = 0
    rows: int = 1
    has_too_many_parts: bool = False

    @property
    def size(self) -> float:
        """What is held against the budget."""
        return max(self.largest, self.flops / _FLOPS_PER_BYTE, _ENDLESS * self.has_too_many_parts)

    def footprint(self, direction: str) -> int:
        """About the most memory in use while the case is run and checked."""
        if direction == "forward":
            return self.inputs + self.results + self.exact_reference + _SLACK_BYTES
        return 2 * (self.inputs + self.results) + 3 * self.reference + _SLACK_BYTES


def _elements(tensors: Iterable[torch.Tensor]) -> int:
    return sum(x.numel() for x in tensors)


def _parts(name: str, arguments: Arguments) -> int:
    """How many results a call has, at most, where its sizes decide that."""
    if name not in ("split", "chunk", "unbind") or not isinstance(arguments["x"], torch.Tensor):
        return 1
    length = int(arguments["x"].shape[arguments["dim"]])
    if name == "chunk":
        return int(min(arguments["chunks"], length or math.inf))
    sizes = arguments.get("split_size_or_sections", 1)
    each, *others = sizes if isinstance(sizes, list) else [sizes]
    return 1 + len(others) if others or each < 1 else math.ceil(length / each)


def cost_of(case: Case) -> Cost:
    largest = min(max((x.nbytes for x in case.tensors()), default=0), _ENDLESS)
    try:
        return _described(case, largest)
    except SPEC_ERRORS:
        return Cost(largest)  # Too large to describe, or not eaves' to run.


def _described(case: Case, largest: int) -> Cost:
    spec, arguments = SPECS[case.name], shapes_of(case)
    if _parts(case.name, arguments) > MOST_PARTS:
        return Cost(largest, has_too_many_parts=True)
    results, chunks = results_of(spec, arguments), Chunks(spec, arguments)
    given = {k: x for k, x in arguments.items() if isinstance(x, torch.Tensor)}
    cut = [*(given[k] for k in chunks.batched), *results]
    share = min(max(chunks.period() // 3, 1) / chunks.rows, 1)
    at_once = int(_elements(cut) * share) + _elements(
        x for k, x in given.items() if k not in chunks.batched
    )
    written = sum(y.nbytes for y in results)
    # A reduction's frame is what its arguments broadcast to.
    frame = chunks.frame.numel() * max(x.element_size() for x in given.values())
    return Cost(
        max(largest, frame if spec.batched is None else 0, *(y.nbytes for y in results)),
        flops_of(spec, arguments),
        sum(x.nbytes for x in case.tensors()),
        written,
        8 * at_once,
        int(written * share * 2) if spec.exact else (32 if changed(case.name) else 16) * at_once,
        chunks.period(),
        chunks.rows,
    )


def available_memory() -> int:
    """What the system, and this process's control group, can still give."""
    lines = Path("/proc/meminfo").read_text().splitlines()
    free = next(int(line.split()[1]) << 10 for line in lines if line.startswith("MemAvailable"))
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        limit = Path("/sys/fs/cgroup", name)
        if limit.exists() and (text := limit.read_text().strip()).isdigit():
            free = min(free, int(text))
    return free
