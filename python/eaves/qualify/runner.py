"""Runs one task on a device: checks it, and times it."""

import contextlib
import dataclasses
import importlib
import importlib.util
import math
import platform
import re
import runpy
import warnings
import zlib
from pathlib import Path
from typing import Any

import torch

import eaves
from eaves import _core
from eaves._ops import FUNCTIONS
from eaves.qualify import timing
from eaves.qualify.costs import available_memory, cost_of
from eaves.qualify.errors import InputError
from eaves.qualify.planning import Task
from eaves.qualify.verdicts import MEMORY, NOT_RUN, PASS, UNSUPPORTED, WRONG
from eaves.spec import SPECS
from eaves.spec.base import Arguments
from eaves.spec.check import as_in_a_model, check, pose
from eaves.spec.devices import HOST, wait_for
from eaves.spec.directions import Problem
from eaves.spec.samples import Sampler, on_host

# Stacks say these things in a plain RuntimeError or TypeError.
_NO_MEMORY = re.compile(r"out of memory|can't allocate memory|bad_alloc", re.IGNORECASE)
_NOT_THERE = re.compile(r"not (\w+ )?(implemented|support)|n't support|unsupported", re.IGNORECASE)
_FALLS_BACK = re.compile(r"fall(s|ing)? ?back.*\bCPU\b", re.IGNORECASE | re.DOTALL)


@dataclasses.dataclass(frozen=True)
class Options:
    device: str = "cpu"
    is_torch: bool = False
    """Whether PyTorch is what is qualified, rather than eaves."""
    loose: bool = False
    """Whether the tolerance is the one for stacks that round after every step."""
    plugins: tuple[str, ...] = ()
    effort: float = 1
    """Multiplies the timing rounds; 0 times nothing."""
    compiles: bool = False
    """Whether torch.compile is timed too: forward, in each row's first dtype."""


@dataclasses.dataclass(frozen=True)
class Result:
    verdict: str = NOT_RUN
    detail: str = ""
    cause: str = ""
    error: float | None = None
    """The worst element's, as a share of the tolerance."""
    timing: "timing.Timing | None" = None


def _first_line(error: object) -> str:
    return str(error).strip().partition("\n")[0][:500]


def _load(plugin: str) -> None:
    try:
        if plugin.endswith(".py"):
            _loaded.append(runpy.run_path(plugin))
        else:
            importlib.import_module(plugin)
    except Exception as error:
        raise InputError(f"--import {plugin}: {_first_line(error)}") from None


_loaded: list[object] = []  # A script's registrations end with its globals.


def _open(options: Options) -> torch.device:
    name, kind = options.device, options.device.partition(":")[0]
    for plugin in options.plugins:
        _load(plugin)
    if not options.is_torch and kind not in ("cpu", "cuda"):
        raise InputError(
            f"--device: expected cpu, cuda or cuda:N, got {name}; others need --impl torch"
        )
    if (
        kind.isidentifier()
        and not hasattr(torch, kind)
        and importlib.util.find_spec(f"torch_{kind}")
    ):
        _load(f"torch_{kind}")
    try:
        device = torch.device(name)
        _probe(device, options)
    except Exception as error:
        raise InputError(f"--device {name}: {_first_line(error)}") from None
    return device


def _probe(device: torch.device, options: Options) -> None:
    x = torch.ones(1).to(device)
    wait_for(device)
    if float((x if options.is_torch else FUNCTIONS["relu"](x)).cpu()) != 1:
        raise RuntimeError("a value does not come back as it was sent")


def _processor(device: torch.device) -> str:
    if device.type != "cpu":
        name_of = getattr(torch.get_device_module(device), "get_device_name", None)
        return str(name_of(device) if name_of else device)
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def _has_ties(a: Arguments) -> bool:
    lines = (
        a["x"].flatten() if a["dim"] is None or not a["x"].ndim else a["x"].movedim(a["dim"], -1)
    )
    return bool((lines.sort().values.diff() == 0).any())


class Runner:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._device = _open(options)
        self._timer = timing.Timer(options.effort, self._device)
        self._sampled: dict[
            tuple[str, int], Arguments
        ] = {}  # The latest, for its other directions.
        if options.effort:
            timing.keep_freed_memory()

    def machine(self) -> dict[str, Any]:
        is_eaves = not self._options.is_torch and self._device.type == "cpu"
        return {
            "platform": eaves.platform() if is_eaves else self._device.type,
            "processor": _processor(self._device),
            "threads": torch.get_num_threads(),
            "cache_bytes": _core.cache_bytes(),
            "eaves": eaves.__version__,
            "torch": str(torch.__version__),
            "torch_platform": torch.backends.cpu.get_cpu_capability(),
        }

    def free_memory(self) -> int:
        """The host holds a case too, to check it."""
        on_device = getattr(torch.get_device_module(self._device), "mem_get_info", None)
        return int(min(available_memory(), on_device(self._device)[0] if on_device else math.inf))

    def product_rate(self) -> float | None:
        with contextlib.suppress(RuntimeError):
            return self._timer.product_rate()
        return None

    def is_sound(self) -> bool:
        """After some errors a device fails every later call."""
        with contextlib.suppress(Exception):
            _probe(self._device, self._options)
            return True
        return False

    def run(self, task: Task) -> Result | None:
        """None if the case has nothing to differentiate."""
        try:
            with warnings.catch_warnings(record=True) as heard:
                warnings.simplefilter("always")
                result = self._run(task)
        except Exception as error:
            return self._failure(error)
        for warning in heard if self._options.is_torch else ():
            if _FALLS_BACK.search(str(warning.message)):
                return Result(UNSUPPORTED, _first_line(warning.message))
        return result

    def _failure(self, error: Exception) -> Result:
        detail = f"{type(error).__name__}: {_first_line(error)}"
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or _NO_MEMORY.search(detail):
            return Result(NOT_RUN, detail, MEMORY)
        is_absent = self._options.is_torch and _NOT_THERE.search(detail)
        return Result(
            UNSUPPORTED if is_absent or isinstance(error, NotImplementedError) else WRONG, detail
        )

    def _pose(self, task: Task) -> tuple[Problem | None, int]:
        """And the samples' period. The data depend on the task alone, for replays."""
        spec, cost, text = SPECS[task.case.name], cost_of(task.case), str(task.case)
        large = task.kind in ("typical", "limit")
        period = cost.period if large else 0

        def sampler(name: str) -> Sampler:
            return Sampler(zlib.crc32(name.encode()), period, cost.rows)

        if (text, period) not in self._sampled:
            self._sampled.clear()
            self._sampled[text, period] = sampler(text).arguments(spec, task.case)
        arguments = self._sampled[text, period]
        varied = as_in_a_model(spec, arguments, task.direction) if large else None
        return pose(spec, arguments, task.direction, sampler(text + task.direction), varied), period

    def _run(self, task: Task) -> Result | None:
        options, spec = self._options, SPECS[task.case.name]
        problem, period = self._pose(task)
        if problem is None:
            return None
        is_forward = task.direction == "forward"
        if options.is_torch and spec.open_ties and not is_forward and _has_ties(problem.arguments):
            return Result(NOT_RUN, "the samples have ties, whose derivatives PyTorch leaves open")
        placed = problem.to(self._device, on_host(task.case))
        ours = placed.prepare(
            spec.peer or spec.reference if options.is_torch else FUNCTIONS[spec.name]
        )
        got = ours()
        wait_for(self._device)
        got = got if self._device == HOST else [y.detach().cpu() for y in got]
        if options.is_torch and spec.judge and is_forward:
            miss = spec.judge(problem.arguments, got)
        else:
            miss = check(spec, problem, got, period, options.loose)
        del got
        error = miss.error if math.isfinite(miss.error) else None
        result = Result(PASS if miss.error <= 1 else WRONG, miss.detail, error=error)
        if task.kind != "typical" or result.verdict != PASS or not options.effort:
            return result
        compiles = options.compiles and task.is_first_dtype
        timed = self._timer.measure(spec, placed, ours, compiles, options.is_torch)
        return dataclasses.replace(result, timing=timed)
