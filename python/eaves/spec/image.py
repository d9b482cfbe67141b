import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from eaves.spec.base import Spec, batch_of


def _interpolate(x: Tensor, size: Any, scale_factor: Any, mode: str, align_corners: Any) -> Tensor:
    if "nearest" not in mode:
        return F.interpolate(x, size, scale_factor, mode, align_corners)
    # Which input is nearest depends on PyTorch's dtype; float32's choice is the one to match.
    for axis in range(2, x.ndim):
        own = [v[axis - 2] if isinstance(v, list) else v for v in (size, scale_factor)]
        positions = torch.arange(x.shape[axis], dtype=torch.float32)[None, None]
        x = x.index_select(axis, F.interpolate(positions, own[0], own[1], mode).flatten().long())
    return x


def _interpolate_pos_embed(table: Tensor, h: int, w: int) -> Tensor:
    side = math.isqrt(len(table))
    image = table.reshape(1, side, side, table.shape[1]).permute(0, 3, 1, 2)
    return (
        F.interpolate(image, (h, w), mode="bilinear", align_corners=True)[0]
        .flatten(1)
        .T.contiguous()
    )


def _max_pool(
    x: Tensor,
    ksize: Any,
    strides: Any,
    mode: str,
    pads: Any,
    layout: str,
    whole: bool,
    ceil_mode: bool,
    dilation: Any,
) -> Tensor:
    def pair(given: Any) -> list[int]:
        given = [given] * 2 if isinstance(given, int | torch.SymInt) else given
        return list(given if len(given) == 2 else given[2:] if layout == "NCHW" else given[1:3])

    image = x if layout == "NCHW" else x.permute(0, 3, 1, 2)
    sides = list(image.shape[2:])
    window = sides if whole else pair(ksize)
    steps = pair(strides) if strides else window
    gaps = pair(dilation or 1)
    pads = pads or [0] * 4
    if mode == "same":
        totals = [
            max((-(-n // s) - 1) * s + (k - 1) * d + 1 - n, 0)
            for n, k, s, d in zip(sides, window, steps, gaps, strict=True)
        ]
        pads = [half for total in totals for half in (total // 2, total - total // 2)]
    wide = image if x.is_floating_point() else image.double()
    padded = F.pad(wide, [*pads[2:], *pads[:2]], value=-math.inf) if any(pads) else wide
    y = F.max_pool2d(padded, window, steps, 0, gaps, ceil_mode)
    # No window starts in the padding after the image.
    height, width = (
        -(-(n + before) // s) for n, before, s in zip(sides, pads[::2], steps, strict=True)
    )
    y = y[:, :, :height, :width].to(x.dtype)
    return y.contiguous() if layout == "NCHW" else y.permute(0, 2, 3, 1).contiguous()


SPECS = [
    Spec(
        "interpolate",
        _interpolate,
        (
            "T[2,A,B,C], scale_factor=2.0",
            "T[1,A,B,C], [7,33], mode='nearest-exact'",
            "T[2,A,B+1,C+1], scale_factor=0.5, mode='bilinear'",
            "T[2,B,C,A].permute(0,3,1,2), [5,C+3], mode='bilinear', align_corners=True",
            # Exact coordinates: PyTorch's rounding of others exceeds float64's tolerance here.
            "T[1,A,B,C+1], scale_factor=[1.6,0.8], mode='bicubic'",
            "T[1,2,B,C], [B+1,3], mode='bicubic', align_corners=True",
            "T[2,A,B], C, mode='linear'",
            "T[1,2,A,B,C], [3,B,C+2], mode='trilinear'",
        ),
        peer=F.interpolate,
        # Source coordinates are usually rounded to float32.
        loose_gain=lambda a, dtype, _: 1 + max(a["x"].shape[2:]) / 16 * (dtype == torch.float32),
        batched=batch_of("x", 1),
        backward_reads={},
        flops=8,
    ),
    Spec(
        "interpolate_pos_embed",
        _interpolate_pos_embed,
        ("T[2304,A], 7, 30", "T[16,A], B, C", "T[1,A], B, 2"),
        batched=lambda _: (),
        backward_reads={},
        flops=8,
    ),
    Spec(
        "max_pool",
        _max_pool,
        (
            "T[2,A,B+1,C+1], 2",
            "T[1,A,B,C], [3,4], [2,3], 'same'",
            "T[2,B,C,A], [1,3,3,1], [1,2,1,1], 'same', data_format='NHWC'",
            "T[1,A,B+1,C+1], [3,2], [2,2], 'explicit', [1,0,1,1], ceil_mode=True",
            "T[1,B+2,C+2,A], 3, 2, 'valid', data_format='NHWC', ceil_mode=True",
            "T[2,A,B,C], global_pooling=True",
            "T[1,A,B+4,C+3], [3,2], [1,2], 'explicit', [1,2,1,0], dilation=[2,3]",
        ),
        ulps=0,
        batched=batch_of("x", 1),
        integers=True,
        flops=4,
    ),
    Spec(
        "avg_pool2d",
        lambda x, size, stride, padding, *rest: F.avg_pool2d(x, size, stride, padding or 0, *rest),
        (
            "T[2,A,B+1,C+1], 2",
            "T[A,B,C], [3,2], [2,1], 1, True",
            "T[2,B,C,A].permute(0,3,1,2), 3, 2, 1, True, False",
            "T[1,A,B+1,C], [2,1], 1, divisor_override=3",
        ),
        batched=batch_of("x", 4),
        backward_reads={},
        flops=4,
    ),
    Spec(
        "im2col",
        lambda x, size, gaps, pads, steps: F.unfold(x, size, gaps or 1, pads or 0, steps or 1),
        ("T[2,A,B+1,C+1], 2", "T[A,B+2,C], [3,2], [2,1], 1, [1,3]", "T[1,A,B,C], 1, stride=2"),
        ulps=0,
        batched=batch_of("x", 4),
        backward_reads={},
        flops=0,
    ),
    Spec(
        "col2im",
        lambda x, size, window, gaps, pads, steps: F.fold(
            x, size, window, gaps or 1, pads or 0, steps or 1
        ),
        (
            "T[2,9*A,B*C], [B,C], 3, 1, 1",
            "T[6*A,(B+1)*C], [B+3,3*C-2], [3,2], [2,1], 1, [1,3]",
            "T[1,4*A,B*C], [2*B,2*C], 2, stride=2",
        ),
        batched=batch_of("x", 3),
        backward_reads={},
        flops=9,
    ),
]
