"""Images read between their pixels: on a grid, or at a convolution's moved taps."""

import functools
import importlib
import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from eaves.spec.base import Arguments, Spec, per_axis, wide
from eaves.spec.common import in_forward_mode


@functools.cache
def _torchvision() -> Any:
    try:
        return importlib.import_module("torchvision.ops")
    except (ImportError, RuntimeError):
        return None


def vision_for(x: Tensor) -> Any:
    """torchvision's operators, if they are installed and can take this call."""
    is_plain = type(x) is Tensor and not in_forward_mode()
    return _torchvision() if is_plain and x.numel() and x.device.type in ("cpu", "cuda") else None


def cubic(d: Tensor, a: float) -> Tensor:
    return torch.where(d < 1, (a + 2) * d**3 - (a + 3) * d**2 + 1, a * (d - 1) * (d - 2) ** 2)


def _bounded(at: Tensor, size: int, padding: str, mirror: float) -> Tensor:
    if padding == "reflection" and (span := size - 1 - 2 * mirror):
        at = mirror + span - ((at - mirror).remainder(2 * span) - span).abs()
    if padding == "zeros":
        return at
    return at.where((at > 0) & (at < size - 1), at.detach().clamp(0, size - 1))


def _taps(at: Tensor, size: int, mode: str, *border: Any) -> list[tuple[Tensor, Any]]:
    if mode == "bicubic":
        pixels = [at.detach().floor() + k for k in (-1, 0, 1, 2)]
        distances = [at - p if k < 2 else p - at for k, p in enumerate(pixels)]
        pairs = zip(pixels, distances, strict=True)
        return [(_bounded(p, size, *border), cubic(d, -0.75)) for p, d in pairs]
    at = _bounded(at, size, *border)
    low = at.detach().floor()
    return (
        [(at.detach().round(), 1)]
        if mode == "nearest"
        else [(low, low + 1 - at), (low + 1, at - low)]
    )


def sampled(
    x: Tensor, images: Tensor, places: Sequence[Tensor], mode: str = "bilinear", *border: Any
) -> Tensor:
    """`[..., channels]` at places in pixels, outermost first. Unlike PyTorch's kernels, it has
    tangents in every version."""
    rows, sides, total = x.movedim(1, -1), x.shape[2:], x.new_zeros(())
    each = [
        _taps(at, n, mode, *border or ("zeros", 0)) for at, n in zip(places, sides, strict=True)
    ]
    for taps in itertools.product(*each):
        pairs = list(zip(taps, sides, strict=True))
        share: Any = math.prod(w * ((p >= 0) & (p < n)) for (p, w), n in pairs)
        pixels = [p.clamp(0, n - 1).long() for (p, _), n in pairs]
        total = total + rows[images, *pixels] * share[..., None]
    return total


def _numbered(count: int, rank: int, like: Tensor) -> Tensor:
    return torch.arange(count, device=like.device).view(-1, *[1] * (rank - 1))


def _grid_sample(x: Tensor, grid: Tensor, mode: str, padding: str, corners: Any) -> Tensor:
    image, points = wide(x), grid.to(wide(x).dtype)  # PyTorch's 16-bit kernel can crash.
    if not in_forward_mode() and (x.ndim == 4 or mode != "bicubic"):
        return F.grid_sample(image, points, mode, padding, bool(corners)).to(x.dtype)
    if 0 in x.shape[2:]:
        raise ValueError("there is nothing to sample")
    places = [
        (points[..., -1 - k] + 1) * (n - bool(corners)) / 2 - 0.5 * (not corners)
        for k, n in enumerate(x.shape[2:])
    ]
    images = _numbered(len(x), x.ndim - 1, x)
    y = sampled(image, images, places, mode, padding, 0 if corners else -0.5)
    return y.movedim(-1, 1).to(x.dtype).contiguous()


def _in_blocks(x: Tensor, *others: Any) -> Tensor:
    """PyTorch adds a grid's gradient over all channels in one chain."""
    return torch.cat([_grid_sample(part, *others) for part in x.split(128, 1)], 1)


def _deform_im2col(x: Tensor, offset: Tensor, kernel_size: Any, *rest: Any) -> Tensor:
    (height, width), stride, padding, dilation = map(
        per_axis, (kernel_size, *rest[:3]), [2] * 4, (1, 1, 0, 1)
    )
    if 0 in (*x.shape[1:], *offset.shape[1:]):
        raise ValueError("there is nothing to sample")
    groups, taps = offset.shape[1] // (2 * height * width), _numbered(height * width, 3, x)
    image = wide(x).unflatten(1, (groups, -1)).flatten(0, 1)
    moves = offset.to(image.dtype).reshape(len(image), height * width, 2, *offset.shape[2:])
    places = [
        moves[:, :, k] + _numbered(n, 2 - k, x) * stride[k] + tap * dilation[k] - padding[k]
        for k, (n, tap) in enumerate(
            zip(offset.shape[2:], (taps // width, taps % width), strict=True)
        )
    ]
    y = sampled(image, _numbered(len(image), 4, x), places).movedim(-1, 1)
    if rest[3] is not None:
        y = y * rest[3].reshape(len(image), 1, *y.shape[2:])
    return y.reshape(len(x), x.shape[1] * len(taps), *y.shape[3:]).to(x.dtype).contiguous()


def _deform_conv2d(x: Tensor, offset: Tensor, weight: Tensor, bias: Any, *rest: Any) -> Tensor:
    columns = _deform_im2col(wide(x), offset, list(weight.shape[2:]), *rest)
    filters, bias = (
        weight.flatten(1).to(columns.dtype),
        None if bias is None else bias.to(columns.dtype),
    )
    y = F.conv2d(columns, filters[..., None, None], bias, groups=x.shape[1] // weight.shape[1])
    return y.to(x.dtype).contiguous()


def _deform_conv2d_peer(x: Tensor, offset: Tensor, weight: Tensor, bias: Any, *rest: Any) -> Any:
    if not (vision := vision_for(x)) or not (offset.numel() and weight.numel()):
        return _deform_conv2d(x, offset, weight, bias, *rest)
    given = [y if y is None else y.to(wide(x).dtype) for y in (x, offset, weight, bias, rest[3])]
    return vision.deform_conv2d(*given[:4], *map(per_axis, rest, [2] * 3, (1, 0, 1)), given[4]).to(
        x.dtype
    )


def _exact(scale: float) -> Any:
    """With the bits of a float32, so that float64 positions are not rounded either."""
    return lambda x: (scale * x).float().double()


def _flops(a: Arguments) -> float:
    windows = len(a["x"]) * a["offset"].shape[2:].numel()
    return float(
        2 * windows * (a["weight"].numel() + 4 * a["x"].shape[1] * a["weight"].shape[2:].numel())
    )


SPECS = [
    Spec(
        "grid_sample",
        _in_blocks,
        (
            "T[2,A,B,C], T[2,B,C,2]",
            "T[A,B,C,3].permute(0,3,1,2), wide[A,5,C,2], 'bilinear', 'border', True",
            "T[1,A,B,5], wide[1,3,C,2], 'bilinear', 'reflection'",
            "T[2,A,B,C], wide[2,B,3,2], 'nearest', 'reflection', True",
            "T[A,2,B,C], wide[A,2,C,2], 'nearest'",
            "T[1,B,C,A].permute(0,3,1,2), wide[1,B,2,2], 'bicubic'",
            "T[1,A,3,B], wide[1,C,2,2], 'bicubic', 'border'",
            "T[2,A,B,3], wide[2,1,C,2], 'bicubic', 'reflection', True",
            "T[1,A,B,3,C], wide[1,2,B,3,3], 'nearest', 'border'",
            "T[1,A,2,B,3], wide[1,C,1,2,3], 'bilinear', 'reflection', True",
            "T[1,A,3,B,2], wide[1,1,1,C,3], 'bicubic'",
        ),
        peer=_grid_sample,
        domains={"grid": _exact(0.6)},
        batched=lambda _: ("x", "grid"),
        dense=True,
        has_second_derivatives=False,
        flops=8,
    ),
    Spec(
        "deform_im2col",
        _deform_im2col,
        (
            "T[2,A,B,C], T[2,8,B+1,C+1], 2, 1, 1",
            "T[A,B+2,5,4].permute(0,3,1,2), wide[A,8,B,3], [2,1], [1,2], 0, 2, T[A,4,B,3]",
        ),
        domains={"offset": _exact(1)},
        batched=lambda _: ("x", "offset", "mask"),
        shapes=lambda a: [
            [
                a["x"].shape[0],
                a["x"].shape[1] * math.prod(per_axis(a["kernel_size"], 2)),
                *a["offset"].shape[2:],
            ]
        ],
        dense=True,
        has_second_derivatives=False,
        flops=8,
    ),
    Spec(
        "deform_conv2d",
        _deform_conv2d,
        (
            "T[2,A,B,5], T[2,18,B,5], T[C,A,3,3], T[C], 1, 1",
            "T[A,4,B+2,5], wide[A,8,B,3], T[2*C,2,2,1], None, [1,2], 0, 2, T[A,4,B,3]",
        ),
        peer=_deform_conv2d_peer,
        domains={"offset": _exact(1)},
        batched=lambda _: ("x", "offset", "mask"),
        shared=("weight", "bias"),
        shapes=lambda a: [[a["x"].shape[0], a["weight"].shape[0], *a["offset"].shape[2:]]],
        dense=True,
        has_second_derivatives=False,
        uses_library=True,
        flops=_flops,
    ),
]
