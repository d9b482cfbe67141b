"""Padding, resizing and pooling, and their backward operators."""

import math
from typing import Any

import torch
from torch import Tensor

from eaves.torch.aten.base import (
    COMPOSITES,
    HANDLERS,
    gradients,
    handles,
    is_floating,
    need,
    need_constant,
    need_fits,
    run,
    serve,
)


@handles("max_pool2d", table=COMPOSITES)
def _max_pool(
    x: Tensor,
    size: Any,
    stride: Any = (),
    padding: Any = (0,),
    dilation: Any = (1,),
    ceil_mode: bool = False,
) -> Tensor:
    need_constant(x)
    need(x.ndim == 4 and x.numel() > 0 and is_floating(x) and set(dilation) == {1})
    need(max(map(len, (size, stride, padding, dilation))) <= 2 and size and padding)
    need(2 * padding[0] <= size[0] and 2 * padding[-1] <= size[-1])
    pads = [padding[0]] * 2 + [padding[-1]] * 2
    return run("max_pool", x, size, stride, "explicit", pads, "NCHW", False, ceil_mode)[0]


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

    serve(name, "pad", checked, floating=False)
    HANDLERS[f"{name}_backward"] = backward


def _serve_resize(name: str, mode: str) -> None:
    def arguments(x: Tensor, size: list[int], *options: Any) -> tuple[Any, ...]:
        align_corners, scales = (None, options) if "nearest" in mode else (options[0], options[1:])
        need(x.ndim == len(size) + 2 and x.numel() > 0)
        if not any(scales):
            return x, size, None, mode, align_corners
        pairs = zip(x.shape[2:], scales, strict=True)
        need(all(scales) and [math.floor(n * scale) for n, scale in pairs] == list(size))
        # PyTorch's kernels disagree about a side that a factor other than 1 leaves as it is.
        need(all(n != m or s == 1 for n, m, s in zip(x.shape[2:], size, scales, strict=True)))
        return x, None, scales, mode, align_corners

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


for _axes, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    _serve_pad(f"reflection_pad{_axes}d", "reflect", _axes)
    _serve_pad(f"replication_pad{_axes}d", "replicate", _axes)
    _serve_resize(f"upsample_nearest{_axes}d", "nearest")
    _serve_resize(f"_upsample_nearest_exact{_axes}d", "nearest-exact")
    _serve_resize(f"upsample_{_linear}{_axes}d", _linear)
_serve_resize("upsample_bicubic2d", "bicubic")
