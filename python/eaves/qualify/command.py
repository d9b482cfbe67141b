"""The `eaves qualify` command."""

import argparse
import os
import warnings
from pathlib import Path

import torch
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from eaves import _core
from eaves._ops import FUNCTIONS
from eaves.qualify import costs, report, runner, timing, workload
from eaves.qualify.workload import WorkloadError

_MIB = 1 << 20


def _device(name: str) -> torch.device:
    """Finds out before the run whether eaves and PyTorch can use it."""
    if name.partition(":")[0] not in ("cpu", "cuda"):
        raise WorkloadError(f"--device: expected cpu, cuda or cuda:N, got {name}")
    try:
        device = torch.device(name)
        FUNCTIONS["relu"](torch.ones(1, device=device))
    except (RuntimeError, AssertionError) as error:
        raise WorkloadError(f"--device {name}: {str(error).splitlines()[0]}") from None
    return device


def _default_budget(device: torch.device) -> int:
    """At least twice the last-level cache, so that the timed cases stream from memory."""
    if device.type == "cuda":
        return 256 * _MIB
    return min(max(2 * _core.cache_bytes(), 64 * _MIB), 512 * _MIB)


def _effort(arguments: argparse.Namespace) -> int:
    """A full run only checks: timing keeps freed memory, which its large cases need back."""
    return 0 if arguments.full else int(arguments.effort)


def _check_target(path: Path, source: Path) -> None:
    """Finds out before the run, rather than after it, whether the report can be written."""
    if path.exists() and path.samefile(source):
        raise WorkloadError(f"--json {path}: that is the workload itself")
    writable = os.access(path if path.exists() else path.parent, os.W_OK)
    if path.is_dir() or not path.parent.is_dir() or not writable:
        raise WorkloadError(f"--json {path}: cannot write a file there")


def _qualify(arguments: argparse.Namespace, console: Console) -> int:
    source = arguments.workload or workload.BUILT_IN
    chosen = workload.load(source)
    if arguments.rows is not None:
        chosen = chosen.only([name.strip() for name in arguments.rows.split(",")])
    if arguments.json:
        _check_target(arguments.json, source)
    device = _device(arguments.device)
    budget = arguments.memory * _MIB if arguments.memory else _default_budget(device)
    memory = int(0.9 * costs.available_memory()) if arguments.full else 0
    if device.type == "cuda":
        memory = min(memory, int(0.9 * torch.cuda.mem_get_info(device)[0]))
    options = runner.Options(
        budget, arguments.dry_run, _effort(arguments), memory, device, arguments.compile
    )
    plans = [(row, runner.plan(row, options)) for row in chosen.rows]
    run = runner.Runner(options).run
    status = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    finished = []
    # No refresh thread: it would take a core from what is being timed.
    with Progress(
        *columns, console=status, transient=True, auto_refresh=False, disable=not status.is_terminal
    ) as progress:
        bar = progress.add_task("", total=sum(len(tasks) for _, tasks in plans))
        for number, (row, tasks) in enumerate(plans, 1):
            label = report.plain(f"{row.id} {row.title}").plain
            results = []
            for task in tasks:
                progress.update(bar, description=label, advance=1, refresh=True)
                if arguments.dry_run:
                    console.print(
                        report.plain(f"{row.id} {task.pick.kind:8}{task.pick.case}"), soft_wrap=True
                    )
                results += run(task)
            finished.append((row, results))
            if not status.is_terminal and not arguments.dry_run:
                line = f"[{number}/{len(plans)}] {label}: {runner.verdict_of(results)}"
                status.print(report.plain(line), soft_wrap=True)

    made = report.build(chosen.name, budget, finished, device)
    report.show(made, console)
    if arguments.json:
        report.write(made, arguments.json)
    return 0 if arguments.dry_run or all(r["verdict"] == runner.PASS for r in made["rows"]) else 1


def main(arguments: argparse.Namespace) -> int:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 100
    if _effort(arguments) and not arguments.dry_run:
        timing.keep_freed_memory()
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "`torch.jit.script` is deprecated")
            return _qualify(arguments, console)
    except (WorkloadError, OSError) as error:
        Console(stderr=True).print(report.plain(f"eaves qualify: {error}"), soft_wrap=True)
        return 2
