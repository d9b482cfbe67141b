"""Every operator and its derivatives as one autograd function, and a quicker one for plain use."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from eaves._core import Operator, are_plain
from eaves._ops import FUNCTIONS
from eaves.torch.batching import batch
from eaves.torch.formulas import STATISTICS
from eaves.torch.hessian import Tensors, hessian, pull_by_formula
from eaves.torch.kind import TORCH, is_alias, is_inexact, tracks_derivatives
from eaves.torch.shapes import forms_of
from eaves.torch.step import Step


def run(step: Step, values: tuple[Any, ...]) -> Sequence[Tensor]:
    if tracks_derivatives(values):
        return Apply.apply(step, *values)  # type: ignore[no-any-return]
    return TORCH.compute(step, values)


def floating_results(step: Step, arguments: Sequence[Any], count: int) -> Sequence[int]:
    """The places of the results that have tangents, given their count. They come first, but in a
    list."""
    if count == step.results or step.op.result_type != "Tensors":
        return range(count)
    return [
        k for k, (_, dtype) in enumerate(forms_of(Step(step.op), arguments)) if "float" in dtype
    ]


def own_results(results: Iterable[Tensor], given: Iterable[Any]) -> tuple[Tensor, ...]:
    """Autograd would take a result that is one of the arguments for a change in place, and
    two results that are one tensor for one."""
    taken, own = set(map(id, given)), []
    for y in results:
        own.append(y.detach() if id(y) in taken else y)
        taken.add(id(y))
    return tuple(own)


def _present(positions: Sequence[int], tensors: Sequence[Any]) -> Tensors:
    return {i: x for i, x in zip(positions, tensors, strict=False) if x is not None}


@dataclasses.dataclass(frozen=True)
class Point:
    """An operator's derivatives at some arguments. Tensors go by argument's or result's place."""

    step: Step
    arguments: tuple[Any, ...]

    def pull(self, grads: Mapping[int, Tensor], wanted: Sequence[int]) -> Tensors:
        if not grads or not wanted:
            return {}
        if self.step.op.name in STATISTICS and list(grads) != [0]:
            return pull_by_formula(self.step.op, self.arguments, wanted, dict(grads))
        step = Step(self.step.op, "backward", tuple(wanted), self.step.results)
        seeds = map(grads.get, range(step.results))
        return _present(wanted, run(step, (*self.arguments, *seeds)))

    def push(self, tangents: Mapping[int, Tensor]) -> Tensors:
        if not tangents:
            return {}
        step = Step(self.step.op, "jvp", tuple(tangents), self.step.results)
        found = run(step, (*self.arguments, *tangents.values()))
        return dict(zip(self.floating(len(found)), found, strict=True))

    def floating(self, count: int) -> Sequence[int]:
        return floating_results(self.step, self.arguments, count)

    def bend(self, grads: Tensors, tangents: Tensors, wanted: Sequence[int]) -> Tensors:
        """The gradients of the sum of `grads * push(tangents)`."""
        if not grads or not tangents or not wanted:
            return {}
        return hessian(self.step.op, self.arguments, grads, tangents, wanted, self._pull_at)

    def push_twice(self, first: Tensors, second: Tensors, results: Sequence[Tensor]) -> Tensors:
        """The tangents of `push(first)` along `second`: the transpose of `bend` in its grads."""
        places = self.floating(len(results))

        def bent(*grads: Tensor) -> Tensors:
            return self.bend(_present(places, grads), first, list(second))

        zeros = tuple(map(torch.zeros_like, results[:1]))
        if not (reached := bent(*zeros)):
            return {}
        pull = torch.func.vjp(bent, *map(torch.zeros_like, results))[1]
        return _present(places, pull({i: second[i] for i in reached}))

    def _pull_at(self, arguments: tuple[Any, ...], grads: Tensors, wanted: int) -> Tensor:
        return Point(self.step, arguments).pull(grads, [wanted])[wanted]


def alive(x: Any) -> Any:
    """Without the wrappers of torch.func's transforms that have ended."""
    while x is not None and torch._C._functorch.is_dead_tensor_wrapper(x):  # type: ignore[attr-defined]
        x = torch._C._functorch.unwrap_if_dead(x)
    return x


def _primal(x: Any) -> Any:
    return x if x is None or not is_inexact(x) else forward_ad.unpack_dual(x).primal


def _sum(a: Tensor, b: Tensor) -> Any:
    if a.is_complex():
        return FUNCTIONS["complex"](_sum(a.real, b.real), _sum(a.imag, b.imag))
    return FUNCTIONS["add"](a, b)


def own_tangents(tangents: Iterable[Any], given: Iterable[Any]) -> list[Any]:
    """A change in place to a result must not reach an argument's tangent."""
    bare = torch.func.debug_unwrap
    others = [bare(x) for x in given if x is not None]

    def own(y: Tensor) -> Tensor:
        return y.clone() if any(map(is_alias, others, itertools.repeat(bare(y)))) else y

    return [y if y is None else own(y) for y in tangents]


def _restored(ctx: Any, bare: Callable[[Tensor], Tensor]) -> tuple[Point, tuple[Any, ...]]:
    values = list(ctx.constants)
    for i, x in zip(ctx.positions, ctx.saved_tensors, strict=True):
        values[i] = bare(x)
    arguments, seeds = ctx.step.split(values)
    return Point(ctx.step, arguments), seeds


class Apply(torch.autograd.Function):
    """Takes a Step, then its values."""

    @staticmethod
    def forward(*inputs: Any) -> tuple[Any, ...]:
        results = TORCH.compute(inputs[0], inputs[1:])
        if forward_ad._current_level >= 0:  # A tangent is given its primal's layout.
            results = [y.contiguous() if 0 in y.stride() else y for y in results]
        return own_results(results, inputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        step, values = inputs[0], inputs[1:]
        count = len(output) if step.direction == "forward" else step.results
        ctx.step = Step(step.op, step.direction, step.chosen, count)
        ctx.positions = [i for i, x in enumerate(values) if isinstance(x, Tensor)]
        ctx.constants = [None if isinstance(x, Tensor) else x for x in values]
        ctx.forms = [(y.shape, y.dtype, y.device) if is_inexact(y) else None for y in output]
        tensors = [values[i] for i in ctx.positions]
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*(y for y in output if not is_inexact(y)))

    @staticmethod
    def backward(ctx: Any, *given: Any) -> tuple[Any, ...]:
        step = ctx.step
        point, seeds = _restored(ctx, alive)
        given = tuple(map(alive, given))
        count, results = len(point.arguments), range(step.results)
        needed = [i for i in ctx.positions if ctx.needs_input_grad[i + 1]]
        wanted = [i for i in needed if i < count]
        if step.direction == "forward":
            found = point.pull(_present(results, given), wanted)
        elif step.direction == "backward":
            tangents = _present(step.chosen, given)
            found = point.bend(_present(results, seeds), tangents, wanted)
            if needed != wanted:
                found |= {
                    count + k: y for k, y in point.push(tangents).items() if count + k in needed
                }
        else:
            grads = _present(point.floating(len(given)), given)
            found = point.bend(grads, _present(step.chosen, seeds), wanted)
            pulled = point.pull(grads, [step.chosen[i - count] for i in needed if i >= count])
            found |= {count + step.chosen.index(i): y for i, y in pulled.items()}
        return None, *map(found.get, range(len(ctx.constants)))

    @staticmethod
    def jvp(ctx: Any, _: None, *given: Any) -> tuple[Any, ...]:
        # PyTorch switches forward mode off here, which would drop an outer JVP's tangents.
        with forward_ad._set_fwd_grad_enabled(True):
            return tuple(own_tangents(Apply._tangents(ctx, given), given))

    @staticmethod
    def _tangents(ctx: Any, given: tuple[Any, ...]) -> tuple[Any, ...]:
        step = ctx.step
        point, seeds = _restored(ctx, _primal)
        count, results = len(point.arguments), range(step.results)
        moves = _present(range(count), given)
        if step.direction == "forward":
            return tuple(map(point.push(moves).get, results))
        zeros = [torch.zeros(shape, dtype=dtype, device=at) for shape, dtype, at in ctx.forms]
        if step.direction == "backward":
            places = step.chosen
            linear = point.pull(_present(results, given[count:]), places)
            curved = point.bend(_present(results, seeds), moves, places)
        else:
            places = point.floating(len(zeros))
            linear = point.push(_present(step.chosen, given[count:]))
            curved = point.push_twice(_present(step.chosen, seeds), moves, zeros)
        pairs = zip(places, zeros, strict=True)
        return tuple(_sum(linear.get(i, y), curved.get(i, y)) for i, y in pairs)

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], *inputs: Any) -> tuple[Any, ...]:
        along = [axis if isinstance(axis, int) else None for axis in axes[1:]]
        results = batch(run, inputs[0], inputs[1:], along, info.batch_size)
        return results, (0,) * len(results)


class Eager(torch.autograd.Function):
    """`Apply` for an operator itself, where only autograd follows the call. That is nearly every
    call of a training step, and this takes a third of the time."""

    @staticmethod
    def forward(ctx: Any, step: Step, *values: Any) -> tuple[Any, ...]:
        if (found := step.op.call_plain(values)) is None:
            found = TORCH.compute(step, values)
        Eager.keep(ctx, step, step.op, values)
        return own_results(found if isinstance(found, list) else [found], values)

    @staticmethod
    def keep(ctx: Any, step: Step, op: Operator, saved: tuple[Any, ...]) -> None:
        """The backward is that of `op` at `saved`; if `op` is another, for the first result."""
        constants, tensors = list(saved), {}
        for i, x in enumerate(saved):
            if isinstance(x, Tensor):
                constants[i], tensors[i] = None, x
        ctx.call = op, constants, tuple(tensors), op is step.op
        ctx.save_for_backward(*tensors.values())
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        op, constants, positions, is_own = ctx.call
        grads = grads if is_own else grads[:1]
        values, needs, wanted = list(constants), ctx.needs_input_grad, []
        for i, x in zip(positions, ctx.saved_tensors, strict=True):
            values[i] = x
            if needs[i + 1]:
                wanted.append(i)
        arguments = tuple(values)
        gradients: list[Any] = [None] * len(needs)
        found: Iterable[tuple[int, Any]]
        is_direct = len(grads) == 1 or op.result_type == "Tensors"
        if is_direct and grads[0] is not None and are_plain(arguments + grads):
            found = zip(wanted, op.vjp(TORCH, arguments, wanted, grads), strict=True)
        else:
            point = Point(Step(op, results=len(grads)), arguments)
            found = point.pull(_present(range(len(grads)), [*map(alive, grads)]), wanted).items()
        for i, gradient in found:
            gradients[i + 1] = gradient
        return tuple(gradients)
