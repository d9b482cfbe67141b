import math
from typing import Any

import torch

from eaves.spec.base import Arguments, Spec, along_dim

ONE_AXIS = ("T[A,B], -1", "T[A,B], 0, True", "T[A,B,C], 1", "T[], 0")
AXES = (*ONE_AXIS, "T[A,B]", "T[A,B,C], [0,2]", "T[A,2,B,C], [0,2], True")
SUMS = (*AXES, "T[A,B], 1, dtype=float32")


def _share(a: Arguments) -> float:
    shape = a["x"].shape or [1]
    return 1 / max(math.prod(shape[i] for i in along_dim(a)), 1)


def _choice(name: str, calls: tuple[str, ...], reference: Any = None) -> Spec:
    reference = reference or getattr(torch, name)
    return Spec(name, reference, calls, ulps=0, coupled=along_dim, integers=True)


SPECS = [
    Spec("sum", torch.sum, SUMS, coupled=along_dim, integers=True, backward_reads={}),
    Spec("mean", torch.mean, SUMS, gain=_share, coupled=along_dim, backward_reads={}),
    Spec(
        "vector_norm",
        torch.linalg.vector_norm,
        ("T[A,B]", "T[A,B], 2, -1, True", "T[A,B,C], 1, [0,2]", "T[A,B], 2, 0"),
        coupled=along_dim,
        flops=2,
    ),
    _choice("amax", AXES, lambda x, dim, keepdim: x.amax(() if dim is None else dim, keepdim)),
    _choice("amin", AXES, lambda x, dim, keepdim: x.amin(() if dim is None else dim, keepdim)),
    _choice("max", ONE_AXIS),
    _choice("min", ONE_AXIS),
    _choice("argmax", (*ONE_AXIS, "T[A,B,C]")),
    _choice("argmin", (*ONE_AXIS, "T[A,B,C]")),
]
