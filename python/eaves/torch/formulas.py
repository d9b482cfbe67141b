"""What each operator's second and higher derivatives come from. One that is not here has none.

Formulas take the operator's arguments, with floating tensors in one dtype of float32 or wider. They
compute with eaves, and take only views with PyTorch. Forwards never use them.
"""

import math
from collections.abc import Callable
from typing import Any

import torch

from eaves._ops import ops as e

Formula = Callable[..., Any]

#: Linear, or linear in pieces.
FLAT = frozenset(
    """neg cast minimum maximum clamp where masked_fill relu relu6 sum mean cumsum amax amin max min
    contiguous permute fill cat stack repeat repeat_interleave pixel_shuffle pixel_unshuffle pad
    interpolate interpolate_pos_embed max_pool embedding index_select gather gather_tile scatter_add
    masked_scatter sort topk median quantile abs sign leaky_relu threshold hardsigmoid roll tril
    triu unpack_int4 avg_pool2d im2col""".split()  # noqa: SIM905
)

#: Their kernels have a backward for the first result alone, so the others' is the formula's.
STATISTICS = ("rms_norm_with_stats", "layer_norm_with_stats")

#: Linear, but for the product of two arguments.
BILINEAR = {
    **dict.fromkeys(["mul", "matmul", "bmm", "linear", "convolution"], (0, 1)),
    **dict.fromkeys(["add", "sub", "addmm", "gated_residual"], (1, 2)),
    "index_add": (3, 4),
}


def _softplus_slope(x: Any, beta: float, threshold: float) -> Any:
    return e.where(e.gt(e.mul(x, beta), threshold), 1.0, e.sigmoid(e.mul(x, beta)))


def _pow_slope(x: Any, y: Any) -> Any:
    if not torch.is_tensor(y):
        return e.mul(e.pow(x, y - 1 if y else 0), y)
    return e.mul(e.pow(e.where(e.logical_or(x, y), x, 1.0), e.sub(y, 1)), y)


def _exponent_slope(x: Any, y: Any) -> Any:
    base = x if torch.is_tensor(x) else e.fill(y, x)
    return e.mul(e.pow(base, y), e.log(e.where(e.eq(base, 0), 1.0, base)))


#: Elementwise operators: the slope along each argument.
SLOPES: dict[str, tuple[Formula, ...]] = {
    "square": (lambda x: e.mul(x, 2),),
    "sqrt": (lambda x: e.mul(e.rsqrt(x), 0.5),),
    "rsqrt": (lambda x: e.mul(e.pow(x, -1.5), -0.5),),
    "exp": (e.exp,),
    "expm1": (e.exp,),
    "log": (lambda x: e.div(1, x),),
    "log1p": (lambda x: e.div(1, e.add(x, 1)),),
    "sin": (e.cos,),
    "cos": (lambda x: e.neg(e.sin(x)),),
    "tanh": (lambda x: e.mul(e.mul(e.sigmoid(e.mul(x, 2)), e.sigmoid(e.mul(x, -2))), 4),),
    "erf": (lambda x: e.mul(e.exp(e.neg(e.square(x))), 2 / math.sqrt(math.pi)),),
    "sigmoid": (lambda x: e.mul(e.sigmoid(x), e.sigmoid(e.neg(x))),),
    "softplus": (_softplus_slope,),
    "div": (
        lambda x, y: e.div(1, y if torch.is_tensor(y) else e.fill(x, y)),
        lambda x, y: e.neg(e.div(e.div(x, y), y)),
    ),
    "pow": (_pow_slope, _exponent_slope),
}


def _gelu(x: Any, approximate: str) -> Any:
    if approximate == "none":
        return e.mul(e.mul(x, 0.5), e.add(e.erf(e.mul(x, 0.5**0.5)), 1))
    inner = e.add(x, e.pow(x, 3), alpha=0.044715)
    return e.mul(x, e.sigmoid(e.mul(inner, (8 / math.pi) ** 0.5)))


def _softmax(x: Any, dim: int) -> Any:
    weights = e.exp(e.sub(x, e.amax(x.detach(), dim, True))) if x.numel() else x
    return e.div(weights, e.sum(weights, dim, True))


def _root(x: Any) -> Any:
    """With no slope at zero."""
    return e.where(e.eq(x, 0), 0.0, e.sqrt(e.where(e.eq(x, 0), 1.0, x)))


def _norm(x: Any, order: float, dim: Any = None, keepdim: bool = False) -> Any:
    if order == 1:
        return e.sum(e.maximum(x, e.neg(x)), dim, keepdim)
    return _root(e.sum(e.square(x), dim, keepdim))


def _var(x: Any, dim: Any, unbiased: Any, keepdim: bool, correction: Any) -> Any:
    squares = e.sum(e.square(e.sub(x, e.mean(x, dim, True))), dim, keepdim)
    lost = float(unbiased is not False) if correction is None else correction
    return e.div(squares, max(x.numel() // max(squares.numel(), 1) - lost, 0))


def _affine(y: Any, weight: Any, bias: Any) -> Any:
    y = y if weight is None else e.mul(y, weight)
    return y if bias is None else e.add(y, bias)


def _rms_norm(x: Any, w: Any, eps: float, offset: float = 0, bias: Any = None) -> tuple[Any, ...]:
    rstd = e.rsqrt(e.add(e.mean(e.square(x), -1, True), eps))
    return _affine(e.mul(x, rstd), None if w is None else e.add(w, offset), bias), rstd


def _layer_norm(x: Any, shape: Any, weight: Any, bias: Any, eps: float) -> tuple[Any, ...]:
    axes = list(range(-1 if isinstance(shape, int) else -len(shape), 0))
    mean = e.mean(x, axes, True)
    rstd = e.rsqrt(e.add(e.mean(e.square(e.sub(x, mean)), axes, True), eps))
    return _affine(e.mul(e.sub(x, mean), rstd), weight, bias), mean, rstd


def _batch_norm(x: Any, *rest: Any) -> Any:
    channels = [-1] + [1] * (x.ndim - 2)
    mean, var, weight, bias = (p if p is None else p.view(channels) for p in rest[:4])
    return _affine(e.mul(e.sub(x, mean), e.rsqrt(e.add(var, rest[-1]))), weight, bias)


def _ada_layer_norm(x: Any, scale: Any, shift: Any, eps: float) -> Any:
    rows = (slice(None), *[None] * (x.ndim - 2))
    scale, shift = (m[rows] if m.ndim == 2 else m for m in (scale, shift))
    return _layer_norm(x, 1, e.add(scale, 1), shift, eps)[0]


def _masked_mse_loss(pred: Any, target: Any, mask: Any, per_sample: bool) -> Any:
    kept = e.ne(mask, 0).expand(pred.shape)
    terms = e.square(e.where(kept, e.sub(pred, target), 0))
    axes = list(range(int(per_sample), pred.ndim + 1))
    return e.div(e.sum(terms[..., None], axes), e.clamp(e.sum(kept[..., None], axes), 1))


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


def _elu(x: Any, alpha: float, scale: float, input_scale: float) -> Any:
    low = e.expm1(e.mul(e.where(e.gt(x, 0), 0.0, x), input_scale))
    return e.mul(e.where(e.gt(x, 0), x, e.mul(low, alpha)), scale)


def _log_softmax(x: Any, dim: int) -> Any:
    shifted = e.sub(x, e.amax(x.detach(), dim, True)) if x.numel() else x
    return e.sub(shifted, e.log(e.sum(e.exp(shifted), dim, True)))


def _mse_loss(x: Any, target: Any, reduction: str) -> Any:
    terms = e.square(e.sub(x, target))
    return terms if reduction == "none" else getattr(e, reduction)(terms)


def _batch_norm_training(x: Any, weight: Any, bias: Any, eps: float) -> tuple[Any, ...]:
    axes = [0, *range(2, x.ndim)]
    mean, var = e.mean(x, axes), _var(x, axes, False, False, None)
    return _batch_norm(x, mean, var, weight, bias, eps), mean, var


def _group_norm(x: Any, groups: int, weight: Any, bias: Any, eps: float) -> tuple[Any, ...]:
    y, mean, rstd = _layer_norm(x.unflatten(1, (groups, -1)).flatten(2), 1, None, None, eps)
    weight, bias = (p if p is None else p.view(-1, *[1] * (x.ndim - 2)) for p in (weight, bias))
    return _affine(y.reshape(x.shape), weight, bias), mean[..., 0], rstd[..., 0]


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


#: The other operators, in terms of simpler ones.
FORMULAS: dict[str, Formula] = {
    "silu": lambda x: e.mul(x, e.sigmoid(x)),
    "swiglu": lambda gate, up: e.mul(e.silu(gate), up),
    "gelu": _gelu,
    "elu": _elu,
    "hardswish": lambda x: e.mul(x, e.hardsigmoid(x)),
    "log_softmax": _log_softmax,
    "mse_loss": _mse_loss,
    "batch_norm_training": _batch_norm_training,
    **dict.fromkeys(["group_norm", "group_norm_with_stats"], _group_norm),
    "weight_only_linear": _weight_only_linear,
    "solve_triangular": _solve_triangular,
    "sigmoid_backward": lambda grad, y: e.mul(grad, e.sub(y, e.square(y))),
    "tanh_backward": lambda grad, y: e.mul(grad, e.sub(1, e.square(y))),
    "softmax": _softmax,
    "softmax_backward": lambda g, y, dim: e.mul(y, e.sub(g, e.sum(e.mul(g, y), dim, True))),
    "vector_norm": _norm,
    "foreach_norm": lambda tensors, order, _: e.stack([_norm(x, order) for x in tensors]),
    "var": _var,
    "std": lambda *arguments: _root(_var(*arguments)),
    **dict.fromkeys(["rms_norm", "rms_norm_with_stats"], _rms_norm),
    **dict.fromkeys(["layer_norm", "layer_norm_with_stats"], _layer_norm),
    "rms_norm_gated": lambda x, z, w, eps: e.mul(e.rms_norm(x, w, eps), e.silu(z)),
    "batch_norm": _batch_norm,
    "normalize": lambda x, p, dim, eps: e.div(x, e.clamp(_norm(x, p, dim, True), eps)),
    "l2norm": lambda x, dim, eps: e.mul(x, e.rsqrt(e.add(e.sum(e.square(x), dim, True), eps))),
    "ada_layer_norm": _ada_layer_norm,
    "masked_mse_loss": _masked_mse_loss,
    "swiglu_ffn": lambda x, gate, up, down: e.linear(
        e.swiglu(e.linear(x, gate), e.linear(x, up)), down
    ),
    "gelu_ffn": lambda x, w1, b1, w2, b2: e.linear(_gelu(e.linear(x, w1, b1), "tanh"), w2, b2),
    **dict.fromkeys(["linear_attention", "quadratic_attention"], _linear_attention),
    "rope": _rope,
    **dict.fromkeys(["scaled_dot_product_attention", "attention_with_stats"], _attention),
}
