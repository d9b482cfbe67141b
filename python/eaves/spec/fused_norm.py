"""Norms of sums, and the masked softmax."""

from typing import Any

import torch
from torch import Tensor

from eaves.spec.base import Arguments, Spec, wide
from eaves.spec.norm import largest, layer_norm, layer_stats, rms_norm, rms_rstd


def add_layer_norm(
    x: Tensor, residual: Tensor, weight: Any, bias: Any, eps: float, alpha: float = 1
) -> tuple[Tensor, Tensor]:
    total = torch.add(residual, x, alpha=alpha).to(x.dtype)
    return layer_norm(total, x.shape[-1:], weight, bias, eps), total


def _add_rms_norm(x: Tensor, residual: Tensor, w: Any, eps: float) -> tuple[Tensor, Tensor]:
    total = (x + residual).to(x.dtype)
    return rms_norm(total, w, eps).contiguous(), total


def _add_rms_norm_cast(x: Tensor, residual: Tensor, w: Any, eps: float) -> tuple[Tensor, ...]:
    total = x + residual
    y = rms_norm(wide(total), w, eps).contiguous()
    return y, y.to(x.dtype), total, rms_rstd(total, eps)


def sum_gain(a: Arguments) -> Tensor:
    """For a norm of a sum, which is a result too."""
    addends = [x for k, x in a.items() if k == "residual" or k.startswith("addends[")]
    total = sum(addends, a.get("alpha", 1) * a.get("x", 0))
    if "w" in a:
        return (rms_rstd(total, a["eps"]) * largest(a["w"])).clamp(min=1)
    rstd = layer_stats({"x": total, "normalized_shape": 1, "eps": a["eps"]})[1]
    return (rstd * largest(a["weight"])).clamp(min=1) * max(a.get("alpha", 1), 1)


def _filled(x: Tensor, mask: Any, is_causal: bool, fill: float) -> Tensor:
    if is_causal:
        mask = torch.ones(x.shape[-2:], dtype=torch.bool, device=x.device).triu(1)
    return x.masked_fill(mask, fill) if mask is not None and mask.dtype == torch.bool else x


def _masked_softmax(
    x: Tensor, mask: Any, scale: float, bias: Any, is_causal: bool, fill: float
) -> Tensor:
    logits = x * scale
    for term in (mask, bias):
        logits = logits + term if term is not None and term.is_floating_point() else logits
    return torch.softmax(_filled(logits, mask, is_causal, fill), -1).to(x.dtype)


def _masked_softmax_backward(
    grad: Tensor, y: Tensor, mask: Any, scale: float, is_causal: bool
) -> Tensor:
    dx = torch.ops.aten._softmax_backward_data(grad, y, -1, y.dtype)
    return _filled(dx * scale, mask, is_causal, 0)


def _rows(a: Arguments) -> list[int]:
    return [-2, -1] if a["is_causal"] else [-1]


_SUMS: dict[str, Any] = {
    "gain": sum_gain,
    "coupled": lambda _: [-1],
    "shared": ("w", "weight", "bias"),
}

SPECS = [
    Spec(
        "add_layer_norm",
        add_layer_norm,
        ("T[A,B], T[A,B], T[B], T[B]", "T[A,B], T[A,B], T[B], T[B], alpha=1.5"),
        graded=2,
        flops=9,
        **_SUMS,
    ),
    Spec(
        "add_rms_norm",
        _add_rms_norm,
        ("T[A,B], T[A,B], T[B]", "T[A,B,C], float32[A,B,C]"),
        graded=2,
        flops=5,
        **_SUMS,
    ),
    Spec("add_rms_norm_cast", _add_rms_norm_cast, ["T[A,B], T[A,B], T[B]"], flops=5, **_SUMS),
    Spec(
        "scaled_masked_softmax",
        _masked_softmax,
        (
            "T[A,B,C], bool[B,C], 0.125",
            "T[A,B,C], None, 0.125, is_causal=True",
            "T[A,B,C], T[A,1,C], 0.5, bias=T[B,C]",
        ),
        gain=lambda a: _masked_softmax(**a),
        coupled=_rows,
        constants=["mask"],
        flops=8,
        transcendental=True,
    ),
    Spec(
        "scaled_masked_softmax_backward",
        _masked_softmax_backward,
        ("T[A,B,C], T[A,B,C], bool[B,C], 0.125", "T[A,B], T[A,B], is_causal=True"),
        gain=lambda a: (1 + a["y"].norm(dim=-1, keepdim=True)) * a["grad"].abs().clamp(min=1),
        domains={"y": torch.sigmoid},
        coupled=_rows,
        flops=5,
    ),
]
