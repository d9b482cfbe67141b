"""Times an operator beside PyTorch's and beside a copy of as many bytes, interleaved."""

import ctypes
import dataclasses
import functools
import math
import resource
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from eaves.spec.base import Spec
from eaves.spec.chunks import flops_of
from eaves.spec.devices import HOST, wait_for
from eaves.spec.directions import Problem, Run

_FEWEST_ROUNDS = 3
_MOST_ROUNDS = 15
_SECONDS = 0.12
_SHORTEST_SAMPLE = 0.001
_SHORTEST_ON_DEVICE = 0.005  # So that starting and waiting are a small part of it.
_LONG_PRODUCT = 0.005
_MOST_TRIES = 5
_MANY_FAULTS = 256
_SLOW_ROUND = 1.0  # Long enough to even out noise by itself.


@dataclasses.dataclass(frozen=True)
class Timing:
    """Median seconds for one call."""

    bytes: int
    flops: float
    seconds: float
    torch_seconds: float
    copy_seconds: float
    compiled_seconds: float | None = None


def keep_freed_memory() -> None:
    """Stops glibc from giving memory back, so that nobody's time includes page faults."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt is not None:
        trim_threshold, mmap_max = -1, -4
        mallopt(mmap_max, 0)
        mallopt(trim_threshold, -1)


def _bytes(x: Tensor) -> int:
    sizes = (size for size, stride in zip(x.shape, x.stride(), strict=True) if stride != 0)
    return math.prod(sizes) * x.element_size()


def _memory(x: Tensor) -> int:
    return int(x.untyped_storage()._cdata)  # A plug-in's tensors may have no address.


def traffic(spec: Spec, problem: Problem, results: Iterable[Tensor]) -> int:
    """Inputs read once and results written once. A view of a seed costs nothing."""
    seeds = {_memory(x) for x in problem.seeds}
    written = sum(_bytes(y) for y in results if _memory(y) not in seeds)
    given = {(_memory(x), x.storage_offset()): x for x in problem.inputs(spec)}.values()
    values = sum(_bytes(x) for x in given if x.is_floating_point())
    if spec.reads is not None and problem.direction != "backward":
        values = min(values, spec.reads * written)
    return written + values + sum(_bytes(x) for x in given if not x.is_floating_point())


def are_views(problem: Problem, results: Iterable[Tensor]) -> bool:
    """Whether no pass over the data made them, as in the backward of a sum."""
    seed = _memory(problem.seeds[0]) if problem.seeds else None
    return all(_memory(y) == seed or _bytes(y) < y.nbytes for y in results)


def _page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def _seconds(run: Callable[[], Any], repeats: int, device: torch.device) -> float:
    """A sample is taken again if the heap grew in it, as it does for a while even with freed memory
    kept. New pages can cost far more than a kernel, and it is chance who gets them."""
    for _ in range(_MOST_TRIES):
        before, start = _page_faults(), time.perf_counter()
        for _ in range(repeats):
            run()
        wait_for(device)
        seconds = time.perf_counter() - start
        if _page_faults() - before < _MANY_FAULTS:
            break
    return seconds / repeats


def interleave(
    runs: Sequence[Callable[[], Any]], effort: float = 1, device: torch.device = HOST
) -> list[float]:
    """The median time of each, taking turns so that all see the same noise."""
    shortest = _SHORTEST_SAMPLE if device == HOST else _SHORTEST_ON_DEVICE
    for run in runs if device != HOST else ():  # A first call loads kernels and grows pools.
        _seconds(run, 1, device)
    warm_up = [_seconds(run, 1, device) for run in runs]
    repeats = [max(1, int(shortest / seconds)) for seconds in warm_up]
    round_seconds = sum(max(seconds, shortest) for seconds in warm_up)
    fewest = _FEWEST_ROUNDS if round_seconds < _SLOW_ROUND else 1
    rounds = min(max(_SECONDS / round_seconds, fewest), _MOST_ROUNDS) * effort
    samples = [
        [_seconds(run, count, device) for run, count in zip(runs, repeats, strict=True)]
        for _ in range(math.ceil(rounds))
    ]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def compiled(spec: Spec, problem: Problem) -> list[Run]:
    """Nothing if torch.compile cannot do the case."""
    peer = spec.peer or spec.reference
    torch.compiler.reset()
    run = problem.prepare(torch.compile(lambda *a, **k: peer(*a, **k), dynamic=False))
    try:
        run()
    except torch._dynamo.exc.TorchDynamoException:
        return []
    return [run]


class Timer:
    def __init__(self, effort: float = 1, device: torch.device = HOST) -> None:
        self._effort, self._device = effort, device
        self._buffer = torch.empty(0)  # For the copies; all cases share it.

    def copy(self, total_bytes: int, dtype: torch.dtype, problem: Problem) -> Callable[[], Any]:
        """Between the host and the device, if the problem has a tensor on the host."""
        half = (total_bytes // 2 + 63) // 64 * 64
        if self._buffer.numel() < 2 * half:
            self._buffer = torch.empty(0)
            self._buffer = torch.ones(2 * half, dtype=torch.uint8, device=self._device)
        source, target = (self._buffer[i * half : (i + 1) * half].view(dtype) for i in (0, 1))
        for name, x in problem.arguments.items():
            if isinstance(x, Tensor) and x.is_cpu and not source.is_cpu:
                pinned = source.cpu().pin_memory() if source.is_cuda else source.cpu()
                source, target = (source, pinned) if name in problem.targets() else (pinned, target)
        return lambda: target.copy_(source)

    def measure(
        self, spec: Spec, problem: Problem, ours: Run, compiles: bool, is_torch: bool
    ) -> Timing | None:
        """None if there is no pass over the data to time. `is_torch` says what `ours` is."""
        results = ours()
        moved = traffic(spec, problem, results)
        if are_views(problem, results):
            return None
        copy = self.copy(moved, results[0].dtype, problem)
        del results
        runs = [ours, *([] if is_torch else [problem.prepare(spec.peer or spec.reference)]), copy]
        runs += compiled(spec, problem) if compiles and problem.direction == "forward" else []
        times = interleave(runs, self._effort, self._device)
        return Timing(moved, flops_of(spec, problem.arguments), *times[:is_torch], *times)

    def product_rate(self) -> float:
        """The operations a second of PyTorch's square matrix product: the roofline's flat part."""
        on_cpu = self._device.type == "cpu"
        dtypes = (torch.float32, torch.bfloat16) if on_cpu else (torch.float16,)
        return max(map(self._product_rate, dtypes))

    def _product_rate(self, dtype: torch.dtype) -> float:
        for side in (256, 512, 1024, 2048, 4096):
            x = torch.full((side, side), 1 / side, dtype=dtype, device=self._device)
            (seconds,) = interleave([functools.partial(torch.mm, x, x)], self._effort, self._device)
            if seconds > _LONG_PRODUCT:
                break
        return 2 * side**3 / seconds
