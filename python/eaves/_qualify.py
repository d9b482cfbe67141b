"""The `eaves qualify` command."""

import argparse
import contextlib
import dataclasses
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from eaves import _core
from eaves.qualify import files, page, report, terminal, verdicts, workload
from eaves.qualify.errors import InputError
from eaves.qualify.journal import Journal
from eaves.qualify.planning import Limits, Task, check_count, plan
from eaves.qualify.runner import Options, Result, Runner
from eaves.qualify.worker import Worker
from eaves.qualify.workload import Row, Workload
from eaves.sheets.sheet import Sheet

_MIB = 1 << 20
_CASE_SECONDS = 120
_FULL_CASE_SECONDS = 1200


def _options(arguments: argparse.Namespace) -> Options:
    is_torch = arguments.impl == "torch"
    return Options(
        arguments.device,
        is_torch,
        arguments.tolerance == "loose" if arguments.tolerance else is_torch,
        tuple(arguments.plugins),
        # A full run only checks: timing keeps freed memory, which its large cases need back.
        0 if arguments.full or arguments.dry_run else arguments.effort,
        arguments.compile,
    )


def _budget(arguments: argparse.Namespace) -> int:
    """By default at least twice the last-level cache, so that timed cases stream from memory."""
    if arguments.memory:
        return int(arguments.memory) * _MIB
    if not arguments.device.startswith("cpu"):
        return 256 * _MIB
    return min(max(2 * _core.cache_bytes(), 64 * _MIB), 512 * _MIB)


def _read(arguments: argparse.Namespace) -> tuple[Workload, Sheet | None]:
    source: Path = arguments.workload or workload.BUILT_IN
    data = files.read(source, workload.LARGEST_MIB)
    sheet = None if workload.is_workload(source, data) else Sheet(source, data)
    if arguments.case is None:
        chosen = workload.from_document(sheet.document) if sheet else workload.load(source, data)
    elif arguments.workload:
        raise InputError("--case: it runs alone, without a workload")
    else:
        row = {"id": "case", "counted": {arguments.case: {arguments.direction: 1}}}
        chosen = workload.from_document({"format": workload.FORMAT, "row": [row]})
    if arguments.rows is not None:
        chosen = chosen.only([name.strip() for name in arguments.rows.split(",")])
    flags = ("json", "html", "sheet", "save")
    files.check_targets(
        {f"--{flag}": getattr(arguments, flag) for flag in flags}, source, "workload"
    )
    if arguments.sheet:
        if sheet is None:
            raise InputError(f"--sheet: it writes a copy of a sheet, and {source} is not one")
        sheet.check_copy(arguments.sheet)
    return chosen, sheet


@contextlib.contextmanager
def _engine(arguments: argparse.Namespace, options: Options) -> Iterator[Runner | Worker]:
    if not (options.is_torch or arguments.timeout):
        yield Runner(options)
        return
    seconds = arguments.timeout or (_FULL_CASE_SECONDS if arguments.full else _CASE_SECONDS)
    with contextlib.closing(Worker(options, seconds)) as worker:
        yield worker


def _plans(chosen: Workload, arguments: argparse.Namespace, free: int) -> list[list[Task]]:
    memory = int(0.9 * free) if arguments.full or not arguments.memory else 0
    on_torch = arguments.impl == "torch"
    limits = Limits(_budget(arguments), memory, arguments.full, arguments.device != "cpu", on_torch)
    check_count(chosen.rows)
    plans = [plan(row, limits) for row in chosen.rows]
    if arguments.case is not None:
        return [[dataclasses.replace(plans[0][0], kind=arguments.kind, count=None)]]
    return plans


def _planned(task: Task) -> Result:
    return Result(task.verdict or verdicts.NOT_RUN, task.detail, task.cause)


def _run(
    rows: Sequence[Row], plans: Sequence[list[Task]], engine: Runner | Worker, journal: Journal
) -> Iterator[report.Outcomes]:
    status = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    # No refresh thread: it would take a core from what is being timed.
    with Progress(
        *columns, console=status, transient=True, auto_refresh=False, disable=not status.is_terminal
    ) as progress:
        bar = progress.add_task("", total=sum(map(len, plans)))
        for number, (row, tasks) in enumerate(zip(rows, plans, strict=True), 1):
            label = terminal.plain(f"{row.id} {row.title}".strip()).plain
            outcomes = []
            for task in tasks:
                progress.update(bar, description=label, advance=1, refresh=True)
                key = f"{row.id} {task.kind} {task.case} {task.direction}"
                if task.verdict:
                    result: Result | None = _planned(task)
                elif key in journal.earlier:
                    result = journal.earlier[key]
                else:
                    journal.add(key, result := engine.run(task))
                outcomes += [(task, result)] if result else []
            if not status.is_terminal:
                verdict = verdicts.of_row((r.verdict, r.cause) for _, r in outcomes)
                terminal.say(status, f"[{number}/{len(plans)}] {label}: {verdict}")
            yield outcomes


def _list_cases(rows: Sequence[Row], plans: Sequence[list[Task]], console: Console) -> None:
    for row, tasks in zip(rows, plans, strict=True):
        lines = (f"{row.id} {task.kind:8}{task.case}" for task in tasks if task.case.name)
        for line in dict.fromkeys(lines):
            terminal.say(console, line)


def main(arguments: argparse.Namespace) -> int:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 100
    chosen, sheet = _read(arguments)
    if arguments.save:
        files.write(arguments.save, chosen.as_file())
    if arguments.dry_run and sheet:
        terminal.show_reading(chosen.document, console)
        if not (arguments.json or arguments.html or arguments.sheet):
            return 0
    options, budget = _options(arguments), _budget(arguments)
    with _engine(arguments, options) as engine:
        machine = engine.machine()
        plans = _plans(chosen, arguments, engine.free_memory())
        journal = None
        if arguments.dry_run:
            outcomes: list[report.Outcomes] = [[(t, _planned(t)) for t in ts] for ts in plans]
        else:
            run = chosen.document, options, budget, machine, Path.cwd()
            journal = Journal(run, arguments.resume)
            if arguments.resume:
                print(f"Resuming after {len(journal.earlier)} cases.", file=sys.stderr)
            try:
                outcomes = list(_run(chosen.rows, plans, engine, journal))
            except (KeyboardInterrupt, InputError):
                print("Stopped. The same command with --resume goes on.", file=sys.stderr)
                raise
        machine["product_flops"] = engine.product_rate() if options.effort else None

    made = report.build(chosen, outcomes, machine, budget, options)
    if arguments.json:
        files.write(arguments.json, report.as_file(made))
    if arguments.html:
        files.write(arguments.html, page.as_file(made))
    if arguments.sheet and sheet:
        files.write(arguments.sheet, sheet.with_verdicts(made))
    if journal:
        journal.discard()
    if arguments.dry_run and sheet:
        return 0
    if arguments.dry_run:
        _list_cases(chosen.rows, plans, console)
    terminal.show(made, console)
    return 0 if arguments.dry_run or all(r["verdict"] == verdicts.PASS for r in made["rows"]) else 1
