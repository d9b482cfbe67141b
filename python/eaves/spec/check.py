"""Compares every element of an implementation's results with the float64 reference."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from eaves._ops import FUNCTIONS, OPERATORS
from eaves.spec.accuracy import Miss, compare
from eaves.spec.base import Arguments, Spec
from eaves.spec.directions import Problem
from eaves.spec.samples import Sampler

# Elements that the reference takes at once, so that its float64 temporaries stay in the cache.
_CHUNK = 1 << 18


def differentiable(arguments: Arguments) -> list[str]:
    return [k for k, x in arguments.items() if isinstance(x, Tensor) and x.is_floating_point()]


def activations(spec: Spec, arguments: Arguments) -> list[str]:
    return [k for k in differentiable(arguments) if k not in spec.shared]


def pose(
    spec: Spec,
    arguments: Arguments,
    direction: str,
    sampler: Sampler,
    varied: Sequence[str] | None = None,
) -> Problem | None:
    """The problem, with random seeds; None if there is nothing to differentiate."""
    problem = Problem(spec.name, direction, arguments)
    if direction == "forward":
        return problem
    varied = differentiable(arguments) if varied is None else varied
    shapes = {k: x.to("meta") for k, x in arguments.items() if isinstance(x, Tensor)}
    result = problem.call(FUNCTIONS[spec.name], shapes)[0]
    if not varied or not result.is_floating_point():
        return None
    like = [result] if direction == "backward" else [arguments[k] for k in varied]
    return dataclasses.replace(problem, varied=varied, seeds=[sampler.like(x) for x in like])


def frame(spec: Spec, arguments: Arguments) -> torch.Size:
    """The shape that the operator works over."""
    shapes = (
        x.shape for k, x in arguments.items() if isinstance(x, Tensor) and k not in spec.shared
    )
    return torch.Size(torch.broadcast_shapes(*shapes))


def _in_float64(problem: Problem, result: torch.dtype) -> Problem:
    """The problem for the reference, given the dtype of the first result."""
    operands = {p.name for p in OPERATORS[problem.name].parameters if p.type == "tensor"}

    def widen(name: str, x: Any) -> Any:
        if isinstance(x, Tensor):
            real = x.is_floating_point() or (result.is_floating_point and x.dtype != torch.bool)
            return x.double().contiguous() if real else x
        if isinstance(x, torch.dtype) and x.is_floating_point:
            return torch.float64
        if isinstance(x, float) and name in operands and result != torch.float64:
            return float(torch.tensor(x, dtype=torch.float32))  # As PyTorch does.
        return x

    arguments = {k: widen(k, x) for k, x in problem.arguments.items()}
    seeds = [widen("", s) for s in problem.seeds]
    return dataclasses.replace(problem, arguments=arguments, seeds=seeds)


def _typical(x: Tensor) -> float:
    """The mean size of the first finite elements."""
    return float(x.flatten()[:4096].double().abs().nan_to_num(0, 0).mean().nan_to_num(0))


class _Checker:
    def __init__(self, spec: Spec, problem: Problem, got: list[Tensor]) -> None:
        self.spec, self.problem, self.got = spec, problem, got
        self.frame = frame(spec, problem.arguments)
        rank = len(self.frame)
        free = rank > 0 and all(axis % rank != 0 for axis in spec.coupled(problem.arguments))
        self.rows = self.frame[0] if free else 1
        self.ulps = spec.ulps(problem.arguments) if callable(spec.ulps) else spec.ulps

    def is_batched(self, name: str) -> bool:
        x = self.problem.arguments[name]
        if not isinstance(x, Tensor) or name in self.spec.shared or self.rows < 2:
            return False
        return x.ndim == len(self.frame) and x.shape[0] > 1

    def part(self, rows: slice) -> Problem:
        problem = self.problem
        arguments = {k: x[rows] if self.is_batched(k) else x for k, x in problem.arguments.items()}
        if problem.direction == "backward":
            seeds = [problem.seeds[0][rows] if self.rows > 1 else problem.seeds[0]]
        else:
            pairs = zip(problem.varied, problem.seeds, strict=True)
            seeds = [s[rows] if self.is_batched(k) else s for k, s in pairs]
        return dataclasses.replace(problem, arguments=arguments, seeds=seeds)

    def wrong_dtypes(self, part: Problem) -> Miss:
        if part.direction == "backward":
            expected = [part.arguments[k].dtype for k in part.varied]
        else:
            expected = [y.dtype for y in part.call(self.spec.peer or self.spec.reference)]
            if part.direction == "jvp":
                expected = [dtype for dtype in expected if dtype.is_floating_point] * 2
        found = [y.dtype for y in self.got]
        return Miss() if found == expected else Miss(math.inf, f"dtypes {found}, not {expected}")

    def terms(self, part: Problem, k: int, gain: Tensor | float) -> Tensor:
        """The size of the terms that result `k` adds up."""
        if part.direction == "forward" or (part.direction == "jvp" and k < len(self.got) / 2):
            sources = [part.arguments[name] for name in differentiable(part.arguments)]
        else:
            sources = list(part.seeds)
        if isinstance(gain, Tensor) and self.got[k].shape != self.frame:
            if part.direction == "backward" and part.varied[k] not in self.spec.shared:
                spread = gain.square().expand(frame(self.spec, part.arguments))
                own = part.arguments[part.varied[k]]
                gain = (spread.sum_to_size(own.shape) * own.numel() / spread.numel()).sqrt()
            else:
                gain = 1.0
        count = self.frame.numel() / max(self.got[k].numel(), 1)
        size: Tensor | float = sum(map(_typical, sources)) * math.sqrt(max(count, 1))
        if self.got[k].shape == self.frame:
            size = size + sum(
                x.abs() for x in sources[:1] if x.shape == frame(self.spec, part.arguments)
            )
        return torch.as_tensor(gain * size).nan_to_num(0, 0)

    def run(self) -> Miss:
        problem = self.problem
        step = max(1, _CHUNK * self.rows // max(self.frame.numel(), 1))
        worst = self.wrong_dtypes(self.part(slice(0, step)))
        if worst.error:
            return worst
        ulps = self.ulps if problem.direction == "forward" else None
        # The gradient of an argument that all chunks share is the sum of theirs.
        summed = [k for k, name in enumerate(problem.varied) if not self.is_batched(name)]
        totals = dict.fromkeys(summed if problem.direction == "backward" else [], torch.zeros(()))
        for start in range(0, max(self.rows, 1), step):
            rows = slice(start, start + step)
            part = _in_float64(self.part(rows), self.got[0].dtype)
            gain = self.spec.gain(part.arguments) if ulps is None else 0.0
            for k, reference in enumerate(part.prepare(self.spec.reference)()):
                got = self.got[k]
                if k in totals:
                    totals[k] = reference = totals[k] + reference
                    if start + step < self.rows:
                        continue
                elif self.rows > 1:
                    got = got[rows]
                terms = self.terms(part, k, gain) if ulps is None else 0.0
                worst = max(worst, compare(got, reference, ulps, terms))
        return worst


def check(spec: Spec, problem: Problem, got: list[Tensor]) -> Miss:
    """The worst element of `got`, which are an implementation's results for `problem`."""
    return _Checker(spec, problem, [y.detach() for y in got]).run()
