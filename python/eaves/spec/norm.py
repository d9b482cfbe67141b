from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from eaves.spec.base import Arguments, Spec, along_dim, batch_of, positive, wide


def _rms_norm(x: Tensor, w: Any, eps: float, offset: float = 0, bias: Any = None) -> Tensor:
    if w is not None:
        w = w + offset if offset else w
    y = F.rms_norm(x, x.shape[-1:], None if w is None else w.to(x.dtype), eps)
    return y if bias is None else y + bias.to(x.dtype)


def _rms_rstd(x: Tensor, eps: float) -> Tensor:
    return torch.rsqrt(wide(x).square().mean(-1, keepdim=True) + eps)


def _rms_norm_with_stats(x: Tensor, w: Any, eps: float, **options: Any) -> tuple[Tensor, ...]:
    return _rms_norm(x, w, eps, **options), _rms_rstd(x, eps)


def _rms_norm_gated(x: Tensor, z: Tensor, w: Any, eps: float) -> Tensor:
    return (_rms_norm(x, w, eps) * F.silu(z)).to(x.dtype)


def _normalized_axes(a: Arguments) -> Sequence[int]:
    shape = a["normalized_shape"]
    return range(-1 if isinstance(shape, int) else -len(shape), 0)


def _layer_stats(a: Arguments) -> tuple[Tensor, Tensor]:
    axes = list(_normalized_axes(a))
    x = wide(a["x"])
    mean = x.mean(axes, keepdim=True)
    return mean, torch.rsqrt((x - mean).square().mean(axes, keepdim=True) + a["eps"])


def _layer_norm(x: Tensor, shape: Any, weight: Any, bias: Any, eps: float) -> Tensor:
    if x.element_size() > 2:  # PyTorch mixes dtypes only for a 16-bit x.
        weight, bias = (None if p is None else p.to(x.dtype) for p in (weight, bias))
    shape = [shape] if isinstance(shape, int) else shape
    if x.dtype == torch.float64:  # A shift changes nothing but PyTorch's rounding of derivatives.
        x = x - x.detach().mean(list(range(-len(shape), 0)), keepdim=True)
    return F.layer_norm(x, shape, weight, bias, eps)


def _layer_norm_with_stats(x: Tensor, shape: Any, w: Any, b: Any, eps: float) -> tuple[Tensor, ...]:
    stats = _layer_stats({"x": x, "normalized_shape": shape, "eps": eps})
    return _layer_norm(x, shape, w, b, eps), *stats


def _batch_norm(x: Tensor, mean: Tensor, var: Tensor, w: Any, b: Any, *options: Any) -> Tensor:
    """Unlike F.batch_norm, this has derivatives for the running statistics too."""
    channels = [-1] + [1] * (x.ndim - 2)
    y = (x - mean.view(channels)) / torch.sqrt(var.view(channels) + options[-1])
    y = y if w is None else y * w.view(channels)
    return y if b is None else y + b.view(channels)


def _batch_norm_peer(x: Tensor, *args: Any) -> Tensor:
    if x.dtype == torch.float64:
        args = tuple(p.double() if isinstance(p, Tensor) else p for p in args)
    return F.batch_norm(x, *args)


def _l2norm(x: Tensor, dim: int, eps: float) -> Tensor:
    return x * torch.rsqrt((x * x).sum(dim, keepdim=True) + eps)


def _per_row(m: Tensor, x: Tensor) -> Tensor:
    return m.view(m.shape[0], *[1] * (x.ndim - 2), m.shape[1]) if m.ndim == 2 else m


def _ada_layer_norm(x: Tensor, scale: Tensor, shift: Tensor, eps: float) -> Tensor:
    y = _layer_norm(x, x.shape[-1:], None, None, eps)
    return (y * (1 + _per_row(scale, x)) + _per_row(shift, x)).to(x.dtype)


def _modulated(a: Arguments) -> Sequence[str]:
    rows = [k for k, m in a.items() if isinstance(m, Tensor) and m.ndim in (2, a["x"].ndim)]
    return rows if a["x"].ndim > 1 else []


def _ada_gain(a: Arguments) -> float:
    rstd = _layer_stats({**a, "normalized_shape": 1})[1]
    return _largest(a["scale"], 1) * _largest(rstd)


def _inverse_norm(a: Arguments) -> Tensor:
    norm: Tensor = torch.linalg.vector_norm(a["x"], a.get("p", 2), a["dim"], keepdim=True)
    return 1 / norm.clamp(min=1e-12)


def _largest(w: Tensor | None, offset: float = 0) -> float:
    return 1 if w is None or w.numel() == 0 else max(float((w + offset).abs().max()), 1)


def _rms_gain(a: Arguments) -> Tensor:
    gain = _rms_rstd(a["x"], a["eps"]) * _largest(a["w"], a.get("offset", 0))
    return gain * a["z"].clamp(min=1) if "z" in a else gain


_RMS: dict[str, Any] = {
    "gain": _rms_gain,
    "coupled": lambda _: [-1],
    "shared": ("w", "bias"),
}
_RMS_CALLS = (
    "T[A,B], T[B]",
    "T[A,B,C]",
    "T[A,B], float32[B], 1e-5, offset=1.0, bias=T[B]",
    "T[A,B,C].permute(0,2,1), T[B], bias=T[B]",
)
_LAYER: dict[str, Any] = {
    "calls": (
        "T[A,B], [B], T[B], T[B]",
        "T[A,B], B, eps=1e-6",
        "T[A,B], [B], float32[B], float32[B]",
        "T[A,B,C], [B,C], T[B,C], T[B,C]",
    ),
    "gain": lambda a: _layer_stats(a)[1] * _largest(a["weight"]),
    "coupled": _normalized_axes,
    "shared": ("weight", "bias"),
    "flops": 8,
}


def _batch_norm_training(x: Tensor, w: Any, b: Any, eps: float) -> tuple[Tensor, ...]:
    var, mean = torch.var_mean(wide(x), [0, *range(2, x.ndim)], correction=0)
    return _batch_norm_peer(x, None, None, w, b, True, 0.0, eps), mean, var


def _groups(x: Tensor, groups: int) -> Tensor:
    return torch.unflatten(x, 1, (groups, x.shape[1] // groups)).flatten(2)


def _group_norm(x: Tensor, groups: int, w: Any, b: Any, eps: float) -> Tensor:
    if x.element_size() > 2:
        w, b = (None if p is None else p.to(x.dtype) for p in (w, b))
    return torch.group_norm(x, groups, w, b, eps)


def _group_norm_with_stats(x: Tensor, groups: int, *rest: Any) -> tuple[Tensor, ...]:
    var, mean = torch.var_mean(_groups(wide(x), groups), -1, correction=0)
    return _group_norm(x, groups, *rest), mean, torch.rsqrt(var + rest[-1])


def _channel_gain(a: Arguments, rows: Tensor) -> float:
    rstd = _layer_stats({"x": rows, "normalized_shape": 1, "eps": a["eps"]})[1]
    return _largest(a["weight"]) * _largest(rstd)


_GROUPS: dict[str, Any] = {
    "calls": (
        "T[A,2*B,C+1], 2, T[2*B], T[2*B]",
        "T[A,3*B+3], 3",
        "T[2,A,C,2*B].permute(0,3,1,2), 1, float32[2*B], float32[2*B], 1e-3",
    ),
    "gain": lambda a: _channel_gain(a, _groups(a["x"], a["num_groups"])),
    "batched": batch_of("x", 2),
    "shared": ("weight", "bias"),
    "flops": 8,
}


SPECS = [
    Spec("rms_norm", _rms_norm, _RMS_CALLS, flops=4, **_RMS),
    Spec("rms_norm_with_stats", _rms_norm_with_stats, _RMS_CALLS, flops=4, **_RMS),
    Spec(
        "rms_norm_gated",
        _rms_norm_gated,
        ("T[A,B,C], T[A,B,C], T[C]", "T[A,B], float32[A,B]"),
        flops=10,
        transcendental=True,
        **_RMS,
    ),
    Spec("layer_norm", _layer_norm, **_LAYER),
    Spec("layer_norm_with_stats", _layer_norm_with_stats, **_LAYER),
    Spec(
        "batch_norm",
        _batch_norm,
        (
            "T[A,B,C], float32[B], float32[B], float32[B], float32[B]",
            "T[A,B], T[B], T[B]",
            "T[A,2,C,B].permute(0,3,1,2), T[B], T[B], T[B], T[B], eps=1e-3",
        ),
        peer=_batch_norm_peer,
        domains={"running_var": positive},
        coupled=lambda _: [1],
        shared=("running_mean", "running_var", "weight", "bias"),
        flops=3,
    ),
    Spec(
        "ada_layer_norm",
        _ada_layer_norm,
        (
            "T[A,B,C], T[A,6*C].narrow(1,C,C), T[A,6*C].narrow(1,0,C)",
            "T[A,B,C], T[A,B,2*C].narrow(2,C,C), T[A,B,C]",
            "T[A,B,C], float32[A,1,C], T[C], 1e-5",
            "T[A,B,C], T[A,B,C], T[A,C]",
        ),
        gain=_ada_gain,
        batched=_modulated,
        backward_reads={"x": ["x", "scale"], "scale": ["x"]},
        flops=9,
    ),
    Spec(
        "gated_residual",
        lambda x, y, gate: (x + _per_row(gate, x) * y).to(x.dtype),
        ("T[A,B,C], T[A,B,C], T[A,6*C].narrow(1,2*C,C)", "T[A,B,C], T[A,B,C], T[A,B,C]"),
        batched=_modulated,
        backward_reads={"y": ["gate"], "gate": ["y"]},
        flops=2,
    ),
    Spec(
        "normalize",
        F.normalize,
        ("T[A,B]", "T[A,B,C], dim=1, eps=1.0", "T[A,B], 1.0, -1"),
        gain=_inverse_norm,
        coupled=along_dim,
        flops=3,
    ),
    Spec(
        "l2norm",
        _l2norm,
        ("T[A,B]", "T[A,B,C], 0, 1e-2"),
        gain=_inverse_norm,
        coupled=along_dim,
        flops=3,
    ),
    Spec(
        "batch_norm_training",
        _batch_norm_training,
        ("T[A+1,B,C], float32[B], float32[B]", "T[A+1,B]", "T[A,2,C,B].permute(0,3,1,2), T[B]"),
        gain=lambda a: _channel_gain(a, a["x"].transpose(0, 1).flatten(1)),
        batched=lambda _: (),
        flops=8,
    ),
    Spec("group_norm", _group_norm, **_GROUPS),
    Spec("group_norm_with_stats", _group_norm_with_stats, **_GROUPS),
]
