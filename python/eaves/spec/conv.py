from typing import Any

import torch
from torch import Tensor

from eaves.spec.base import Arguments, Spec


def _convolution(x: Tensor, weight: Tensor, bias: Any, *options: Any) -> Tensor:
    def sizes(given: Any, default: int) -> list[Any]:
        listed = [given] if isinstance(given, int | torch.SymInt) else list(given or [default])
        return listed * (x.ndim - 2) if len(listed) == 1 else listed

    if x.shape[1] == 0:
        raise ValueError("PyTorch would give a result without channels, whatever the weight has")
    stride, padding, dilation, transposed, extra, groups = options
    geometry = sizes(stride, 1), sizes(padding, 0), sizes(dilation, 1)
    weight, bias = weight.to(x.dtype), None if bias is None else bias.to(x.dtype)
    return torch.convolution(x, weight, bias, *geometry, transposed, sizes(extra, 0), groups)


def _flops(a: Arguments) -> float:
    shapes = (x.to("meta") if isinstance(x, Tensor) else x for x in a.values())
    reader = a["x"] if a["transposed"] else _convolution(*shapes)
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
            "T[2,A,B,3], T[A,C,4,3], T[C], 2, 1, 1, True, [0,1]",
            "T[A,4,B], T[4,C,3], None, 2, 0, 3, True, 2, 2",
        ),
        batched=lambda _: ("x",),
        shared=("weight", "bias"),
        dense=True,
        uses_library=True,
        flops=_flops,
    ),
]
