"""Forward mode in one pass. An autograd function would compute the results, and then again with
their tangents; under torch.func it also costs half a millisecond."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _functorch
from torch._functorch.pyfunctorch import coerce_cinterpreter
from torch.autograd import forward_ad

from eaves.torch.autograd import Apply, Eager, alive, own_tangents
from eaves.torch.keeping import KEEPERS
from eaves.torch.kind import TORCH, has_derivatives, has_meta, is_first_order, is_inexact, is_traced
from eaves.torch.step import Step


@dataclasses.dataclass(frozen=True)
class _Done(Step):
    """A step that only has to be recorded for a backward. It gives up its results when asked, so
    that the graph does not hold them."""

    found: list[Tensor] = dataclasses.field(default_factory=list)

    def compute(self, kind: Any, values: tuple[Any, ...]) -> list[Any]:
        return [self.found.pop(0) for _ in range(len(self.found))]

    def record(self, values: tuple[Any, ...]) -> Sequence[Tensor]:
        if has_derivatives(values):
            return Apply.apply(self, *values)  # type: ignore[no-any-return]
        return self.compute(TORCH, values)


def _both(step: Step, values: tuple[Any, ...], moves: dict[int, Tensor]) -> list[tuple[Any, Any]]:
    ready = TORCH.prepare(step.op, (*values, *moves.values()))
    with torch.no_grad():
        ys, dys = step.op.jvp(TORCH, ready[: len(values)], tuple(moves), ready[len(values) :], True)
        ys = [y.contiguous() if 0 in y.stride() else y for y in ys]
        dys = own_tangents((dy for dy in dys if dy is not None), moves.values())
    results = _Done(step.op, found=ys).record(values)
    pushed = _Done(step.op, "jvp", tuple(moves), len(results), dys)
    tangents = iter(pushed.record((*values, *moves.values())))
    return [(y, next(tangents) if is_inexact(y) else None) for y in results]


def run_tracked(step: Step, arguments: tuple[Any, ...]) -> Sequence[Tensor]:
    """An operator's results, where autograd or a transform follows them."""
    if TORCH.is_plain():
        return KEEPERS.get(step.op.name, Eager).apply(step, *arguments)  # type: ignore[no-any-return]
    stack = _functorch.get_interpreter_stack() or []
    is_dual = forward_ad._current_level >= 0 and is_first_order(arguments)
    pairs = {}
    if is_dual and not is_traced() and not has_meta(arguments):
        tensors = {i: alive(x) for i, x in enumerate(arguments) if isinstance(x, Tensor)}
        pairs = {i: forward_ad.unpack_dual(x) for i, x in tensors.items()}
    if all(pair.tangent is None for pair in pairs.values()):
        return Apply.apply(step, *arguments)  # type: ignore[no-any-return]

    def inner(x: Any) -> Any:
        return _functorch._unwrap_for_grad(x, stack[0].level()) if stack else x

    def outer(x: Any) -> Any:
        return _functorch._wrap_for_grad(x, stack[0].level()) if stack else x

    values = tuple(inner(pairs[i].primal) if i in pairs else x for i, x in enumerate(arguments))
    moves = {i: inner(pair.tangent) for i, pair in pairs.items() if pair.tangent is not None}
    with coerce_cinterpreter(stack[0]).lower() if stack else contextlib.nullcontext():
        found = _both(step, values, moves)
    return [
        outer(y) if dy is None else forward_ad.make_dual(outer(y), outer(dy)) for y, dy in found
    ]
