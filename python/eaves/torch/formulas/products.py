"""Matrix products and attention."""

import math
from typing import Any

import torch

from eaves._ops import ops as e
from eaves.torch.formulas.base import BILINEAR, formula


def _linear_attention(q: Any, k: Any, v: Any, eps: float) -> Any:
    u = e.matmul(e.matmul(e.pad(v, (0, 0, 0, 1), value=1), k.mT), q)
    return e.div(u[..., :-1, :], e.add(u[..., -1:, :], eps))


def _rope(x: Any, cos: Any, sin: Any, interleaved: bool) -> Any:
    width, axis = cos.shape[-1], -1 if interleaved else -2
    head = x[..., :width]
    a, b = head.unflatten(-1, (width // 2, 2) if interleaved else (2, width // 2)).unbind(axis)
    turned = e.stack([e.neg(b), a], axis).flatten(-2)
    return e.cat([e.add(e.mul(head, cos), e.mul(turned, sin)), x[..., width:]], -1)


def _attention(q: Any, k: Any, v: Any, mask: Any, *options: Any) -> tuple[Any, ...]:
    _, causal, scale, grouped = options
    if grouped and q.ndim > 2:
        k, v = (
            e.repeat_interleave(x, max(q.shape[-3] // x.shape[-3], 1), -3) if x.ndim > 2 else x
            for x in (k, v)
        )
    scores = e.mul(e.matmul(q, k.mT), max(q.shape[-1], 1) ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = (
            e.add(scores, mask) if mask.is_floating_point() else e.where(mask, scores, -math.inf)
        )
    if causal:
        queries, keys = (torch.arange(n, device=q.device) for n in scores.shape[-2:])
        scores = e.where(e.le(keys, queries[:, None]), scores, -math.inf)
    top = e.clamp(e.amax(scores.detach(), -1, True), torch.finfo(q.dtype).min)
    weights = e.exp(e.sub(scores, top))
    total = e.sum(weights, -1, True)
    total = e.where(e.eq(total, 0), 1.0, total)
    y = e.div(e.matmul(weights, v), total)
    return y, e.add(e.log(total), top)[..., 0].expand(y.shape[:-1])


def _weight_only_linear(x: Any, weight: Any, scales: Any, offsets: Any, bias: Any) -> Any:
    whole = weight if weight.is_signed() else e.unpack_int4(weight)
    runs = whole.unflatten(1, (scales.shape[1], -1))
    runs = runs if offsets is None else e.add(runs, offsets[..., None])
    return e.linear(x, e.mul(runs, scales[..., None]).flatten(1), bias)


def _solve_triangular(a: Any, b: Any, upper: bool, left: bool, unit: bool) -> Any:
    if not left:
        return _solve_triangular(a.mT, b.mT, not upper, True, unit).mT
    if a.shape[-1] <= 1:
        return e.div(b, e.fill(a, 1) if unit else a)
    halves = slice(a.shape[-1] // 2), slice(a.shape[-1] // 2, None)
    i, j = halves[::-1] if upper else halves
    first = _solve_triangular(a[..., i, i], b[..., i, :], upper, left, unit)
    rest = e.sub(b[..., j, :], e.matmul(a[..., j, i], first))
    second = _solve_triangular(a[..., j, j], rest, upper, left, unit)
    return e.cat([second, first] if upper else [first, second], -2)


def _gelu_ffn(x: Any, w1: Any, b1: Any, w2: Any, b2: Any) -> Any:
    return e.linear(e.gelu(e.linear(x, w1, b1), approximate="tanh"), w2, b2)


def _swiglu_ffn(x: Any, gate: Any, up: Any, down: Any) -> Any:
    return e.linear(e.swiglu(e.linear(x, gate), e.linear(x, up)), down)


BILINEAR.update(dict.fromkeys(["matmul", "bmm", "linear", "convolution"], (0, 1)), addmm=(1, 2))
formula("weight_only_linear", _weight_only_linear)
formula("solve_triangular", _solve_triangular)
formula("gelu_ffn", _gelu_ffn)
formula("swiglu_ffn", _swiglu_ffn)
formula("linear_attention quadratic_attention", _linear_attention)
formula("rope", _rope)
formula("scaled_dot_product_attention attention_with_stats", _attention)
