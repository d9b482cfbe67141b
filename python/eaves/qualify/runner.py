"""Runs a workload's rows and gives each a verdict."""

from __future__ import annotations

import dataclasses
import difflib
import math
import zlib
from collections.abc import Iterator

import torch

from eaves._lists import gathered
from eaves._ops import FUNCTIONS
from eaves.qualify import shapes, timing
from eaves.qualify.costs import Cost, cost_of
from eaves.qualify.workload import Row, WorkloadError
from eaves.spec import SPECS
from eaves.spec.calls import Call, CallError, Case
from eaves.spec.check import as_in_a_model, check, pose
from eaves.spec.devices import HOST, Mover, wait_for
from eaves.spec.directions import Problem
from eaves.spec.samples import Sampler, on_host, shapes_of

PASS, WRONG, UNSUPPORTED, NOT_RUN = "pass", "wrong", "unsupported", "not run"

_LARGEST_TENSOR = 8 << 30  # Where a far corner does not fit, the search stops here.
_MOST_FLOPS = 2.2e12


@dataclasses.dataclass(frozen=True)
class Options:
    budget: int
    """The most bytes in one tensor."""

    dry_run: bool = False
    effort: float = 1
    """Multiplies the timing rounds; 0 times nothing."""
    memory: int = 0
    """For a full run, the memory that one case may take in all. It then replaces `budget` as the
    bound on cases that are listed, or at a row's limits."""
    device: torch.device = HOST
    compiles: bool = False
    """Whether torch.compile is timed too: forward, in each row's first dtype."""


@dataclasses.dataclass
class Result:
    """One case in one direction."""

    call: str
    kind: str
    direction: str
    verdict: str = NOT_RUN
    error: float | None = None
    """The worst element's, as a share of the tolerance."""

    detail: str = ""
    timing: timing.Timing | None = None


def verdict_of(results: list[Result]) -> str:
    """A row passes if something ran and nothing failed."""
    found = {result.verdict for result in results}
    return next((v for v in (WRONG, UNSUPPORTED, PASS) if v in found), NOT_RUN)


@dataclasses.dataclass(frozen=True)
class Task:
    """One case, to run in each of `directions`. With a `refusal` it is unsupported."""

    pick: shapes.Pick
    directions: list[str]
    refusal: str = ""
    compiles: bool = False


def _refusal(case: Case) -> str:
    """Why eaves does not take the case, found without data. Raises for a case that nobody takes."""
    if case.name not in SPECS:
        near = difflib.get_close_matches(case.name, SPECS, cutoff=0.75)
        return f"no operator {case.name}" + (f"; the nearest is {near[0]}" if near else "")

    try:
        arguments = shapes_of(case)
    except (TypeError, RuntimeError, IndexError) as error:
        raise CallError(f"{case}: {error}") from None
    try:
        FUNCTIONS[case.name](**gathered(arguments))
    except (NotImplementedError, TypeError, ValueError, IndexError) as error:
        spec = SPECS[case.name]
        try:
            Problem(case.name, "forward", arguments).call(spec.peer or spec.reference)
        except Exception:
            raise CallError(f"{case}: {error}") from None
        return str(error)
    return ""


def _tasks(row: Row, call: Call, timed: bool, options: Options) -> Iterator[Task]:
    for dtype in row.dtypes if call.has_dtype else row.dtypes[:1]:
        picks = shapes.pick(call, row.symbols, dtype, options.budget, timed)
        compiles = options.compiles and dtype == row.dtypes[0]
        for pick in picks if call.name in SPECS else picks[-1:]:
            yield Task(pick, row.directions, _refusal(pick.case), compiles)


def _shortfall(cost: Cost, direction: str, options: Options) -> str:
    """Why the case cannot run here, if it cannot."""
    if not options.memory:
        over = f"a tensor of {cost.largest:,} bytes is over the budget; raise --memory"
        return over if cost.largest > options.budget else ""
    if (needed := cost.footprint(direction)) > options.memory:
        free = options.memory / 2**30
        return f"needs about {needed / 2**30:,.1f} GiB of memory; {free:.1f} GiB is free"
    if (flops := cost.flops * (1 if direction == "forward" else 3)) > _MOST_FLOPS:
        return f"needs {flops:.1e} operations; a case may take {_MOST_FLOPS:.1e}"
    return ""


def _limit_tasks(row: Row, call: Call, options: Options) -> Iterator[Task]:
    """The far corner, even if it cannot run, and then the largest case that can. Derivatives take
    the same paths in every dtype, so they go this far only in the first."""
    for dtype in row.dtypes if call.has_dtype else row.dtypes[:1]:
        for direction in row.directions if dtype == row.dtypes[0] else row.directions[:1]:

            def fits(cost: Cost, direction: str = direction) -> bool:
                return cost.largest <= _LARGEST_TENSOR and not _shortfall(cost, direction, options)

            corner = shapes.limit(call, row.symbols, dtype, lambda _: True)
            if _shortfall(cost_of(corner.case), direction, options):
                yield Task(corner, [direction])
                corner = shapes.limit(call, row.symbols, dtype, fits)
            yield Task(corner, [direction], _refusal(corner.case))


def plan(row: Row, options: Options) -> list[Task]:
    calls = [*((call, True) for call in row.calls), *((call, False) for call in row.checks)]
    calls = [(call, timed) for call, timed in calls if options.device != HOST or not call.uses_host]
    try:
        tasks = [task for call, timed in calls for task in _tasks(row, call, timed, options)]
        for call, timed in calls if options.memory else ():
            tasks += _limit_tasks(row, call, options) if timed and call.name in SPECS else ()
    except CallError as error:
        raise WorkloadError(f"row {row.id}: {error}") from None
    return tasks


class Runner:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._timer = timing.Timer(options.effort, options.device)

    def run(self, task: Task) -> list[Result]:
        case = task.pick.case
        results = [Result(str(case), task.pick.kind, direction) for direction in task.directions]
        if task.refusal:
            return [
                dataclasses.replace(r, verdict=UNSUPPORTED, detail=task.refusal) for r in results
            ]
        cost = cost_of(case)
        for result in results:
            result.detail = _shortfall(cost, result.direction, self._options)
        ran = [result for result in results if result.detail]
        if self._options.dry_run or len(ran) == len(results):
            return results
        spec = SPECS[case.name]
        large = task.pick.kind in ("typical", "limit")
        period = cost.period if large else 0
        sampler = Sampler(zlib.crc32(str(case).encode()), period, cost.rows)
        arguments = sampler.arguments(spec, case)
        for result in [result for result in results if not result.detail]:
            varied = as_in_a_model(spec, arguments, result.direction) if large else None
            if problem := pose(spec, arguments, result.direction, sampler, varied):
                self._solve(task, problem, result, period)
                ran.append(result)
            del problem
        return ran

    def _solve(self, task: Task, problem: Problem, result: Result, period: int) -> None:
        spec, device = SPECS[problem.name], self._options.device
        try:
            placed = problem.to(device, on_host(task.pick.case))
            ours = placed.prepare(FUNCTIONS[spec.name])
            got = ours() if device == HOST else Mover(HOST)(ours())
            wait_for(device)
        except (MemoryError, torch.OutOfMemoryError) as error:
            result.detail = str(error)
            return
        except Exception as error:
            result.verdict = UNSUPPORTED if isinstance(error, NotImplementedError) else WRONG
            result.detail = f"{type(error).__name__}: {error}"
            return
        miss = check(spec, problem, got, period)
        result.verdict = PASS if miss.error <= 1 else WRONG
        result.error = miss.error if math.isfinite(miss.error) else None
        result.detail = miss.detail
        del got
        if result.kind == "typical" and result.verdict == PASS and self._options.effort > 0:
            result.timing = self._timer.measure(spec, placed, ours, task.compiles)
