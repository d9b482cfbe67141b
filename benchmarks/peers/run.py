"""Times the workload's rows beside every peer, and writes a line of JSON for each case.

    python benchmarks/peers/run.py results.jsonl [--rows O13,O18] [--sizes large]
    python benchmarks/peers/report.py results.jsonl

oneDNN takes part if version 3.9 or later is on the library path.
"""

import argparse
import dataclasses
import itertools
import json
import random
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import compiled
import eaves
import onednn
import torch
from eaves import _core
from eaves._ops import FUNCTIONS
from eaves.qualify import shapes, timing, workload
from eaves.qualify.costs import cost_of
from eaves.spec import SPECS
from eaves.spec.calls import Case, dtype_name
from eaves.spec.check import as_in_a_model, pose
from eaves.spec.chunks import flops_of
from eaves.spec.directions import DIRECTIONS, Problem, Run
from eaves.spec.samples import Sampler
from eaves.spec.sizing import results_of
from torch import Tensor

#: The bytes of a case's largest tensor.
SIZES = {"tiny": 4 << 10, "cache": 1 << 20, "large": 4 * _core.cache_bytes()}
#: Tiny calls take turns on this many sets of data, so that no branch predictor learns one.
_TINY_SETS = 16


@dataclasses.dataclass(frozen=True)
class Task:
    row: str
    size: str
    dtype: str
    case: Case
    directions: Sequence[str]


def tasks(options: argparse.Namespace) -> Iterator[Task]:
    """A size that a row's ranges do not come near is left out."""
    rows = workload.load(workload.BUILT_IN)
    for row in (rows.only(options.rows) if options.rows else rows).rows:
        directions = [d for d in row.directions if d in options.directions]
        for call, size in itertools.product(row.calls, options.sizes):
            for dtype in row.dtypes if call.has_dtype else row.dtypes[:1]:
                if call.uses_host or dtype_name(dtype) not in options.dtypes:
                    continue
                rng = random.Random(f"{options.seed} {call.text} {size}")
                case = shapes.anywhere(call, row.symbols, dtype, SIZES[size], rng)
                if 1 / 3 < cost_of(case).size / SIZES[size] < (16 if size == "tiny" else 3):
                    yield Task(row.id, size, dtype_name(dtype), case, directions)


def limits() -> dict[str, float]:
    """Per second. The FMA rate is that of the fastest float32 product."""
    x = torch.ones(SIZES["large"] // 4)
    y, a = torch.empty_like(x), torch.ones(2048, 2048)
    copy, *rest = timing.interleave(
        [lambda: y.copy_(x), x.sum, lambda: eaves.sum(x), lambda: a @ a, lambda: eaves.matmul(a, a)]
    )
    return {
        "copy_bytes": 2 * x.nbytes / copy,
        "read_bytes": x.nbytes / min(rest[:2]),
        "flops": 2 * len(a) ** 3 / min(rest[2:]),
    }


def _in_turn(runs: Sequence[Run]) -> Run:
    turns = itertools.cycle(runs)
    return lambda: next(turns)()


def _agrees(peer: Run, ours: Tensor) -> bool:
    """Loosely: this only finds a peer that was set up to compute something else."""
    a, b = (x.flatten()[: 1 << 16].float().nan_to_num() for x in (peer()[0], ours))
    return bool((a - b).norm() <= 0.05 * b.norm())


def measure(
    problems: Sequence[Problem], size: str, timer: timing.Timer, options: argparse.Namespace
) -> dict[str, Any] | None:
    """None if there is no pass over the data to time."""
    problem = problems[0]
    spec, function = SPECS[problem.name], FUNCTIONS[problem.name]
    results = problem.prepare(function)()
    if timing.are_views(problem, results):
        return None
    moved = timing.traffic(spec, problem, results)
    runs = {
        "eaves": _in_turn([p.prepare(function) for p in problems]),
        "eager": _in_turn([p.prepare(spec.peer or spec.reference) for p in problems]),
        "copy": timer.copy(moved, results[0].dtype, problem),
    }
    record: dict[str, Any] = {"bytes": moved, "flops": flops_of(spec, problem.arguments)}
    if size in options.compile and (made := compiled.prepare(spec, problem)):
        runs["compile"], record["vectorised"] = made.run, made.vectorised
    # A tiny call's time is that of the way in from Python, which oneDNN does not have.
    if size != "tiny":
        form = results_of(spec, problem.arguments)[0]
        like = torch.empty_strided(form.shape, form.stride(), dtype=form.dtype)
        if primitive := onednn.prepare(problem, like):
            if _agrees(primitive, results[0]):
                runs["onednn"] = primitive
            else:
                warnings.warn(
                    f"oneDNN is left out: {spec.name} {problem.direction} differs", stacklevel=1
                )
        del like
    del results
    seconds = timing.interleave(list(runs.values()), options.effort)
    return record | {"seconds": dict(zip(runs, seconds, strict=True))}


def records(options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    yield {
        "platform": eaves.platform(),
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
        "onednn": onednn.version(),
        "compile": compiled.instruction_set() if options.compile else None,
        "seed": options.seed,
        "limits": limits(),
    }
    timer, sampler = timing.Timer(), Sampler(options.seed)
    for task in tasks(options):
        spec = SPECS[task.case.name]
        sets = _TINY_SETS if task.size == "tiny" else 1
        data = [sampler.arguments(spec, task.case) for _ in range(sets)]
        for direction in task.directions:
            varied = as_in_a_model(spec, data[0], direction)
            posed = [pose(spec, arguments, direction, sampler, varied) for arguments in data]
            problems = [p for p in posed if p]
            if problems and (record := measure(problems, task.size, timer, options)):
                where = {"row": task.row, "size": task.size, "dtype": task.dtype}
                yield where | {"call": str(task.case), "direction": direction} | record


def main() -> None:
    def words(text: str) -> list[str]:
        return text.split(",") if text else []

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--rows", type=words)
    parser.add_argument("--sizes", type=words, default=list(SIZES))
    parser.add_argument("--compile", type=words, default=["large"], help="sizes, or '' for none")
    parser.add_argument("--dtypes", type=words, default=["bfloat16", "float32"])
    parser.add_argument("--directions", type=words, default=DIRECTIONS)
    parser.add_argument("--seed", type=int, default=0, help="for shapes and data")
    parser.add_argument("--effort", type=float, default=1, help="multiplies the rounds")
    options = parser.parse_args()
    if options.compile and not compiled.instruction_set():
        parser.error("torch.compile would not vectorise here")
    warnings.filterwarnings("ignore", "`torch.jit.script")
    timing.keep_freed_memory()
    with options.results.open("w") as file:
        for record in records(options):
            print(json.dumps(record), file=file, flush=True)


if __name__ == "__main__":
    main()
