"""Fused operators whose results are quantised.

Each formula takes its last step first. The reference only clamps, so that the check can tell a
near tie from a wrong integer, and the peer rounds too.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from eaves.spec.base import Arguments, Spec, batch_of, positive, wide
from eaves.spec.common import Results, as_dtype
from eaves.spec.fused_norm import add_layer_norm, sum_gain
from eaves.spec.norm import (
    ada_gain,
    ada_layer_norm,
    group_gain,
    group_norm,
    largest,
    modulated,
    rms_norm,
)

Step = Callable[[Tensor, Any], Tensor]


def _clamped(x: Tensor, dtype: Any) -> Tensor:
    info = torch.iinfo(as_dtype(dtype))
    return x.nan_to_num(0).clamp(info.min, info.max)


def _rounded(x: Tensor, dtype: Any) -> Tensor:
    info = torch.iinfo(as_dtype(dtype))
    return x.round().clamp(info.min, info.max).to(as_dtype(dtype))


def _static(last: Step, h: Tensor, scale: Any, zero_point: Any, dtype: Any) -> Tensor:
    return last(h / scale if zero_point is None else h / scale + zero_point, dtype)


def _dynamic(last: Step, h: Tensor, smooth: Any, dtype: Any) -> Results:
    h = h if smooth is None else h * smooth
    scale = wide(h.abs().amax(-1, True)) / torch.iinfo(as_dtype(dtype)).max
    return last(h / scale, dtype).contiguous(), scale


def _twice(
    last: Step, h: Tensor, scale: Any, zero_point: Any, scale2: Any, zero_point2: Any, dtype: Any
) -> list[Tensor]:
    grids = [(scale, zero_point), (scale2, zero_point2)]
    return [_static(last, h, s, z, dtype).contiguous() for s, z in grids if s is not None]


def _rms_norm_quant(last: Step, x: Tensor, w: Any, *rest: Any, bias: Any, **more: Any) -> Results:
    scale, zero_point, eps = rest
    return tuple(_twice(last, rms_norm(x, w, eps, bias=bias), scale, zero_point, **more))


def _add_rms_norm_quant(last: Step, x: Tensor, y: Tensor, *rest: Any, **more: Any) -> Results:
    total = x + y
    q, *second = _rms_norm_quant(last, total, *rest, **more)
    return q, total, *second


def _add_layer_norm_quant(last: Step, *arguments: Any, **more: Any) -> Results:
    x, y, weight, bias, scale, zero_point, eps = arguments
    h, total = add_layer_norm(x, y, weight, bias, eps)
    q, *second = _twice(last, h, scale, zero_point, **more)
    return q, total, *second


def _by_rows(
    last: Step, h: Tensor, total: Tensor, smooth: Any, smooth2: Any, with_norm: bool, dtype: Any
) -> Results:
    second = () if smooth2 is None else _dynamic(last, h, smooth2, dtype)
    return *_dynamic(last, h, smooth, dtype), total, *second, *[h] * with_norm


def _multi_add_rms_norm(last: Step, addends: Any, w: Any, eps: float, **more: Any) -> Results:
    total = functools.reduce(torch.add, addends)
    return _by_rows(last, rms_norm(total, w, eps), total, **more)


def _ada_layer_norm_quant(last: Step, *given: Any, smooth: Any, dtype: Any, **w: Any) -> Results:
    return _dynamic(last, ada_layer_norm(*given, **w), smooth, dtype)


def _gelu_quant(last: Step, x: Tensor, scale: Any, offset: Any, dtype: Any, **how: Any) -> Tensor:
    h = F.gelu(x, **how) * scale
    return last(h if offset is None else h + offset, dtype)


def _group_norm_silu_quant(last: Step, x: Tensor, *rest: Any, dtype: Any) -> Tensor:
    groups, weight, bias, *grid, eps = rest
    scale, zero_point = (
        p.view(-1, *[1] * (x.ndim - 2)) if isinstance(p, Tensor) else p for p in grid
    )
    return _static(last, F.silu(group_norm(x, groups, weight, bias, eps)), scale, zero_point, dtype)


def _quantized_batch_norm(last: Step, x: Tensor, *rest: Any, **options: Any) -> Tensor:
    w, b, mean, var = (None if p is None else wide(p) for p in rest[:4])
    eps, scale, zero_point = rest[4:]
    real = (x.to(wide(rest[2]).dtype) - options["input_zero_point"]) * options["input_scale"]
    h = F.batch_norm(real, mean, var, w, b, eps=eps)
    return _static(last, h, scale, zero_point, options["dtype"] or x.dtype)


def _steps(a: Arguments, _: Sequence[Tensor]) -> float:
    scales = (a.get(k) for k in ("scale", "scale2", "output_scale"))
    return max(largest(1 / torch.as_tensor(s)) for s in scales if s is not None)


def _row_steps(a: Arguments, results: Sequence[Tensor]) -> Tensor:
    scale = results[1] if a.get("smooth2") is None else torch.minimum(results[1], results[4])
    return (max(largest(a["smooth"]), largest(a.get("smooth2"))) / scale).nan_to_num(0, 0)


def _spec(name: str, formula: Callable[..., Any], *calls: str, **fields: Any) -> Spec:
    reference, peer = (functools.partial(formula, last) for last in (_clamped, _rounded))
    return Spec(name, reference, calls, peer, has_derivatives=False, **fields)


_SHARED = ("w", "weight", "bias", "smooth", "smooth2")
_GRIDS: dict[str, Any] = {
    "steps": _steps,
    "domains": dict.fromkeys(["scale", "scale2"], lambda x: positive(x) / 32),
    "shared": (*_SHARED, "scale", "scale2", "zero_point", "zero_point2"),
}
_ROWS: dict[str, Any] = {"gain": sum_gain, "coupled": lambda _: [-1]}
_DYNAMIC: dict[str, Any] = {"steps": _row_steps, "shared": _SHARED}

SPECS = [
    _spec(
        "rms_norm_quant",
        _rms_norm_quant,
        "T[A,B], T[B], T[1], int8[1], bias=T[B]",
        "T[A,B], T[B], float32[B], T[B], scale2=0.02, zero_point2=128, dtype=uint8",
        flops=9,
        **_GRIDS,
        **_ROWS,
    ),
    _spec(
        "add_rms_norm_quant",
        _add_rms_norm_quant,
        "T[A,B], T[A,B], T[B], T[B], int32[B]",
        "T[A,B], T[A,B], T[B], 0.03, bias=T[B], scale2=T[B], zero_point2=T[B]",
        flops=10,
        **_GRIDS,
        **_ROWS,
    ),
    _spec(
        "add_layer_norm_quant",
        _add_layer_norm_quant,
        "T[A,B], T[A,B], T[B], T[B], T[B], T[B]",
        "T[A,B], T[A,B], T[B], T[B], T[B], T[B], scale2=T[B], zero_point2=T[B]",
        flops=13,
        **_GRIDS,
        **_ROWS,
    ),
    _spec(
        "add_rms_norm_dynamic_quant",
        lambda last, x, y, *rest, **more: _multi_add_rms_norm(last, [x, y], *rest, **more),
        "T[A,B], T[A,B], T[B], smooth=T[B]",
        "T[A,B], T[A,B], T[B], smooth=T[B], smooth2=T[B], with_norm=True",
        flops=11,
        **_DYNAMIC,
        **_ROWS,
    ),
    _spec(
        "multi_add_rms_norm_dynamic_quant",
        _multi_add_rms_norm,
        "[T[A,B], T[A,B], T[A,B]], T[B], smooth=T[B]",
        flops=12,
        **_DYNAMIC,
        **_ROWS,
    ),
    _spec(
        "add_layer_norm_dynamic_quant",
        lambda last, *arguments, **more: _by_rows(last, *add_layer_norm(*arguments), **more),
        "T[A,B], T[A,B], T[B], T[B]",
        flops=14,
        **_DYNAMIC,
        **_ROWS,
    ),
    _spec(
        "ada_layer_norm_quant",
        _ada_layer_norm_quant,
        "T[A,B,C], T[A,C], T[A,C], weight=T[C], bias=T[C], smooth=T[C]",
        "T[A,B,C], T[A,B,C], T[C]",
        gain=ada_gain,
        batched=modulated,
        flops=16,
        **_DYNAMIC,
    ),
    _spec(
        "gelu_quant",
        _gelu_quant,
        "T[A,B], T[B], T[B]",
        "T[A,B], 3000.0, approximate='tanh', dtype=int16",
        steps=lambda a, _: largest(torch.as_tensor(a["scale"])),
        # The size of the terms counts the scale, which the steps count again.
        gain=lambda a: 1 / largest(a["scale"]) if isinstance(a["scale"], Tensor) else 1.0,
        domains={"scale": lambda x: 32 * positive(x)},
        coupled=lambda _: [-1],
        shared=("scale", "offset"),
        flops=13,
        transcendental=True,
    ),
    _spec(
        "gelu_dynamic_quant",
        lambda last, x, smooth, dtype, **how: _dynamic(last, F.gelu(x, **how), smooth, dtype),
        "T[A,B], T[B]",
        coupled=lambda _: [-1],
        flops=15,
        transcendental=True,
        **_DYNAMIC,
    ),
    _spec(
        "group_norm_silu_quant",
        _group_norm_silu_quant,
        "T[A,2*B,C+1], 2, T[2*B], T[2*B], float32[1]",
        "T[2,A,C,2*B].permute(0,3,1,2), 2, T[2*B], None, T[2*B], T[2*B]",
        gain=group_gain,
        batched=batch_of("x", 2),
        flops=17,
        transcendental=True,
        **_GRIDS,
    ),
    _spec(
        "quantized_batch_norm",
        _quantized_batch_norm,
        "int8[A,B,C], T[B], T[B], T[B], T[B], 1e-5, 0.25, 0",
        "uint8[A,2,C,B].permute(0,3,1,2), None, None, T[B], T[B], 1e-3, 0.05, -3,"
        " input_scale=0.2, input_zero_point=7, dtype=int8",
        steps=_steps,
        domains={"var": positive},
        coupled=lambda _: [1],
        shared=("weight", "bias", "mean", "var"),
        flops=8,
    ),
]
