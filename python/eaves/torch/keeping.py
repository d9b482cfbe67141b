"""Operators that keep more than their inputs for a backward, where only autograd follows them."""

from typing import Any

import torch
from torch import Tensor

from eaves._ops import OPERATORS, ops
from eaves.torch.autograd import Eager, own_results
from eaves.torch.kind import TORCH
from eaves.torch.step import Step

#: With the place of their `dim`.
_RANKS = {"sort": 1, "topk": 2}
#: With the number of their axes.
_POOLS = {f"{kind}max_pool{n}d": n for kind in ("", "adaptive_") for n in (1, 2, 3)}


class Ranks(Eager):
    """The backward is a gather's, which need not sort again, unless the indices are a caller's."""

    @staticmethod
    def forward(ctx: Any, step: Step, *values: Any) -> tuple[Any, ...]:
        found = step.op.call_plain(values) or TORCH.compute(step, values)
        x, gather = values[0], OPERATORS["gather"]
        if x.ndim == 0 or any(isinstance(value, Tensor) for value in values[1:]):
            Eager.keep(ctx, step, step.op, values)
        else:
            indices = found[1].clone()  # The caller may change its own.
            rest = (p.default for p in gather.parameters[3:])
            Eager.keep(ctx, step, gather, (x, values[_RANKS[step.op.name]], indices, *rest))
        return own_results(found, values)


class Gates(Eager):
    """With its gates, an LSTM's backward need not multiply again."""

    @staticmethod
    def forward(ctx: Any, step: Step, *values: Any) -> tuple[Any, ...]:
        *given, returns, gates = values
        if returns is False and gates is None:
            *found, gates = TORCH.compute(step, (*given, True, None))
        else:
            found = TORCH.compute(step, values)
        Eager.keep(ctx, step, step.op, (*given, returns, gates))
        return own_results(found, values)


class Maxima(torch.autograd.Function):
    """Max pooling keeps the indices, and not its input."""

    @staticmethod
    def forward(ctx: Any, step: Step, *values: Any) -> tuple[Tensor, ...]:
        op = step.op
        named = {p.name: x for p, x in zip(op.parameters, values, strict=True)}
        is_asked, through = named["return_indices"], named.get("index_channels", False)
        if is_asked is False and through is False:
            named["return_indices"] = True
        y, indices = TORCH.compute(Step(op), tuple(named.values()))
        ctx.call = values[0].shape[-_POOLS[op.name] :], through, len(values)
        ctx.save_for_backward(indices)
        ctx.mark_non_differentiable(indices)
        ctx.set_materialize_grads(False)
        return (y, indices) if is_asked else (y,)

    @staticmethod
    def backward(ctx: Any, grad: Any, *_: Any) -> tuple[Any, ...]:
        size, through, count = ctx.call
        if grad is not None:
            grad = ops.max_pool_backward(grad, *ctx.saved_tensors, size, index_channels=through)
        return None, grad, *[None] * (count - 1)


#: By operator. Each takes a Step and its values, as `Eager` does.
KEEPERS: dict[str, Any] = {
    **dict.fromkeys(_RANKS, Ranks),
    **dict.fromkeys(_POOLS, Maxima),
    "lstm": Gates,
}
