"""Max pooling where only autograd follows it. It keeps the indices, and not its input."""

from typing import Any

import torch
from torch import Tensor

from eaves._core import Operator
from eaves._ops import ops
from eaves.torch.kind import TORCH
from eaves.torch.step import Step

#: With the number of their axes.
POOLS = {f"{kind}max_pool{n}d": n for kind in ("", "adaptive_") for n in (1, 2, 3)}


class Maxima(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, op: Operator, *values: Any) -> tuple[Tensor, ...]:
        named = {p.name: x for p, x in zip(op.parameters, values, strict=True)}
        is_asked, through = named["return_indices"], named.get("index_channels", False)
        if is_asked is False and through is False:
            named["return_indices"] = True
        y, indices = TORCH.compute(Step(op), tuple(named.values()))
        ctx.call = values[0].shape[-POOLS[op.name] :], through, len(values)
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
