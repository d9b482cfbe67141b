"""Fake quantisation, and products of quantised or grouped matrices."""

from typing import Any

import torch
from torch import Tensor

from eaves.torch.aten.base import handles, has_nan, need, positional, run, serve, serve_any

_FLOATS = (torch.bfloat16, torch.float32, torch.float16)
_FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2)
_FLOAT32 = torch.finfo(torch.float32)


def _need_plain(
    x: Tensor, scales: list[float], zero_points: list[int], low: int, high: int
) -> None:
    need(x.dtype in _FLOATS and x.numel() > 0)  # For float64, PyTorch keeps a float32 scale.
    need(all(_FLOAT32.tiny <= scale <= _FLOAT32.max for scale in scales))
    need(-(2**23) <= low <= min(zero_points) and max(zero_points) <= high <= 2**23)
    need(not has_nan(x), "PyTorch takes NaN to the lowest level")


def _listed(scale: Tensor, zero_point: Tensor) -> tuple[list[float], list[int]]:
    need(scale.dtype == torch.float32)
    need(zero_point.dtype == torch.int32, "PyTorch adds a floating zero point before it rounds")
    return scale.reshape(-1).tolist(), zero_point.reshape(-1).tolist()


@handles("fake_quantize_per_tensor_affine_cachemask")
def _per_tensor(x: Tensor, scale: float, zero_point: int, *ends: int) -> tuple[Tensor, ...]:
    _need_plain(x, [scale], [zero_point], *ends)
    return tuple(run("fake_quantize", x, scale, zero_point, *ends))


@handles("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams")
def _by_tensors(x: Tensor, scale: Tensor, zero_point: Tensor, is_on: Tensor, *ends: int) -> Any:
    need(scale.numel() == zero_point.numel() == is_on.numel() == 1 and is_on.item() == 1)
    need(x.device == scale.device == zero_point.device)
    scales, zero_points = _listed(scale, zero_point)
    return _per_tensor(x, *scales, *zero_points, *ends)


@handles("fake_quantize_per_channel_affine_cachemask")
def _per_channel(x: Tensor, scale: Tensor, zero_point: Tensor, axis: int, *ends: int) -> Any:
    need(0 <= axis < x.ndim and scale.shape == zero_point.shape == (x.shape[axis],))
    _need_plain(x, *_listed(scale, zero_point), *ends)
    return tuple(run("fake_quantize", x, scale, zero_point, *ends, axis))


def _matrices(a: Tensor, b: Tensor, rank: int = 2) -> None:
    need(a.is_cpu, "PyTorch's rules for it differ from GPU to GPU")
    need(a.ndim == 2 and b.ndim == rank and a.numel() > 0 and b.numel() > 0)


def _int_mm(a: Tensor, b: Tensor) -> tuple[Any, ...]:
    _matrices(a, b)
    need(a.dtype == b.dtype == torch.int8)
    return a, b


serve_any("_int_mm", "scaled_mm", _int_mm)


@handles("_weight_int8pack_mm")
def _int8_weight_mm(x: Tensor, weight: Tensor, scales: Tensor) -> Tensor:
    _matrices(x, weight)
    need(x.dtype == scales.dtype and x.dtype in _FLOATS and weight.dtype == torch.int8)
    need(x.stride(1) == 1 and weight.is_contiguous())
    need(scales.shape == weight.shape[:1] and scales.is_contiguous())
    return run("weight_only_mm", x, weight.T, scales[None])[0]


def _scaled_mm(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> tuple[Any, ...]:
    _matrices(a, b)
    need(a.dtype in _FLOAT8 and b.dtype in _FLOAT8)
    need(out_dtype in _FLOATS and scale_result is None, "PyTorch has its own rules for float8 sums")
    need(a_scale.dtype == b_scale.dtype == torch.float32)
    if a_scale.numel() == b_scale.numel() == 1:
        a_scale, b_scale = a_scale.view(1, 1), b_scale.view(1, 1)
    else:
        need((a_scale.shape, b_scale.shape) == ((len(a), 1), (1, b.shape[1])))
        need(a_scale.is_contiguous() and b_scale.is_contiguous())
    need(bias is None or (bias.shape == b.shape[1:] and bias.dtype in _FLOATS))
    return positional("scaled_mm", a, b, a_scale, b_scale, bias, dtype=out_dtype)


serve("_scaled_mm", "scaled_mm", _scaled_mm)


def _is_aligned(x: Tensor) -> bool:
    """PyTorch wants dense rows or columns, a multiple of 16 bytes apart."""
    x = x.mT if x.stride(-2) == 1 else x
    is_dense = x.stride(-1) == 1 and x.stride(-2) >= x.shape[-1]
    return is_dense and all(step * x.itemsize % 16 == 0 for step in x.stride()[:-1])


@handles("_grouped_mm")
def _grouped_mm(x: Tensor, w: Tensor, ends: Any = None, bias: Any = None, dtype: Any = None) -> Any:
    """With two matrices, the groups divide the inner axis, as in a weight's gradient."""
    _matrices(x, w, 2 if w.ndim == 2 else 3)
    need(x.dtype == w.dtype and x.dtype in _FLOATS and dtype in (None, x.dtype) and bias is None)
    need(ends is not None and ends.dtype == torch.int32 and ends.ndim == 1)
    need(_is_aligned(x) and _is_aligned(w))
    need(w.shape[-1] * w.itemsize % 16 == 0, "PyTorch pads its result's rows")
    split = "inner" if w.ndim == 2 else "rows"
    return run("grouped_mm", *positional("grouped_mm", x, w, ends, split=split))[0]
