"""Compares every element of an implementation's results with the float64 reference."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from eaves._ops import OPERATORS
from eaves.spec import ties
from eaves.spec.accuracy import LOOSE_SLACK, SLACK, Miss, compare, compare_rounded
from eaves.spec.base import Arguments, Spec
from eaves.spec.chunks import Chunks, frame, repeats
from eaves.spec.directions import Problem
from eaves.spec.samples import Sampler
from eaves.spec.sizing import results_of


def differentiable(arguments: Arguments) -> list[str]:
    return [k for k, x in arguments.items() if isinstance(x, Tensor) and x.is_floating_point()]


def with_derivatives(spec: Spec, arguments: Arguments) -> list[str]:
    frozen = spec.frozen(arguments)
    return [k for k in differentiable(arguments) if spec.has_derivatives and k not in frozen]


def as_in_a_model(spec: Spec, arguments: Arguments, direction: str) -> list[str]:
    """What is differentiated in training: a JVP runs along the activations alone."""
    fixed = spec.shared if direction == "jvp" else spec.constants
    return [k for k in differentiable(arguments) if k not in fixed]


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
    possible = with_derivatives(spec, arguments)
    varied = possible if varied is None else [k for k in varied if k in possible]
    if not varied:
        return None
    results = results_of(spec, arguments)
    if not (results and results[0].is_floating_point()):
        return None
    graded = [y for y in results if y.is_floating_point()][: spec.graded]
    like = graded if direction == "backward" else [arguments[k] for k in varied]
    return dataclasses.replace(problem, varied=varied, seeds=[sampler.like(x) for x in like])


def _in_float64(problem: Problem, result: torch.dtype) -> Problem:
    """The problem for the reference, given the dtype of the first result."""
    operands = {p.name for p in OPERATORS[problem.name].parameters if p.type == "tensor"}
    promotes = OPERATORS[problem.name].family in ("math", "activation", "reduction")

    def widen(name: str, x: Any) -> Any:
        if isinstance(x, Tensor):
            promoted = promotes and result.is_floating_point and x.dtype != torch.bool
            return x.double().contiguous() if x.is_floating_point() or promoted else x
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
    while x.ndim > 1 and x.numel() > 4096 * len(x):
        x = x[0]
    return (
        float(x[:4096].flatten()[:4096].double().abs().nan_to_num(0, 0).mean().nan_to_num(0))
        if x.ndim
        else float(x.abs().nan_to_num(0, 0))
    )


def _loose_slack(values: list[Any]) -> dict[torch.dtype, float]:
    """The narrowest dtype's, for all results: a float32 gradient may pass through bfloat16."""
    found = (LOOSE_SLACK.get(x.dtype, 0) for x in values if isinstance(x, Tensor))
    return dict.fromkeys(LOOSE_SLACK, max(found, default=0))


class _Checker:
    def __init__(
        self, spec: Spec, problem: Problem, got: list[Tensor], period: int, loose: bool
    ) -> None:
        self.spec, self.problem, self.got = spec, problem, got
        self.chunks = Chunks(spec, problem.arguments)
        self.frame = self.chunks.frame
        self.ulps = spec.ulps(problem.arguments) if callable(spec.ulps) else spec.ulps
        if problem.direction != "forward" or (loose and self.ulps):
            self.ulps = None
        self.loose = loose
        self.slack = _loose_slack([*problem.arguments.values(), *got]) if loose else SLACK
        # The results that are the sum of every chunk's, such as the gradient of a weight.
        if problem.direction == "backward":
            self.summed = [k for k, v in enumerate(problem.varied) if v not in self.chunks.batched]
            self.split_seeds = [self.chunks.rows > 1 and not self.chunks.adds] * len(problem.seeds)
        else:
            self.summed = list(range(len(got))) if self.chunks.adds else []
            self.split_seeds = [name in self.chunks.batched for name in problem.varied]
        self.period = period if 0 < period < self.chunks.rows and self.repeats(period) else 0

    def repeats(self, period: int) -> bool:
        """Whether later rows are the first ones again, in inputs and results, bit for bit."""
        tensors = [self.problem.arguments[name] for name in self.chunks.batched]
        tensors += [
            s for s, split in zip(self.problem.seeds, self.split_seeds, strict=True) if split
        ]
        tensors += [y for k, y in enumerate(self.got) if k not in self.summed]
        return all(repeats(x, period) for x in tensors)

    def part(self, rows: slice) -> Problem:
        problem = self.problem
        arguments = {
            k: x[rows] if k in self.chunks.batched else x for k, x in problem.arguments.items()
        }
        pairs = zip(problem.seeds, self.split_seeds, strict=True)
        seeds = [s[rows] if split else s for s, split in pairs]
        return dataclasses.replace(problem, arguments=arguments, seeds=seeds)

    def wrong_dtypes(self) -> Miss:
        part = self.part(slice(0, 1))
        if part.direction == "backward":
            expected = [part.arguments[k].dtype for k in part.varied]
        else:
            forward = dataclasses.replace(part, direction="forward")
            expected = [y.dtype for y in forward.prepare(self.spec.peer or self.spec.reference)()]
            if part.direction == "jvp":
                expected = [dtype for dtype in expected if dtype.is_floating_point] * 2
        found = [y.dtype for y in self.got]
        return Miss() if found == expected else Miss(math.inf, f"dtypes {found}, not {expected}")

    def terms(self, part: Problem, k: int, reference: Tensor) -> Tensor:
        """The size of the terms that result `k` adds up."""
        gain = self.spec.gain(part.arguments)
        if self.loose:
            is_sum = part.direction == "backward" and self.got[k].shape != self.frame
            gain = gain * self.spec.loose_gain(part.arguments, self.got[k].dtype, is_sum)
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
        is_inexact = reference.is_floating_point() or reference.is_complex()
        if self.spec.dense and reference.numel() and is_inexact:
            size = size + float(torch.linalg.vector_norm(reference, math.inf).nan_to_num(0, 0))
        if self.period and k in self.summed:
            # Every period brings the same rounding error, so they do not cancel.
            size = size * math.sqrt(self.chunks.rows / self.period)
        if self.got[k].shape == self.frame:
            size = size + sum(x.abs() for x in sources[:1] if x.shape == reference.shape)
        return torch.as_tensor(gain * size).nan_to_num(0, 0)

    def precision(self) -> torch.dtype:
        """That of the value which is quantised: the first argument's."""
        x = next(x for x in self.problem.arguments.values() if isinstance(x, Tensor))
        return x.dtype if x.is_floating_point() else torch.float32

    def run(self) -> Miss:
        worst = self.wrong_dtypes()
        if worst.error:
            return worst
        totals: dict[int, Tensor] = {}
        peaks: dict[int, Tensor] = {}  # The largest share of each sum, for the loose tolerance.
        ranges = self.chunks.ranges(self.period)
        for number, (rows, times) in enumerate(ranges, 1):
            part = self.part(rows)
            if not (self.spec.exact and part.direction == "forward"):
                part = _in_float64(part, self.got[0].dtype)
            references = part.prepare(self.spec.reference)()
            for k, reference in enumerate(references):
                got = self.got[k]
                if k in self.summed:
                    share = reference if times == 1 else reference * times
                    if self.loose:
                        peaks[k] = reference.abs().clamp(min=peaks.get(k, 0))
                    totals[k] = reference = totals[k] + share if k in totals else share
                    if number < len(ranges):
                        continue
                elif self.chunks.rows > 1:
                    got = got[rows]
                terms = self.terms(part, k, reference) if self.ulps is None else 0.0
                terms = terms + peaks[k] if k in peaks else terms
                if self.spec.steps and not got.is_floating_point():
                    terms = terms * self.spec.steps(part.arguments, references)
                    miss = compare_rounded(got, reference, terms, self.slack[self.precision()])
                else:
                    miss = compare(got, reference, self.ulps, terms, self.slack)
                if miss.error > 1 and self.spec.near_ties and got.shape == reference.shape:
                    others = [y[k] for y in ties.either_way(part.prepare, self.spec.reference)]
                    got = ties.excused(got, reference, others)
                    miss = compare(got, reference, self.ulps, terms, self.slack)
                worst = max(worst, miss)
        return worst


def check(
    spec: Spec, problem: Problem, got: list[Tensor], period: int = 0, loose: bool = False
) -> Miss:
    """The worst element of `got`, which are an implementation's results for `problem`.

    If all rows repeat the first `period`, results included, only those need the reference.
    With `loose`, the tolerance is the one for stacks that round after every step.
    """
    return _Checker(spec, problem, [y.detach() for y in got], period, loose).run()
