"""Padding, resizing and sampling, and their backward operators."""

import math
from typing import Any

import torch
from torch import Tensor

from eaves.torch.aten.base import (
    HANDLERS,
    gradients,
    handles,
    need,
    need_fits,
    run,
    serve,
    serve_any,
)


@handles("constant_pad_nd")
def _constant_pad(x: Tensor, pad: list[int], value: Any = 0) -> Tensor:
    need_fits(value, x.dtype)
    need(max(pad, default=0) > 0)
    return run("pad", x, pad, "constant", value)[0]


def _serve_pad(name: str, mode: str, axes: int) -> None:
    def checked(x: Tensor, pad: list[int]) -> tuple[Any, ...]:
        need(len(pad) == 2 * axes and x.ndim - axes in (1, 2) and x.numel() > 0 and min(pad) >= 0)
        return x, pad, mode

    def backward(grad: Tensor, x: Tensor, pad: list[int]) -> Any:
        return gradients("pad", grad, [True], *checked(x, pad))[0]

    serve_any(name, "pad", checked)
    HANDLERS[f"{name}_backward"] = backward


def _serve_resize(name: str, mode: str, antialias: bool = False) -> None:
    def arguments(x: Tensor, size: list[int], *options: Any) -> tuple[Any, ...]:
        align_corners, scales = (None, options) if "nearest" in mode else (options[0], options[1:])
        need(x.ndim == len(size) + 2 and x.numel() > 0)
        need(not (antialias and x.is_cpu and x.itemsize == 2), "PyTorch refuses the dtype")
        if not any(scales):
            return x, size, None, mode, align_corners, None, antialias
        pairs = zip(x.shape[2:], scales, strict=True)
        need(all(scales) and [math.floor(n * scale) for n, scale in pairs] == list(size))
        # PyTorch's kernels disagree about a side that a factor other than 1 leaves as it is.
        need(all(n != m or s == 1 for n, m, s in zip(x.shape[2:], size, scales, strict=True)))
        return x, None, scales, mode, align_corners, None, antialias

    def backward(grad: Tensor, size: list[int], shape: list[int], *options: Any) -> Any:
        last = (
            grad.ndim == 4
            and not grad.is_contiguous()
            and grad.is_contiguous(memory_format=torch.channels_last)
        )
        layout = torch.channels_last if last else torch.contiguous_format
        # It is never read.
        x = torch.empty(shape, dtype=grad.dtype, device=grad.device, memory_format=layout)
        return gradients("interpolate", grad, [True], *arguments(x, size, *options))[0]

    serve(name, "interpolate", arguments)
    HANDLERS[f"{name}_backward"] = backward


def _serve_grid(name: str, rank: int) -> None:
    def arguments(x: Tensor, grid: Tensor, mode: int, padding: int, corners: bool) -> Any:
        need(x.ndim == rank and x.dtype == grid.dtype and x.numel() and grid.numel())
        need(mode in range(7 - rank) and padding in range(3))
        modes, paddings = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
        return x, grid, modes[mode], paddings[padding], corners

    def backward(grad: Tensor, x: Tensor, *rest: Any) -> Any:
        *given, wanted = rest
        need(grad.dtype == x.dtype)
        found = gradients("grid_sample", grad, [wanted[0], True], *arguments(x, *given))
        return tuple(
            y if y is None or y.is_contiguous() else run("contiguous", y)[0] for y in found
        )

    serve(name, "grid_sample", arguments)
    HANDLERS[f"{name}_backward"] = backward


for _axes, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    _serve_pad(f"reflection_pad{_axes}d", "reflect", _axes)
    _serve_pad(f"replication_pad{_axes}d", "replicate", _axes)
    _serve_resize(f"upsample_nearest{_axes}d", "nearest")
    _serve_resize(f"_upsample_nearest_exact{_axes}d", "nearest-exact")
    _serve_resize(f"upsample_{_linear}{_axes}d", _linear)
_serve_resize("upsample_bicubic2d", "bicubic")
_serve_resize("_upsample_bilinear2d_aa", "bilinear", antialias=True)
_serve_resize("_upsample_bicubic2d_aa", "bicubic", antialias=True)
_serve_grid("grid_sampler_2d", 4)
_serve_grid("grid_sampler_3d", 5)
