import functools
from typing import Any

import torch
from torch import Tensor

from eaves.spec.base import Arguments, Spec, per_axis


def _convolution(x: Tensor, weight: Tensor, bias: Any, *options: Any) -> Tensor:
    if x.shape[1] == 0:
        raise ValueError("PyTorch would give a result without channels, whatever the weight has")
    stride, padding, dilation, transposed, extra, groups = options
    axes = x.ndim - 2
    geometry = per_axis(stride, axes), per_axis(padding, axes, 0), per_axis(dilation, axes)
    weight, bias = weight.to(x.dtype), None if bias is None else bias.to(x.dtype)
    return torch.convolution(
        x, weight, bias, *geometry, transposed, per_axis(extra, axes, 0), groups
    )


def _quantised(
    wide: torch.dtype, x: Tensor, weight: Tensor, scale: Any, bias: Any, *rest: Any, **options: Any
) -> Any:
    """Before it is rounded."""
    is_whole = bias is not None and not bias.is_floating_point()
    image = x.to(wide) - options["zero_point"]
    y = _convolution(image, weight, bias if is_whole else None, *rest[:3], False, None, rest[3])
    ones = [1] * (x.ndim - 2)
    y = y if scale is None else y * scale.to(wide).reshape(-1, *ones)
    y = y if bias is None or is_whole else y + bias.view(-1, *ones)
    y = y.relu() if options["activation"] == "relu" else y
    if options["output_scale"] is None:
        return y
    limits = torch.iinfo(options["dtype"] or x.dtype)
    return (y / options["output_scale"] + options["output_zero_point"]).clamp(
        limits.min, limits.max
    )


def _quant_convolution_peer(
    x: Tensor, weight: Tensor, scale: Any, *rest: Any, **options: Any
) -> Any:
    """PyTorch's own int8 kernels saturate on a CPU without VNNI, so this is in float32."""
    y = _quantised(torch.float32, x, weight, scale, *rest, **options)
    dtype = x.dtype if options["output_scale"] else torch.int32 if scale is None else torch.float32
    dtype = options["dtype"] or dtype
    return (y if dtype.is_floating_point else y.round()).to(dtype)


def _flops(a: Arguments) -> float:
    x, weight = (a[k].to("meta", torch.float32) for k in ("x", "weight"))
    geometry = a["stride"], a["padding"], a["dilation"], False, None, a["groups"]
    reader = x if a.get("transposed") else _convolution(x, weight, None, *geometry)
    return float(2 * reader.numel() * a["weight"].shape[1:].numel())


SPECS = [
    Spec(
        "convolution",
        _convolution,
        (
            "T[2,A,B,5], T[C,A,3,3], T[C], 1, 1",
            "T[A,B,6,3].permute(0,3,1,2), float32[C,3,1,2], None, [2,1]",
            "T[A,2*B,C+4], T[6,B,3], T[6], 2, 0, 2, groups=2",
            "T[2,A,B,C], T[A,1,5,3], T[A], 1, [2,1], groups=A",
            "T[1,2,A+1,4,B+1], T[C,2,2,4,2], None, [2,4,2]",
            "T[A,B,C], T[4,B,2], T[4], 1, 3",
            "T[2,A,B,32], T[C,A,1,1], T[C]",
            "T[2,A,B+32], wide[A,C,1], T[C], transposed=True",
            "T[1,A,B+32], T[A,C,1], None, 1, 0, 2, True, 1",
            "T[2,A,B,3], T[A,C,4,3], T[C], 2, 1, 1, True, [0,1]",
            "T[A,4,B], T[4,C,3], None, 2, 0, 3, True, 2, 2",
        ),
        batched=lambda _: ("x",),
        shared=("weight", "bias"),
        dense=True,
        uses_library=True,
        flops=_flops,
    ),
    Spec(
        "quant_convolution",
        functools.partial(_quantised, torch.float64),
        (
            "int8[2,A,B,5], int8[C,A,3,3], float32[C], int32[C], 1, 1, dtype=T",
            "uint8[A,B+4,3,4].permute(0,3,1,2), int8[6,2,3,2], None, None, [2,1], [0,1], 2, 2, "
            "zero_point=3",
            "int8[A,B,C], int8[4,B,2], float32[], T[4], 1, 3, zero_point=-128, activation='relu'",
            "uint8[1,2,A,3,B], int8[C,2,1,2,3], wide[C], int32[C], 1, [0,0,1], zero_point=128, "
            "output_scale=4.0, output_zero_point=100",
        ),
        peer=_quant_convolution_peer,
        indices={
            "x": lambda a: range(torch.iinfo(a["x"].dtype).min, torch.iinfo(a["x"].dtype).max + 1),
            "weight": lambda _: range(-128, 128),
        },
        domains={"scale": lambda x: (x.abs() + 0.25) / 256},
        steps=lambda *_: 1,
        batched=lambda _: ("x",),
        shared=("weight", "scale", "bias"),
        dense=True,
        has_derivatives=False,
        flops=_flops,
    ),
]
