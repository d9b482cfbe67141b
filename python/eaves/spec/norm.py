from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from eaves.spec.base import Arguments, Spec, along_dim, batch_of, positive, wide
from eaves.spec.common import swish, uncut


def rms_norm(x: Tensor, w: Any, eps: float, offset: float = 0, bias: Any = None) -> Tensor:
    if w is not None:
        w = w + offset if offset else w
    y = F.rms_norm(x, x.shape[-1:], None if w is None else w.to(x.dtype), eps)
    return y if bias is None else y + bias.to(x.dtype)


def rms_rstd(x: Tensor, eps: float) -> Tensor:
    return torch.rsqrt(wide(x).square().mean(-1, keepdim=True) + eps)


def _rms_norm_with_stats(x: Tensor, w: Any, eps: float, **options: Any) -> tuple[Tensor, ...]:
    return rms_norm(x, w, eps, **options), rms_rstd(x, eps)


def _rms_norm_gated(x: Tensor, z: Tensor, w: Any, eps: float) -> Tensor:
    return (rms_norm(x, w, eps) * F.silu(z)).to(x.dtype)


def _normalized_axes(a: Arguments) -> Sequence[int]:
    shape = a["normalized_shape"]
    return range(-1 if isinstance(shape, int) else -len(shape), 0)


def layer_stats(a: Arguments) -> tuple[Tensor, Tensor]:
    axes = list(_normalized_axes(a))
    x = wide(a["x"])
    mean = x.mean(axes, keepdim=True)
    return mean, torch.rsqrt((x - mean).square().mean(axes, keepdim=True) + a["eps"])


def layer_norm(x: Tensor, shape: Any, weight: Any, bias: Any, eps: float) -> Tensor:
    if x.element_size() > 2:  # PyTorch mixes dtypes only for a 16-bit x.
        weight, bias = (None if p is None else p.to(x.dtype) for p in (weight, bias))
    shape = [shape] if isinstance(shape, int) else shape
    if x.dtype == torch.float64:  # A shift changes nothing but PyTorch's rounding of derivatives.
        x = x - x.detach().mean(list(range(-len(shape), 0)), keepdim=True)
    return F.layer_norm(x, shape, weight, bias, eps)


def _layer_norm_with_stats(x: Tensor, shape: Any, w: Any, b: Any, eps: float) -> tuple[Tensor, ...]:
    stats = layer_stats({"x": x, "normalized_shape": shape, "eps": eps})
    return layer_norm(x, shape, w, b, eps), *stats


def _batch_norm(x: Tensor, mean: Tensor, var: Tensor, w: Any, b: Any, *options: Any) -> Tensor:
    """Unlike F.batch_norm, this has derivatives for the running statistics too."""
    if options[0]:
        return _batch_norm_peer(x, mean, var, w, b, *options)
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


def _modulate(x: Tensor, scale: Any, shift: Any) -> Tensor:
    y = x if scale is None else x * (1 + _per_row(scale, x))
    return (y if shift is None else y + _per_row(shift, x)).to(x.dtype)


def ada_layer_norm(
    x: Tensor, scale: Tensor, shift: Tensor, eps: float, weight: Any, bias: Any
) -> Tensor:
    return _modulate(layer_norm(x, x.shape[-1:], weight, bias, eps), scale, shift)


def _ada_layer_norm_with_stats(x: Tensor, *rest: Any, **weights: Any) -> tuple[Tensor, ...]:
    stats = layer_stats({"x": x, "normalized_shape": 1, "eps": rest[-1]})
    return ada_layer_norm(x, *rest, **weights), *stats


def modulated(a: Arguments) -> Sequence[str]:
    rows = [k for k, m in a.items() if isinstance(m, Tensor) and m.ndim in (2, a["x"].ndim)]
    return rows if a["x"].ndim > 1 else []


def ada_gain(a: Arguments) -> float:
    rstd = layer_stats({**a, "normalized_shape": 1})[1]
    return largest(a["scale"], 1) * largest(rstd) * largest(a["weight"])


def _inverse_norm(a: Arguments) -> Tensor:
    norm: Tensor = torch.linalg.vector_norm(a["x"], a.get("p", 2), a["dim"], keepdim=True)
    return 1 / norm.clamp(min=1e-12)


def largest(w: Tensor | None, offset: float = 0) -> float:
    return 1 if w is None or w.numel() == 0 else max(float((w + offset).abs().max()), 1)


def _rms_gain(a: Arguments) -> Tensor:
    gain = rms_rstd(a["x"], a["eps"]) * largest(a["w"], a.get("offset", 0))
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
    "gain": lambda a: layer_stats(a)[1] * largest(a["weight"]),
    "coupled": _normalized_axes,
    "shared": ("weight", "bias"),
    "flops": 8,
}


def _batch_norm_training(x: Tensor, w: Any, b: Any, eps: float) -> tuple[Tensor, ...]:
    var, mean = torch.var_mean(wide(x), [0, *range(2, x.ndim)], correction=0)
    return _batch_norm_peer(x, None, None, w, b, True, 0.0, eps), mean, var


def _batch_norm_update(
    running_mean: Tensor, running_var: Tensor, mean: Tensor, var: Tensor, count: int, share: float
) -> None:
    running_mean.lerp_(mean.to(running_mean.dtype), share)
    running_var.lerp_(var.to(running_var.dtype) * (count / (count - 1)), share)


def _groups(x: Tensor, groups: int) -> Tensor:
    return torch.unflatten(x, 1, (groups, x.shape[1] // groups)).flatten(2)


def group_norm(x: Tensor, groups: int, w: Any, b: Any, eps: float) -> Tensor:
    if x.element_size() > 2:
        w, b = (None if p is None else p.to(x.dtype) for p in (w, b))
    if x.dtype == torch.float64 and x.numel():  # As in layer_norm.
        means = _groups(x.detach(), groups).mean(-1).repeat_interleave(x.shape[1] // groups, 1)
        x = x - means.view(*x.shape[:2], *[1] * (x.ndim - 2))
    return torch.group_norm(x, groups, w, b, eps)


def _group_norm_with_stats(x: Tensor, groups: int, *rest: Any) -> tuple[Tensor, ...]:
    rows = _groups(wide(x), groups)
    var, mean = torch.var_mean(rows, -1, correction=0)
    if x.dtype == torch.float64:  # As in layer_norm.
        var = torch.var(rows - mean.detach()[..., None], -1, correction=0)
    return group_norm(x, groups, *rest), mean, torch.rsqrt(var + rest[-1])


def _group_norm_silu_with_stats(*arguments: Any, beta: float) -> tuple[Tensor, ...]:
    h, *stats = _group_norm_with_stats(*arguments)
    return swish(h, beta), *stats


def _channel_gain(a: Arguments, rows: Tensor) -> float:
    rstd = layer_stats({"x": rows, "normalized_shape": 1, "eps": a["eps"]})[1]
    return largest(a["weight"]) * largest(rstd)


def _batch_gain(a: Arguments) -> float:
    return _channel_gain(a, a["x"].transpose(0, 1).flatten(1))


def group_gain(a: Arguments) -> float:
    return _channel_gain(a, _groups(a["x"], a["num_groups"]))


_GROUPS: dict[str, Any] = {
    "calls": (
        "T[A,2*B,C+1], 2, T[2*B], T[2*B]",
        "T[A,3*B+3], 3",
        "T[2,A,C,2*B].permute(0,3,1,2), 1, float32[2*B], float32[2*B], 1e-3",
    ),
    "gain": group_gain,
    "batched": batch_of("x", 2),
    "shared": ("weight", "bias"),
    "flops": 8,
}
_GATED_GROUPS: dict[str, Any] = {
    **{k: x for k, x in _GROUPS.items() if k != "calls"},
    "flops": 13,
    "transcendental": True,
}
_ADA: dict[str, Any] = {
    "gain": ada_gain,
    "batched": modulated,
    "shared": ("weight", "bias"),
    "backward_reads": {"x": ["x", "scale"], "scale": ["x"], "weight": ["x", "scale"]},
    "flops": 9,
}


SPECS = [
    Spec("rms_norm", rms_norm, _RMS_CALLS, flops=4, **_RMS),
    Spec("rms_norm_with_stats", _rms_norm_with_stats, _RMS_CALLS, flops=4, **_RMS),
    Spec(
        "rms_norm_gated",
        _rms_norm_gated,
        ("T[A,B,C], T[A,B,C], T[C]", "T[A,B], float32[A,B]"),
        flops=10,
        transcendental=True,
        **_RMS,
    ),
    Spec("layer_norm", layer_norm, **_LAYER),
    Spec("layer_norm_with_stats", _layer_norm_with_stats, **_LAYER),
    Spec(
        "batch_norm",
        _batch_norm,
        (
            "T[A,B,C], float32[B], float32[B], float32[B], float32[B]",
            "T[A,B], T[B], T[B]",
            "T[A,2,C,B].permute(0,3,1,2), T[B], T[B], T[B], T[B], eps=1e-3",
            "T[A+1,B,C], None, None, T[B], T[B], True",
        ),
        peer=_batch_norm_peer,
        domains={"running_var": positive},
        gain=lambda a: _batch_gain(a) if a["training"] else 1.0,
        coupled=lambda a: [0, 1] if a["training"] else [1],
        shared=("running_mean", "running_var", "weight", "bias"),
        constants=("running_mean", "running_var"),
        flops=3,
    ),
    Spec(
        "ada_layer_norm",
        ada_layer_norm,
        (
            "T[A,B,C], T[A,6*C].narrow(1,C,C), T[A,6*C].narrow(1,0,C)",
            "T[A,B,C], T[A,B,2*C].narrow(2,C,C), T[A,B,C]",
            "T[A,B,C], float32[A,1,C], T[C], 1e-5",
            "T[A,B,C], T[A,B,C], T[A,C]",
            "T[A,B,C], T[A,C], T[A,C], weight=T[C], bias=T[C]",
        ),
        **_ADA,
    ),
    Spec(
        "ada_layer_norm_with_stats",
        _ada_layer_norm_with_stats,
        ["T[A,B,C], T[A,C], T[A,C], weight=T[C]"],
        **_ADA,
    ),
    Spec(
        "modulate",
        _modulate,
        ("T[A,B,C], T[A,C], T[A,C]", "T[A,B,C], T[A,B,C]", "T[A,B], None, float32[B]"),
        batched=modulated,
        backward_reads={"x": ["scale"], "scale": ["x"]},
        flops=3,
    ),
    Spec(
        "gated_residual",
        lambda x, y, gate: (x + _per_row(gate, x) * y).to(x.dtype),
        ("T[A,B,C], T[A,B,C], T[A,6*C].narrow(1,2*C,C)", "T[A,B,C], T[A,B,C], T[A,B,C]"),
        batched=modulated,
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
        gain=_batch_gain,
        batched=uncut,
        flops=8,
    ),
    Spec("group_norm", group_norm, **_GROUPS),
    Spec("group_norm_with_stats", _group_norm_with_stats, **_GROUPS),
    Spec(
        "batch_norm_update",
        _batch_norm_update,
        ["T[A], T[A], wide[A], wide[A], 5, 0.25"],
        has_derivatives=False,
        flops=7,
    ),
    Spec(
        "group_norm_silu",
        lambda *arguments, beta: swish(group_norm(*arguments), beta),
        (
            "T[A,2*B,C+1], 2, T[2*B], T[2*B]",
            "T[A,2*B,C+1], 2, T[2*B], T[2*B], beta=1.702",
            "T[2,A,C,2*B].permute(0,3,1,2), 2, float32[2*B], float32[2*B], 1e-3",
        ),
        **_GATED_GROUPS,
    ),
    Spec(
        "group_norm_silu_with_stats",
        _group_norm_silu_with_stats,
        ["T[A,2*B,C+1], 2, T[2*B], T[2*B]"],
        **_GATED_GROUPS,
    ),
]
