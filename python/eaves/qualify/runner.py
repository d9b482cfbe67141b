"""Runs a workload's rows and gives each a verdict."""

from __future__ import annotations

import dataclasses
import difflib
import itertools
import math
import zlib
from collections.abc import Iterator
from typing import Any

import torch

from eaves._derivatives import bind
from eaves._ops import FUNCTIONS
from eaves.qualify import shapes, timing
from eaves.qualify.workload import Row, WorkloadError
from eaves.spec import SPECS
from eaves.spec.base import Spec
from eaves.spec.calls import Call, CallError, Case, TensorArgument
from eaves.spec.check import activations, check, pose
from eaves.spec.directions import Problem
from eaves.spec.samples import Sampler

PASS, WRONG, UNSUPPORTED, NOT_RUN = "pass", "wrong", "unsupported", "not run"


@dataclasses.dataclass(frozen=True)
class Options:
    budget: int
    """The most bytes in one tensor."""

    dry_run: bool = False
    effort: float = 1
    """Multiplies the timing rounds; 0 times nothing."""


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


def _refusal(case: Case) -> str:
    """Why eaves does not take the case, found without data. Raises for a case that nobody takes."""
    if case.name not in SPECS:
        near = difflib.get_close_matches(case.name, SPECS, cutoff=0.75)
        return f"no operator {case.name}" + (f"; the nearest is {near[0]}" if near else "")

    def described(x: Any) -> Any:
        if not isinstance(x, TensorArgument):
            return x
        return x.view(torch.empty(x.shape, dtype=x.dtype, device="meta"))

    try:
        arguments = {k: described(x) for k, x in bind(case.name, case.args, case.kwargs).items()}
    except (TypeError, RuntimeError, IndexError) as error:
        raise CallError(f"{case}: {error}") from None
    try:
        FUNCTIONS[case.name](**arguments)
    except (NotImplementedError, TypeError, ValueError, IndexError) as error:
        spec = SPECS[case.name]
        try:
            Problem(case.name, "forward", arguments).call(spec.peer or spec.reference)
        except Exception:
            raise CallError(f"{case}: {error}") from None
        return str(error)
    return ""


def _tasks(row: Row, call: Call, timed: bool, budget: int) -> Iterator[Task]:
    for dtype in row.dtypes if call.has_dtype else row.dtypes[:1]:
        picks = shapes.pick(call, row.symbols, dtype, budget, timed)
        for pick in picks if call.name in SPECS else picks[-1:]:
            yield Task(pick, row.directions, _refusal(pick.case))


def plan(row: Row, budget: int) -> list[Task]:
    calls = [*((call, True) for call in row.calls), *((call, False) for call in row.checks)]
    try:
        return list(itertools.chain(*(_tasks(row, call, timed, budget) for call, timed in calls)))
    except CallError as error:
        raise WorkloadError(f"row {row.id}: {error}") from None


class Runner:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._timer = timing.Timer(options.effort)

    def run(self, task: Task) -> list[Result]:
        case = task.pick.case
        results = [Result(str(case), task.pick.kind, direction) for direction in task.directions]
        if task.refusal:
            return [
                dataclasses.replace(r, verdict=UNSUPPORTED, detail=task.refusal) for r in results
            ]
        if (size := shapes.largest_bytes(case)) > self._options.budget:
            reason = f"a tensor of {size:,} bytes is over the budget; raise --memory"
            return [dataclasses.replace(result, detail=reason) for result in results]
        if self._options.dry_run:
            return results
        spec = SPECS[case.name]
        sampler = Sampler(zlib.crc32(str(case).encode()))
        arguments = sampler.arguments(spec, case)
        ran = []
        for result in results:
            # A model's JVP runs along its activations; small cases vary the weights as well.
            timed_jvp = (result.direction, result.kind) == ("jvp", "typical")
            varied = activations(spec, arguments) if timed_jvp else None
            if problem := pose(spec, arguments, result.direction, sampler, varied):
                self._solve(spec, problem, result)
                ran.append(result)
        return ran

    def _solve(self, spec: Spec, problem: Problem, result: Result) -> None:
        try:
            ours = problem.prepare(FUNCTIONS[spec.name])
            got = ours()
        except MemoryError as error:
            result.detail = str(error)
            return
        except Exception as error:
            result.verdict = UNSUPPORTED if isinstance(error, NotImplementedError) else WRONG
            result.detail = f"{type(error).__name__}: {error}"
            return
        miss = check(spec, problem, got)
        result.verdict = PASS if miss.error <= 1 else WRONG
        result.error = miss.error if math.isfinite(miss.error) else None
        result.detail = miss.detail
        del got
        if result.kind == "typical" and result.verdict == PASS and self._options.effort > 0:
            result.timing = self._timer.measure(spec, problem, ours)
