"""Matrix products, convolution and attention. Unlike eaves, PyTorch wants one dtype."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from eaves.torch.aten.base import gradients, handles, need, need_one_dtype, run, serve


def _with_ranks(*ranks: int) -> Callable[..., tuple[Any, ...]]:
    def checked(*tensors: Tensor, **factors: Any) -> tuple[Any, ...]:
        a, b = tensors[-2:]
        need(tensors[0].dtype == a.dtype == b.dtype, "mixed dtypes")
        need((a.ndim, b.ndim) == ranks and (a.ndim < 3 or len(a) == len(b)))
        if len(tensors) == 2:
            return tensors
        need(factors.get("alpha") != 0)  # Libraries differ in whether the matrices are then read.
        return *tensors, factors.get("beta", 1), factors.get("alpha", 1)

    return checked


for _name, _ranks in {"mm": (2, 2), "bmm": (3, 3), "mv": (2, 1)}.items():
    serve(_name, "matmul", _with_ranks(*_ranks))
serve("dot", "dot", _with_ranks(1, 1))
serve("addmm", "addmm", _with_ranks(2, 2))
serve("baddbmm", "addmm", _with_ranks(3, 3))


def _convolution(x: Tensor, weight: Tensor, bias: Any, *options: Any) -> tuple[Any, ...]:
    need_one_dtype(x, weight, bias)
    need(x.numel() > 0 and weight.numel() > 0 and all(options[:3]))
    return x, weight, bias, *options


serve("convolution", "convolution", _convolution)


@handles("convolution_backward")
def _convolution_backward(grad: Tensor, x: Tensor, weight: Tensor, _: Any, *rest: Any) -> Any:
    *options, wanted = rest
    need_one_dtype(grad, x)
    need(grad is not None and grad.ndim > 1)
    bias = grad.new_empty(grad.shape[1])  # Only its shape matters.
    return tuple(gradients("convolution", grad, wanted, *_convolution(x, weight, bias, *options)))


def _attention(q: Tensor, k: Tensor, v: Tensor, *options: Any, attn_mask: Any, scale: Any) -> Any:
    need_one_dtype(q, k, v)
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
