"""Normalisation."""

from typing import Any

import torch

from eaves._ops import ops as e
from eaves.torch.formulas.base import BILINEAR, STATISTICS, formula
from eaves.torch.formulas.reduction import norm, variance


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


def _modulate(x: Any, scale: Any, shift: Any) -> Any:
    rows = (slice(None), *[None] * (x.ndim - 2))
    scale, shift = (m[rows] if getattr(m, "ndim", 0) == 2 else m for m in (scale, shift))
    return _affine(x, None if scale is None else e.add(scale, 1), shift)


def _ada_layer_norm(
    x: Any, scale: Any, shift: Any, eps: float, weight: Any, bias: Any
) -> tuple[Any, ...]:
    y, *stats = _layer_norm(x, 1, weight, bias, eps)
    return _modulate(y, scale, shift), *stats


def _add_layer_norm(
    x: Any, residual: Any, weight: Any, bias: Any, eps: float, alpha: float
) -> tuple[Any, ...]:
    total = e.add(residual, x, alpha=alpha)
    return e.layer_norm(total, total.shape[-1], weight, bias, eps), total


def _add_rms_norm(x: Any, residual: Any, w: Any, eps: float) -> tuple[Any, ...]:
    total = e.add(x, residual)
    return e.rms_norm(total, w, eps), total


def _add_rms_norm_cast(x: Any, residual: Any, w: Any, eps: float) -> tuple[Any, ...]:
    total = e.add(x, residual)
    y, rstd = _rms_norm(total, w, eps)
    return y, y, total, rstd


def _filled(x: Any, mask: Any, is_causal: bool, fill: float) -> Any:
    if is_causal:
        mask = torch.ones(x.shape[-2:], dtype=torch.bool, device=x.device).triu(1)
    return e.masked_fill(x, mask, fill) if getattr(mask, "dtype", None) == torch.bool else x


def _masked_softmax(x: Any, mask: Any, scale: float, bias: Any, *options: Any) -> Any:
    logits = _affine(x, scale, bias)
    if mask is not None and getattr(mask, "dtype", None) != torch.bool:
        logits = e.add(logits, mask)
    return e.softmax(_filled(logits, mask, *options), -1)


def _masked_softmax_backward(grad: Any, y: Any, mask: Any, scale: float, is_causal: bool) -> Any:
    return _filled(e.mul(e.softmax_backward(grad, y, -1), scale), mask, is_causal, 0.0)


def _batch_norm_training(x: Any, weight: Any, bias: Any, eps: float) -> tuple[Any, ...]:
    axes = [0, *range(2, x.ndim)]
    mean, var = e.mean(x, axes), variance(x, axes, False, False, None)
    return _batch_norm(x, mean, var, weight, bias, eps), mean, var


def _group_norm(x: Any, groups: int, weight: Any, bias: Any, eps: float) -> tuple[Any, ...]:
    y, mean, rstd = _layer_norm(x.unflatten(1, (groups, -1)).flatten(2), 1, None, None, eps)
    weight, bias = (p if p is None else p.view(-1, *[1] * (x.ndim - 2)) for p in (weight, bias))
    return _affine(y.reshape(x.shape), weight, bias), mean[..., 0], rstd[..., 0]


def _batch_norm_in_any_mode(x: Any, *rest: Any) -> Any:
    weight, bias, training, _, eps = rest[2:]
    return _batch_norm_training(x, weight, bias, eps)[0] if training else _batch_norm(x, *rest)


def _group_norm_silu(x: Any, *rest: Any) -> tuple[Any, ...]:
    h, *stats = _group_norm(x, *rest[:-1])
    return e.mul(h, e.sigmoid(e.mul(h, rest[-1]))), *stats


STATISTICS.update(["rms_norm_with_stats", "layer_norm_with_stats"])
STATISTICS.update(["ada_layer_norm_with_stats", "add_rms_norm_cast"])
BILINEAR["gated_residual"] = (1, 2)
formula("rms_norm rms_norm_with_stats", _rms_norm)
formula("rms_norm_gated", lambda x, z, w, eps: e.mul(e.rms_norm(x, w, eps), e.silu(z)))
formula("layer_norm layer_norm_with_stats", _layer_norm)
formula("ada_layer_norm ada_layer_norm_with_stats", _ada_layer_norm)
formula("modulate", _modulate)
formula("add_layer_norm", _add_layer_norm)
formula("add_rms_norm", _add_rms_norm)
formula("add_rms_norm_cast", _add_rms_norm_cast)
formula("scaled_masked_softmax", _masked_softmax)
formula("scaled_masked_softmax_backward", _masked_softmax_backward)
formula("group_norm_silu group_norm_silu_with_stats", _group_norm_silu)
formula("batch_norm", _batch_norm_in_any_mode)
formula("batch_norm_training", _batch_norm_training)
formula("group_norm group_norm_with_stats", _group_norm)
formula("normalize", lambda x, p, dim, eps: e.div(x, e.clamp(norm(x, p, dim, True), eps)))
formula("l2norm", lambda x, dim, eps: e.mul(x, e.rsqrt(e.add(e.sum(e.square(x), dim, True), eps))))
