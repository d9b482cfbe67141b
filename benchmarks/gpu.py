"""Times the workload or the catalogue on a GPU, beside PyTorch and a copy, without checking them.

    python benchmarks/gpu.py [ROW, FAMILY or CALL ...] [--compile] [--json FILE]

Samples are made on the GPU, to save time. A case has two times: that of calls one after another,
interleaved with its peers, and that of its kernels alone. The status is 1 if a case did not run.
"""

import argparse
import collections
import dataclasses
import json
import multiprocessing
import re
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from catalogue import large_case, tensors_named
from eaves import catalogue
from eaves._ops import FUNCTIONS
from eaves.qualify import planning, timing, workload
from eaves.spec import SPECS
from eaves.spec.calls import DTYPES, Call
from eaves.spec.check import as_in_a_model, pose
from eaves.spec.devices import HOST, Mover
from eaves.spec.directions import DIRECTIONS, Problem, Run
from eaves.spec.samples import Sampler, on_host

PROFILED_CALLS = 3
LONGEST_PROFILED = 0.01  # A peer that loops in Python has more kernels than are worth reading.


@dataclasses.dataclass(frozen=True)
class Item:
    group: str
    call: str
    dtype: str
    direction: str
    varied: Sequence[str] = ()
    """If empty, what a model would differentiate."""


def items_of(names: Sequence[str], dtypes: Sequence[str], budget: int) -> Iterator[Item]:
    """By default the whole workload. In a call, N is the number of elements that fill `budget`."""
    for row in workload.load(workload.BUILT_IN).rows:
        if row.id in names or not names:
            for task in planning.plan(row, planning.Limits(budget, has_device=True)):
                dtype = str(row.dtypes[0 if task.is_first_dtype else -1]).removeprefix("torch.")
                if task.kind == "typical" and (task.is_first_dtype or len(dtypes) > 1):
                    yield Item(row.id, str(task.case), dtype, task.direction)
    for dtype in dtypes:
        for variant in catalogue.variants():
            if {variant.family, "catalogue"} & set(names):
                case = str(large_case(variant, DTYPES[dtype], budget))
                direction = "backward" if variant.backward else "forward"
                yield Item(variant.family, case, dtype, direction, tuple(variant.backward))
        for text in (name for name in names if "(" in name):
            case = str(Call(text).case(DTYPES[dtype], {"N": budget // DTYPES[dtype].itemsize}))
            yield from (Item("calls", case, dtype, direction) for direction in DIRECTIONS)


def problem_of(item: Item, device: torch.device) -> Problem | None:
    case = Call(item.call).case(torch.float32, {})
    spec, sampler = SPECS[case.name], Sampler(device=device)
    if spec.shaped or spec.sized_by or spec.consistent is not type(spec).consistent:
        move = Mover(device)  # Those rules are written for the host.
        arguments = {k: move(x) for k, x in Sampler().arguments(spec, case).items()}
    else:
        arguments = sampler.arguments(spec, case)
    keep = Mover(HOST, pinned=device.type == "cuda")
    arguments |= {k: keep(arguments[k]) for k in on_host(case)}
    varied = tensors_named(arguments, item.varied) or as_in_a_model(spec, arguments, item.direction)
    return pose(spec, arguments, item.direction, sampler, varied)


def kernels_of(runs: Sequence[Run]) -> list[dict[str, float]]:
    """The seconds of each kernel in one call, for each of `runs`."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for run in runs:
            torch.cuda._sleep(1)  # Marks where the next one begins.
            for _ in range(PROFILED_CALLS):
                run()
        torch.cuda.synchronize()
    found: list[dict[str, float]] = []
    events = (e for e in profile.events() if e.device_type == torch.autograd.DeviceType.CUDA)
    for event in sorted(events, key=lambda e: e.time_range.start):
        if "spin_kernel" in event.name:
            found.append(collections.defaultdict(float))
        elif found:
            name = re.sub(r"void |\w+::|\(anonymous namespace\)::", "", event.name)
            found[-1][name.split("(")[0][:100]] += (
                event.time_range.elapsed_us() / PROFILED_CALLS / 1e6
            )
    return found


def measure(item: Item, device: torch.device, effort: float, compiles: bool) -> dict[str, Any]:
    problem = problem_of(item, device)
    if problem is None:
        return {}
    spec = SPECS[problem.name]
    ours = problem.prepare(FUNCTIONS[spec.name])
    results = ours()
    moved = timing.traffic(spec, problem, results)
    if timing.are_views(problem, results):
        return {}
    copy = timing.Timer(effort, device).copy(moved, torch.uint8, problem)
    runs = {"eaves": ours, "eager": problem.prepare(spec.peer or spec.reference), "copy": copy}
    for run in timing.compiled(spec, problem) if compiles else ():
        runs["compile"] = run
    calls = dict(zip(runs, timing.interleave(list(runs.values()), effort, device), strict=True))
    runs = {k: run for k, run in runs.items() if k == "eaves" or calls[k] < LONGEST_PROFILED}
    kernels = kernels_of(list(runs.values())) if device.type == "cuda" else []
    found = {"bytes": moved, "calls": calls, "kernels": dict(zip(runs, kernels, strict=False))}
    return dataclasses.asdict(item) | found


def is_compiled(item: Item, first_dtype: str) -> bool:
    return item.direction == "forward" and item.dtype == first_dtype


def fill_compile_cache(item: Item, device: torch.device) -> None:
    if problem := problem_of(item, device):
        timing.compiled(SPECS[problem.name], problem)


def line_of(result: dict[str, Any]) -> str:
    calls, line = result["calls"], f"{result['group']:11.11}{result['call']:62.62}"
    line += f" {result['direction'][0]}{calls['eaves'] * 1e6:8.0f}"
    for times in calls, {k: sum(each.values()) for k, each in result["kernels"].items()}:
        line += " |"
        for peer in ("copy", "eager", "compile"):
            known = times.get(peer) and times.get("eaves")
            line += f"{times[peer] / times['eaves']:6.2f}" if known else " " * 6
    return line


def summary(results: Sequence[dict[str, Any]]) -> Iterator[str]:
    groups = collections.defaultdict(list)
    for result in results:
        group = "workload" if re.fullmatch(r"O\d+", result["group"]) else result["group"]
        groups[group, result["dtype"], result["direction"]].append(result["calls"])
    for key, times in sorted(groups.items()):
        line = "{:11}{:9}{:9}".format(*key) + f"{len(times):4} cases"
        line += f", median {statistics.median(t['copy'] / t['eaves'] for t in times):.0%} of a copy"
        for peer in ("eager", "compile"):
            if ratios := [t[peer] / t["eaves"] for t in times if peer in t]:
                line += f", {statistics.geometric_mean(ratios):.2f}x {peer}"
        yield line


def run(items: Sequence[Item], options: argparse.Namespace) -> bool:
    """Whether there were cases, and all of them ran."""
    device, deadline = torch.device(options.device), time.monotonic() + options.seconds
    compiled = [x for x in items if options.compile and is_compiled(x, items[0].dtype)]
    if compiled:
        with multiprocessing.get_context("spawn").Pool(min(len(compiled), 12)) as pool:
            pool.starmap(fill_compile_cache, [(item, device) for item in compiled], chunksize=1)
    print("Microseconds; then speed over a copy, eager and compile: for calls | for kernels alone.")
    results, is_complete = [], bool(items)
    for item in items:
        try:
            if time.monotonic() > deadline:
                raise TimeoutError("out of time")
            if result := measure(item, device, options.effort, item in compiled):
                results.append(result)
                print(line_of(result), flush=True)
        except Exception as error:  # PyTorch lacks some peers on a GPU.
            is_complete = False
            print(f"{item.group:11}{item.call:62.62} not run: {error!r:.200}", flush=True)
    print(*summary(results), sep="\n")
    if options.json:
        options.json.write_text(json.dumps(results))
    return is_complete


def parser() -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=__doc__)
    made.add_argument("only", nargs="*", help="also `catalogue`, for every family")
    made.add_argument("--mib", type=int, default=512)
    made.add_argument("--dtypes", default="bfloat16,float32")
    made.add_argument("--device", default="cuda")
    made.add_argument("--effort", type=float, default=0.4)
    made.add_argument("--compile", action="store_true", help="forward, in the first dtype")
    made.add_argument("--seconds", type=float, default=550, help="later cases are not run")
    made.add_argument("--json", type=Path)
    return made


if __name__ == "__main__":
    given = parser().parse_args()
    chosen = items_of(given.only, given.dtypes.split(","), given.mib << 20)
    sys.exit(not run(list(dict.fromkeys(chosen)), given))
