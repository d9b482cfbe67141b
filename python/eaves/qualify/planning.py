"""Turns a row into the cases to run, without data and without a device."""

import dataclasses
import difflib
from collections.abc import Iterator, Sequence

import torch

from eaves.qualify import shapes
from eaves.qualify.costs import MOST_PARTS, SPEC_ERRORS, Cost, cost_of
from eaves.qualify.errors import InputError
from eaves.qualify.verdicts import NO_REFERENCE, NOT_RUN, UNSUPPORTED
from eaves.qualify.workload import Row
from eaves.spec import SPECS
from eaves.spec.calls import Call, CallError, Case
from eaves.spec.directions import Problem
from eaves.spec.samples import shapes_of
from eaves.spec.sizing import results_of

_LARGEST_TENSOR = 8 << 30  # Where a far corner does not fit, the search stops here.
_MOST_FLOPS = 2.2e12
_MOST_CASES = 200_000
_NO_CASE = Case("", [], {})


@dataclasses.dataclass(frozen=True)
class Limits:
    budget: int
    """The most bytes in one tensor."""
    memory: int = 0
    """What one case may take in all. If it is known, it replaces `budget` for counted calls."""
    full: bool = False
    """Whether each row goes to its limits. `memory` then bounds every case."""
    has_device: bool = False
    """Whether there is one apart from the host."""
    is_torch: bool = False
    """Whether PyTorch is what is qualified, rather than eaves."""


@dataclasses.dataclass(frozen=True)
class Task:
    """One case in one direction."""

    case: Case
    kind: str
    direction: str
    is_first_dtype: bool = True
    count: int | None = None
    """How often a traced program made the call."""
    verdict: str = ""
    """Where that is known without running it."""
    detail: str = ""
    cause: str = ""


def _refusal(case: Case) -> str:
    """Why eaves does not take the case, found without data. Raises for a case that nobody takes."""
    if case.name not in SPECS:
        near = difflib.get_close_matches(case.name, SPECS, cutoff=0.75)
        return f"no operator {case.name}" + (f"; the nearest is {near[0]}" if near else "")

    try:
        arguments = shapes_of(case)
    except SPEC_ERRORS as error:
        raise CallError(f"{case}: {error}") from None
    try:
        results_of(SPECS[case.name], arguments)
    except SPEC_ERRORS as error:
        spec = SPECS[case.name]
        try:
            Problem(case.name, "forward", arguments).call(spec.peer or spec.reference)
        except Exception:
            raise CallError(f"{case}: {error}") from None
        return str(error)
    return ""


def _shortfall(cost: Cost, direction: str, limits: Limits) -> str:
    """Why the case cannot run here, if it cannot."""
    if cost.has_too_many_parts:
        return f"has more than {MOST_PARTS:,} results"
    if not limits.full:
        over = f"a tensor of {cost.largest:,} bytes is over the budget; raise --memory"
        return over if cost.largest > limits.budget else ""
    if (needed := cost.footprint(direction)) > limits.memory:
        free = limits.memory / 2**30
        return f"needs about {needed / 2**30:,.1f} GiB of memory; {free:.1f} GiB is free"
    if (flops := cost.flops * (1 if direction == "forward" else 3)) > _MOST_FLOPS:
        return f"needs {flops:.1e} operations; a case may take {_MOST_FLOPS:.1e}"
    return ""


class _Planner:
    def __init__(self, row: Row, limits: Limits) -> None:
        self.row, self.limits = row, limits

    def refused(self, task: Task, reason: str) -> Task:
        """What eaves lacks has no reference, so nothing can be said of another stack's."""
        if self.limits.is_torch:
            detail = f"eaves has no reference: {reason}"
            return dataclasses.replace(task, verdict=NOT_RUN, detail=detail, cause=NO_REFERENCE)
        return dataclasses.replace(task, verdict=UNSUPPORTED, detail=reason)

    def screened(self, tasks: list[Task], limits: Limits) -> list[Task]:
        """One case's tasks, with the verdicts that need no run."""
        case = tasks[0].case
        cost = cost_of(case)
        reasons = [_shortfall(cost, task.direction, limits) for task in tasks]
        # It may be too large even to describe.
        is_vast = cost.has_too_many_parts or (tasks[0].kind == "limit" and all(reasons))
        try:
            if not is_vast and (refusal := _refusal(case)):
                return [self.refused(task, refusal) for task in tasks]
        except CallError as error:
            if not self.row.skips_invalid:
                raise
            reasons = [f"not a valid call: {str(error).removeprefix(f'{case}: ')}"] * len(tasks)
        return [
            dataclasses.replace(task, verdict=NOT_RUN, detail=reason) if reason else task
            for task, reason in zip(tasks, reasons, strict=True)
        ]

    def dtypes(self, call: Call) -> list[torch.dtype]:
        return self.row.dtypes if call.has_dtype else self.row.dtypes[:1]

    def directions(self, call: Call) -> list[str]:
        return ["backward"] if call.is_gradient else self.row.directions

    def within_ranges(self, call: Call, timed: bool) -> Iterator[Task]:
        row = self.row
        for dtype in self.dtypes(call):
            symbols = shapes.at_least(call, row.symbols, dtype, row.bytes.start)
            budget = min(self.limits.budget, row.bytes[-1])
            picks = shapes.pick(call, symbols, dtype, budget, timed)
            for pick in picks if call.name in SPECS else picks[-1:]:
                first = dtype == row.dtypes[0]
                tasks = [Task(pick.case, pick.kind, way, first) for way in self.directions(call)]
                yield from self.screened(tasks, self.limits)

    def at_limits(self, call: Call) -> Iterator[Task]:
        """The far corner, even if it cannot run, and then the largest case that can. Derivatives
        take the same paths in every dtype, so they go this far only in the first."""
        row, limits = self.row, self.limits
        for dtype in self.dtypes(call):
            for direction in self.directions(call)[: None if dtype == row.dtypes[0] else 1]:

                def fits(cost: Cost, direction: str = direction) -> bool:
                    largest = min(_LARGEST_TENSOR, row.bytes[-1])
                    return cost.largest <= largest and not _shortfall(cost, direction, limits)

                corner = shapes.limit(
                    call, row.symbols, dtype, lambda c: c.largest < row.bytes.stop
                )
                cases = [corner.case]
                if _shortfall(cost_of(corner.case), direction, limits):
                    cases.append(shapes.limit(call, row.symbols, dtype, fits).case)
                for case in cases:
                    yield from self.screened([Task(case, "limit", direction)], limits)

    def formed(self, tasks: Iterator[Task]) -> Iterator[Task]:
        """A sheet's sizes may come to no shape at all, as H-2 does where H is 1."""
        try:
            yield from tasks
        except CallError as error:
            if not self.row.skips_invalid:
                raise
            yield Task(
                _NO_CASE, "named", self.row.directions[0], verdict=NOT_RUN, detail=str(error)
            )

    def tasks(self) -> Iterator[Task]:
        row, limits = self.row, self.limits
        calls = [*((call, True) for call in row.calls), *((call, False) for call in row.checks)]
        calls = [(call, timed) for call, timed in calls if limits.has_device or not call.uses_host]
        for call, timed in calls:
            yield from self.formed(self.within_ranges(call, timed))
        for call, counts in row.counted:
            case = shapes.case_of(call, torch.float32, {})
            tasks = [Task(case, "typical", way, count=n) for way, n in counts.items()]
            yield from self.screened(tasks, dataclasses.replace(limits, full=limits.memory > 0))
        for call, timed in calls if limits.full else ():
            yield from self.formed(self.at_limits(call)) if timed and call.name in SPECS else ()
        for reason in row.lacking:
            yield self.refused(Task(_NO_CASE, "named", row.directions[0]), reason)


def check_count(rows: Sequence[Row]) -> None:
    """Calls, listed sizes and dtypes multiply, so a short file can ask for cases without end."""
    count = 0
    for row in rows:
        picks = sum(shapes.most_picks(call, row.symbols) for call in (*row.calls, *row.checks))
        if (count := count + picks * len(row.dtypes)) > _MOST_CASES:
            raise InputError(
                f"row {row.id}: expected at most {_MOST_CASES:,} cases in a run, got more; "
                "list fewer sizes, or choose rows with --rows"
            )


def plan(row: Row, limits: Limits) -> list[Task]:
    try:
        return list(_Planner(row, limits).tasks())
    except CallError as error:
        raise InputError(f"row {row.id}: {error}") from None
