"""Norms and their backward operators."""

from typing import Any

import torch
from torch import Tensor

from eaves.torch.aten.base import COMPOSITES, gradients, handles, is_floating, need, run


# A norm's backward is given the statistics, not eps, and PyTorch rounds them to 16 bits. eaves
# computes them again instead, so the forward leaves eps on their storage, which autograd keeps.
def _with_eps(rstd: Tensor, eps: float) -> Tensor:
    vars(rstd.untyped_storage())["eaves_eps"] = eps
    return rstd


def _eps_of(rstd: Tensor) -> Any:
    eps = vars(rstd.untyped_storage()).get("eaves_eps")
    need(eps is not None)
    return eps


def _as(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x if x.dtype == dtype else run("cast", x, dtype)[0]


def _parameter_dtype(x: Tensor, *parameters: Tensor | None) -> torch.dtype:
    """PyTorch takes parameters of x's dtype, or float32 ones for a 16-bit x."""
    dtypes = {p.dtype for p in parameters if p is not None} or {x.dtype}
    need(dtypes == {x.dtype} or (dtypes == {torch.float32} and x.element_size() == 2))
    need(x.numel() > 0)
    return dtypes.pop()


@handles("native_layer_norm")
def _layer_norm(x: Tensor, shape: list[int], w: Any, b: Any, eps: float) -> tuple[Tensor, ...]:
    dtype = _parameter_dtype(x, w, b)
    dtype = dtype if x.is_cpu else torch.promote_types(dtype, torch.float32)
    y, *stats = run("layer_norm_with_stats", x, shape, w, b, eps)
    mean, rstd = (_as(s, dtype) for s in stats)
    return y, mean, _with_eps(rstd, eps)


@handles("native_layer_norm_backward")
def _layer_norm_backward(
    grad: Tensor, x: Tensor, shape: list[int], _: Any, rstd: Tensor, w: Any, b: Any, mask: Any
) -> tuple[Any, ...]:
    wanted = [mask[0], False, mask[1], mask[2]]
    dx, _, dw, db = gradients("layer_norm", grad, wanted, x, shape, w, b, _eps_of(rstd))
    return dx, dw, db


def _need_channel_kernel(x: Tensor) -> None:
    need(x.is_cpu and x.dtype != torch.float64, "PyTorch's kernel is as fast")


@handles("native_batch_norm")
def _batch_norm(
    x: Tensor, w: Any, b: Any, mean: Any, var: Any, training: bool, momentum: float, eps: float
) -> tuple[Tensor, ...]:
    need(x.is_cpu, "PyTorch's backward on a GPU reads what its forward saved")
    dtype = _parameter_dtype(x, w, b, mean, var)
    if not training:
        y = run("batch_norm", x, mean, var, w, b, False, momentum, eps)[0]
        return y, x.new_empty(0, dtype=dtype), x.new_empty(0, dtype=dtype)
    _need_channel_kernel(x)
    need(eps > 0, "PyTorch takes the inverse of a zero deviation for zero")
    y, center, variance = run("batch_norm_training", x, w, b, eps)
    rstd = run("rsqrt", run("add", variance, eps)[0])[0]
    if mean is not None or var is not None:
        run("batch_norm_update", mean, var, center, variance, x.numel() // x.shape[1], momentum)
    return y, _as(center, dtype), _with_eps(_as(rstd, dtype), eps)


@handles("native_batch_norm_backward")
def _batch_norm_backward(grad: Tensor, x: Tensor, w: Any, mean: Any, var: Any, *rest: Any) -> Any:
    center, rstd, training, eps, mask = rest
    need(w is not None or not mask[1])
    if training:
        need(rstd is not None)
        mean, var, eps = None, None, _eps_of(rstd)
    # The bias is not given, and does not matter: any tensor of its shape and dtype stands for it.
    bias = center if training else mean
    wanted = [mask[0], False, False, mask[1], mask[2]]
    found = gradients("batch_norm", grad, wanted, x, mean, var, w, bias, training, 0.0, eps)
    return found[0], found[3], found[4]


@handles("native_group_norm")
def _group_norm(x: Tensor, w: Any, b: Any, *sizes: Any) -> tuple[Tensor, ...]:
    batch, channels, positions, groups, eps = sizes
    _need_channel_kernel(x)
    need(x.shape[:2] == (batch, channels) and x.numel() == batch * channels * positions)
    dtype = _parameter_dtype(x, w, b)
    y, mean, rstd = run("group_norm_with_stats", x, groups, w, b, eps)
    return y, _as(mean, dtype), _with_eps(_as(rstd, dtype), eps)


@handles("native_group_norm_backward")
def _group_norm_backward(
    grad: Tensor, x: Tensor, _: Any, rstd: Tensor, w: Any, *rest: Any
) -> tuple[Any, ...]:
    groups, mask = rest[3:]
    eps = _eps_of(rstd)
    need(w is not None or not mask[1])
    bias = rstd.new_zeros(x.shape[1]) if w is None else w
    wanted = [mask[0], False, mask[1], mask[2]]
    dx, _, dw, db = gradients("group_norm", grad, wanted, x, groups, w, bias, eps)
    return dx, dw, db


@handles("rms_norm", table=COMPOSITES)
def _rms_norm_by_fused(x: Tensor, shape: list[int], w: Any = None, eps: Any = None) -> Any:
    """On the CPU, PyTorch spells rms_norm out in five operators instead of the fused one."""
    need(is_floating(x) and len(shape) == 1 and x.numel() > 0 and x.shape[-1:] == tuple(shape))
    need(w is None or (w.shape == x.shape[-1:] and w.dtype == x.dtype))
    return torch.ops.aten._fused_rms_norm(x, shape, w, eps)[0]


@handles("_fused_rms_norm")
def _rms_norm(x: Tensor, shape: list[int], w: Any, eps: float | None) -> tuple[Tensor, ...]:
    need(x.shape[-1:] == tuple(shape))
    if eps is None:
        eps = torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps
    y, rstd = run("rms_norm_with_stats", x, w, eps)
    return y, _with_eps(rstd, eps)


@handles("_fused_rms_norm_backward")
def _rms_norm_backward(
    grad: Tensor, x: Tensor, shape: list[int], rstd: Tensor, w: Any, mask: list[bool]
) -> tuple[Any, ...]:
    return tuple(gradients("rms_norm", grad, mask, x, w, _eps_of(rstd)))
