import functools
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


def _choice(name: str, calls: tuple[str, ...], reference: Any) -> Spec:
    return Spec(name, reference, calls, ulps=0, coupled=along_dim, integers=True)


def _spread(name: str) -> Spec:
    def reference(x: torch.Tensor, dim: Any, unbiased: Any, keepdim: bool, correction: Any) -> Any:
        if x.dtype == torch.float64:  # A shift changes nothing but PyTorch's rounding.
            x = x - x.detach().mean(dim, keepdim=True)
        correction = correction if unbiased is None else int(unbiased)
        return getattr(torch, name)(x, dim, correction=correction, keepdim=keepdim)

    calls = (
        "T[A,B], -1, correction=0",
        "T[A+1,B], 0, True, True",
        "T[A,2,B], [0,1]",
        "T[A,B], None, False",
    )
    return Spec(
        name, reference, calls, gain=lambda a: 4 * _share(a) ** 0.5, coupled=along_dim, flops=4
    )


def _position(name: str, calls: tuple[str, ...]) -> Spec:
    def reference(*args: Any, index_dtype: Any) -> Any:
        found = getattr(torch, name)(*args)
        dtype = torch.int32 if index_dtype == torch.int32 else torch.int64
        return (found[0], found[1].to(dtype)) if isinstance(found, tuple) else found.to(dtype)

    return _choice(name, (*calls, "T[A,B], 1, index_dtype=int32"), reference)


def _foreach_norm(tensors: list[torch.Tensor], order: float, dtype: Any) -> torch.Tensor:
    widest = functools.reduce(torch.promote_types, [x.dtype for x in tensors], dtype or torch.bool)
    norms = torch.stack([torch.linalg.vector_norm(x.to(widest), order) for x in tensors])
    return norms.to(dtype or widest)


SPECS = [
    Spec(
        "foreach_norm",
        _foreach_norm,
        ("[T[A,B], T[C], T[]]", "[T[A], float32[B]], 1", "[T[A], T[B,3]], dtype=float32"),
        batched=lambda _: (),
        flops=lambda a: 2.0 * sum(x.numel() for x in a.values() if torch.is_tensor(x)),
    ),
    Spec(
        "sum", torch.sum, SUMS, coupled=along_dim, additive=True, integers=True, backward_reads={}
    ),
    Spec(
        "cumsum",
        torch.cumsum,
        ("T[A,B], -1", "T[A,B,C], 1", "T[A], 0", "T[A,B], 0, dtype=float32", "T[], 0"),
        gain=lambda a: _share(a) ** -0.5,
        coupled=along_dim,
        integers=True,
        backward_reads={},
    ),
    _spread("var"),
    _spread("std"),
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
    _position("max", ONE_AXIS),
    _position("min", ONE_AXIS),
    _position("argmax", (*ONE_AXIS, "T[A,B,C]")),
    _position("argmin", (*ONE_AXIS, "T[A,B,C]")),
]
