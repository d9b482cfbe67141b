"""Resizing."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from eaves.spec.base import Spec, batch_of, wide
from eaves.spec.common import uncut
from eaves.spec.sampler import cubic

_ROUNDINGS: dict[str, Any] = {
    "round_prefer_floor": lambda x: (x - 0.5).ceil(),
    "round_prefer_ceil": lambda x: (x + 0.5).floor(),
    "floor": torch.floor,
    "ceil": torch.ceil,
}


def _sources(at: Tensor, size: int, length: float, coordinates: str, roi: Any) -> Tensor:
    """As ONNX defines them. `length` is that of the result, before it is rounded down."""
    centred = (at + 0.5) * size / length - 0.5
    start, end = roi or (0, 1)
    span = (end - start) * (size - 1)
    spread = at * span / (len(at) - 1) if len(at) > 1 else at + span / 2 * bool(roi)
    return {
        "half_pixel": centred,
        "half_pixel_symmetric": centred + size / 2 * (1 - len(at) / length),
        "pytorch_half_pixel": centred * (len(at) > 1),
        "asymmetric": at * size / length,
    }.get(coordinates or "half_pixel", start * (size - 1) + spread)


def _filtered(x: Tensor, sources: Tensor, mode: str, width: float, options: Any) -> Tensor:
    """Along the last axis."""
    reach = width * (1 if "linear" in mode else 2 if "cubic" in mode else 3)
    taps = (sources[:, None] - reach).floor() + torch.arange(2 * reach + 2, device=x.device)
    d = (taps - sources[:, None]).abs() / width
    if "cubic" in mode:
        weights = cubic(d, options["cubic_coefficient"] or -0.75)
    else:
        weights = 1 - d if "linear" in mode else d.sinc() * (d / 3).sinc()
    weights = weights * (d * width < reach)
    if options["exclude_outside"]:
        weights = weights * ((taps >= 0) & (taps < x.shape[-1]))
    weights = (weights / weights.sum(1, True)).to(x.dtype)
    return (x[..., taps.clamp(0, x.shape[-1] - 1).long()] * weights).sum(-1)


def _by_formula(x: Tensor, size: Any, scale: Any, mode: str, rest: Any, options: Any) -> Any:
    axes, roi, (_, recomputes, antialias) = x.ndim - 2, options["roi"], rest
    if 0 in x.shape[2:]:
        raise ValueError("there is nothing to resize")
    if not options["coordinates"] and antialias:
        options = {**options, "cubic_coefficient": -0.5, "exclude_outside": True}
    y, outside = x, x.new_zeros((), dtype=torch.bool)
    for k, n in enumerate(x.shape[2:]):
        own, factor = (v[k] if isinstance(v, list) else v for v in (size, scale))
        length = n * factor if factor else own
        if recomputes:
            length = math.floor(length)
        if length < 1:
            raise ValueError("nothing would be left")
        at = torch.arange(math.floor(length), dtype=torch.float64, device=x.device)
        sources = _sources(at, n, length, options["coordinates"], roi and roi[k::axes])
        y = y.movedim(2, -1)
        if mode == "nearest":
            y = y[..., _ROUNDINGS[options["nearest_mode"]](sources).clamp(0, n - 1).long()]
        else:
            y = _filtered(y, sources, mode, max(n / length, 1) if antialias else 1, options)
        outside = outside[..., None] | (((sources < 0) | (sources > n - 1)) & bool(roi))
    return y.masked_fill(outside, options["extrapolation_value"]).contiguous()


def _lacks(mode: str, options: Any) -> bool:
    """Whether some PyTorch that eaves supports has no such call."""
    return bool(options["coordinates"]) or mode in ("cubic", "lanczos")


def _interpolate(x: Tensor, size: Any, scale: Any, mode: str, *rest: Any, **options: Any) -> Tensor:
    if x.dtype == torch.uint8:
        return _interpolate(x.double(), size, scale, mode, *rest, **options).clamp(0, 255)
    if _lacks(mode, options):
        if rest[0]:
            raise ValueError("the formula has no align_corners")
        return _by_formula(x, size, scale, mode, rest, options)  # type: ignore[no-any-return]
    if "nearest" not in mode:
        return F.interpolate(x, size, scale, mode, *rest)
    # Which input is nearest depends on PyTorch's dtype; float32's choice is the one to match.
    for axis in range(2, x.ndim):
        own = [v[axis - 2] if isinstance(v, list) else v for v in (size, scale)]
        positions = torch.arange(x.shape[axis], dtype=torch.float32)[None, None]
        picked = F.interpolate(positions, own[0], own[1], mode, *rest)
        x = x.index_select(axis, picked.flatten().long())
    return x


def _peer(x: Tensor, size: Any, scale: Any, mode: str, *rest: Any, **options: Any) -> Any:
    is_bytes = x.dtype == torch.uint8
    if _lacks(mode, options):
        y = _by_formula(wide(x), size, scale, mode, rest, options)
    elif (is_bytes and x.ndim != 4) or (x.itemsize == 2 and rest[2] and x.is_cpu):
        y = F.interpolate(wide(x), size, scale, mode, *rest)
    else:
        return F.interpolate(x, size, scale, mode, *rest)
    return (y.round().clamp(0, 255) if is_bytes else y).to(x.dtype)


def _interpolate_pos_embed(table: Tensor, h: int, w: int) -> Tensor:
    side = math.isqrt(len(table))
    image = table.reshape(1, side, side, table.shape[1]).permute(0, 3, 1, 2)
    return (
        F.interpolate(image, (h, w), mode="bilinear", align_corners=True)[0]
        .flatten(1)
        .T.contiguous()
    )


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
            "T[1,A,13,B+1], None, [0.3,0.8], 'nearest', None, True",
            "T[A,B+3,C+3,3].permute(0,3,1,2), None, 0.25, 'bilinear', antialias=True",
            "T[A,2,23,9], [5,14], mode='bicubic', align_corners=True, antialias=True",
            "T[1,A,B+1,C], None, [0.5,2.0], 'lanczos', antialias=True",
            "T[1,A,B+1,C], None, [0.5,2.0], 'lanczos'",
            "T[A,2,B+1,C+1], [3,C+2], mode='area'",
            "T[1,2,A+1,B,C+3], None, [0.5,1.0,0.25], 'cubic', antialias=True",
            "T[A,B,7,14], None, 0.3, 'cubic', None, True, antialias=True",
            "T[A,B,9], 4, mode='cubic', coordinates='half_pixel', exclude_outside=True",
            "T[1,A,7,10], None, 0.6, 'bilinear', coordinates='half_pixel_symmetric'",
            "T[A,2,B,C], [1,C+2], coordinates='pytorch_half_pixel', nearest_mode='ceil'",
            "T[A,2,5,6], [7,4], mode='bilinear', coordinates='tf_crop_and_resize', "
            "roi=[-0.25,0.5,1.25,0.75], extrapolation_value=2.0",
            "T[A,2,5,6], [7,4], mode='bilinear', coordinates='tf_crop_and_resize', "
            "roi=[1.25,1.0,-0.25,0.0]",
            "uint8[1,A,B,C], None, 2.0, 'bicubic'",
            "uint8[A,B+3,C+3,3].permute(0,3,1,2), None, 0.25, 'bilinear', antialias=True",
            "uint8[A,B,C], 5, mode='nearest-exact'",
        ),
        peer=_peer,
        steps=lambda *_: 1,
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
        batched=uncut,
        backward_reads={},
        flops=8,
    ),
]
