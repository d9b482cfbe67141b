"""Every operator as an autograd function, with the backward and JVP that its skeletons derive."""

from collections.abc import Sequence
from typing import Any, NoReturn

import torch

from eaves._core import Operator
from eaves.torch.kind import TORCH, tracks_derivatives


def _derive(op: Operator, reverse: bool, chosen: Sequence[int], *values: Any) -> tuple[Any, ...]:
    """`values` are the operator's arguments, then the grads or the tangents."""
    count = len(op.parameters)
    kind, ready = TORCH.prepare(op, values)
    if reverse:
        return tuple(op.vjp(kind, ready[:count], chosen, ready[count:]))
    return tuple(op.jvp(kind, ready[:count], chosen, ready[count:], False)[1])


class _Derive(torch.autograd.Function):
    """Unwraps torch.func's tensors, and makes a second derivative an error rather than a zero."""

    @staticmethod
    def forward(*inputs: Any) -> tuple[Any, ...]:
        return _derive(*inputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.op = inputs[0]

    @staticmethod
    def backward(ctx: Any, *seeds: Any) -> NoReturn:
        raise NotImplementedError(
            f"{ctx.op.name}: no second derivative; PyTorch's operator has one, under enabled() too"
        )

    jvp = backward


def _derivative(ctx: Any, reverse: bool, chosen: list[int], seeds: Sequence[Any]) -> Any:
    arguments = list(ctx.constants)
    for i, x in zip(ctx.positions, ctx.saved_tensors, strict=True):
        arguments[i] = x
    values = (*arguments, *seeds)
    run = _Derive.apply if tracks_derivatives(values) else _derive
    return run(ctx.op, reverse, chosen, *values)


class Apply(torch.autograd.Function):
    """Takes the operator, then its arguments."""

    @staticmethod
    def forward(*inputs: Any) -> tuple[Any, ...]:
        return tuple(TORCH.compute(inputs[0], inputs[1:]))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        ctx.op, arguments = inputs[0], inputs[1:]
        ctx.positions = [i for i, x in enumerate(arguments) if isinstance(x, torch.Tensor)]
        ctx.constants = [None if isinstance(x, torch.Tensor) else x for x in arguments]
        tensors = [arguments[i] for i in ctx.positions]
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*(y for y in output if not y.is_floating_point()))

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        chosen = [i for i in ctx.positions if ctx.needs_input_grad[i + 1]]
        gradients = dict(zip(chosen, _derivative(ctx, True, chosen, grads), strict=True))
        return None, *map(gradients.get, range(len(ctx.constants)))

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        chosen = [i for i in ctx.positions if tangents[i + 1] is not None]
        return _derivative(ctx, False, chosen, [tangents[i + 1] for i in chosen])
