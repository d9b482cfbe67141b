"""Matrix products, convolution and attention. Unlike eaves, PyTorch wants one dtype."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from eaves._ops import OPERATORS
from eaves.torch.aten.base import COMPOSITES, gradients, handles, need, run, serve
from eaves.torch.step import Step


def _alike(*tensors: Any) -> None:
    need(len({x.dtype for x in tensors if x is not None}) == 1, "mixed dtypes")


def _with_ranks(*ranks: int) -> Callable[..., tuple[Any, ...]]:
    def checked(*tensors: Tensor, **factors: Any) -> tuple[Any, ...]:
        _alike(*tensors)
        a, b = tensors[-2:]
        need((a.ndim, b.ndim) == ranks and a.shape[:-2] == b.shape[:-2])
        if len(tensors) == 2:
            return tensors
        need(factors.get("alpha") != 0)  # Libraries differ in whether the matrices are then read.
        return *tensors, factors.get("beta", 1), factors.get("alpha", 1)

    return checked


for _name, _ranks in {"mm": (2, 2), "bmm": (3, 3), "mv": (2, 1), "dot": (1, 1)}.items():
    serve(_name, "matmul", _with_ranks(*_ranks))
serve("addmm", "addmm", _with_ranks(2, 2))
serve("baddbmm", "addmm", _with_ranks(3, 3))


def _convolution(x: Tensor, weight: Tensor, bias: Any, *options: Any) -> tuple[Any, ...]:
    _alike(x, weight, bias)
    need(x.numel() > 0 and weight.numel() > 0 and all(options[:3]))
    return x, weight, bias, *options


serve("convolution", "convolution", _convolution)


@handles("convolution_backward")
def _convolution_backward(grad: Tensor, x: Tensor, weight: Tensor, _: Any, *rest: Any) -> Any:
    *options, wanted = rest
    _alike(grad, x)
    need(grad.ndim > 1)
    bias = grad.new_empty(grad.shape[1])  # Only its shape matters.
    return tuple(gradients("convolution", grad, wanted, *_convolution(x, weight, bias, *options)))


def _attention(q: Tensor, k: Tensor, v: Tensor, *options: Any, attn_mask: Any, scale: Any) -> Any:
    _alike(q, k, v)
    need(q.ndim == k.ndim == v.ndim == 4 and len(q) == len(k) and k.shape == v.shape)
    need(q.numel() > 0 and k.numel() > 0 and q.shape[1] >= k.shape[1])
    need(
        attn_mask is None
        or (attn_mask.ndim in (2, 4) and attn_mask.dtype in (q.dtype, torch.float32))
    )
    return q, k, v, attn_mask, *options, scale, True


@handles("_scaled_dot_product_flash_attention_for_cpu")
def _flash(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0,
    causal: bool = False,
    attn_mask: Any = None,
    scale: Any = None,
) -> tuple[Tensor, Tensor]:
    arguments = _attention(q, k, v, dropout_p, causal, attn_mask=attn_mask, scale=scale)
    y, stats = run("attention_with_stats", *arguments)
    if attn_mask is not None:  # PyTorch's backward expects zero for a query that sees no key.
        stats = run("masked_fill", stats, *run("eq", stats, -math.inf), 0)[0]
    return y, stats


@handles("_scaled_dot_product_flash_attention_for_cpu_backward")
def _flash_backward(
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *rest: Any,
    attn_mask: Any = None,
    scale: Any = None,
) -> Any:
    arguments = _attention(q, k, v, *rest[2:], attn_mask=attn_mask, scale=scale)
    found = gradients("scaled_dot_product_attention", grad, [True] * 3, *arguments)
    # PyTorch's have the tokens outside the heads.
    turned = (y.transpose(1, 2) for y in found)
    return tuple(
        (y if y.is_contiguous() else run("contiguous", y)[0]).transpose(1, 2) for y in turned
    )


@handles("scaled_dot_product_attention", table=COMPOSITES)
def _attention_with_tangents(*args: Any, scale: Any = None, enable_gqa: bool = False) -> Tensor:
    """PyTorch's fused kernels have no JVP. An autograd function cannot run here under torch.func,
    so the tangent comes from an operator of the dispatcher."""
    from eaves.torch import library

    args = (*args, *(None, 0.0, False)[len(args) - 3 :])
    need(forward_ad._current_level >= 0, "no tangent")
    pairs = [(x, None) if x is None else forward_ad.unpack_dual(x) for x in args[:4]]
    tangents = {i: t for i, (_, t) in enumerate(pairs) if t is not None}
    need(tangents, "no tangent")
    _alike(*args[:3])
    arguments = (*(x for x, _ in pairs), *args[4:])
    if args[4] or len(torch._C._functorch.get_interpreter_stack() or ()) > 1:
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            key = torch._C.DispatchKey.CompositeImplicitAutograd
            op = torch.ops.aten.scaled_dot_product_attention.default
            return op._op_dk(key, *args, scale=scale, enable_gqa=enable_gqa)  # type: ignore[no-any-return]
    y = torch.ops.aten.scaled_dot_product_attention(*arguments, scale=scale, enable_gqa=enable_gqa)
    step = Step(OPERATORS["scaled_dot_product_attention"], "jvp", tuple(tangents))
    (dy,) = library.call(step, (*arguments, scale, enable_gqa, *tangents.values()))
    return forward_ad.make_dual(y, dy)
