import functools
import math
from typing import Any

import torch

from eaves.spec.base import Arguments, Domain, Spec, along_dim
from eaves.spec.common import uncut

ONE_AXIS = ("T[A,B], -1", "T[A,B], 0, True", "T[A,B,C], 1", "T[], 0")
AXES = (*ONE_AXIS, "T[A,B]", "T[A,B,C], [0,2]", "T[A,2,B,C], [0,2], True")
SUMS = (*AXES, "T[A,B], 1, dtype=float32")
SPREADS = (
    "T[A,B], -1, correction=0",
    "T[A+1,B], 0, True, True",
    "T[A,2,B], [0,1]",
    "T[A,B], None, False",
)


def _share(a: Arguments) -> float:
    shape = a["x"].shape or [1]
    return 1 / max(math.prod(shape[i] for i in along_dim(a)), 1)


def _choice(name: str, calls: tuple[str, ...], reference: Any) -> Spec:
    return Spec(name, reference, calls, ulps=0, coupled=along_dim, integers=True)


def _spread(name: str, calls: tuple[str, ...]) -> Spec:
    def reference(x: torch.Tensor, dim: Any, unbiased: Any, keepdim: bool, correction: Any) -> Any:
        correction = correction if unbiased is None else int(unbiased)
        dim = None if dim == [] else dim  # PyTorch's gradient would count one element.
        options = {"dim": dim, "correction": correction, "keepdim": keepdim}
        if x.dtype != torch.float64:
            return getattr(torch, name)(x, **options)
        # A shift changes nothing but PyTorch's rounding.
        spread = getattr(torch, name[:3])(x - x.detach().mean(dim, keepdim=True), **options)
        return (spread, x.mean(dim, keepdim)) if name.endswith("mean") else spread

    return Spec(
        name,
        reference,
        calls,
        gain=lambda a: 4 * _share(a) ** 0.5,
        coupled=along_dim,
        graded=None,
        flops=4,
    )


def _cumsum(x: torch.Tensor, dim: int, dtype: Any, exclusive: bool, reverse: bool) -> torch.Tensor:
    if reverse:
        return _cumsum(x.flip(dim), dim, dtype, exclusive, False).flip(dim)
    if exclusive and x.numel():
        first = torch.zeros_like(x.narrow(dim, 0, 1))
        x = torch.cat([first, x.narrow(dim, 0, x.shape[dim] - 1)], dim)
    return torch.cumsum(x, dim, dtype=dtype)


def _prod(x: torch.Tensor, dim: Any, keepdim: bool, dtype: Any) -> torch.Tensor:
    if dim is None and not keepdim:
        return torch.prod(x, dtype=dtype)
    for axis in sorted({i % max(x.ndim, 1) for i in along_dim({"x": x, "dim": dim})}, reverse=True):
        x = torch.prod(x, axis, keepdim, dtype=dtype)
    return x


def _largest_product(a: Arguments) -> float:
    products = _prod(a["x"].double(), a["dim"], False, None)
    return float(products.abs().max()) if products.numel() else 1.0


def norm_gain(order: float, count: float) -> float:
    """Below order 1, a norm grows faster than the sum of its elements."""
    return float(max(count, 1) ** (1 / order - 1)) if 0 < order < 1 else 1.0


def _square_sum(x: torch.Tensor, dim: Any, keepdim: bool, scale: float) -> torch.Tensor:
    total = torch.sum(x * x if x.is_floating_point() else x.long().square(), dim, keepdim)
    return total if scale == 1 else total * scale


def _logsumexp(x: torch.Tensor, dim: Any, keepdim: bool) -> torch.Tensor:
    return torch.logsumexp(x, list(along_dim({"x": x, "dim": dim})), keepdim)


def _truth(name: str, domain: Domain) -> Spec:
    calls = ("bool[A,B], -1", "T[A,B,C], [0,2], True")
    return Spec(
        name, getattr(torch, name), calls, domains={"x": domain}, coupled=along_dim, integers=True
    )


def _equal(x: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    return x.eq(other).all() if x.shape == other.shape else x.new_zeros((), dtype=torch.bool)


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
        batched=uncut,
        flops=lambda a: 2.0 * sum(x.numel() for x in a.values() if torch.is_tensor(x)),
    ),
    Spec(
        "sum", torch.sum, SUMS, coupled=along_dim, additive=True, integers=True, backward_reads={}
    ),
    Spec(
        "cumsum",
        _cumsum,
        (
            "T[A,B], -1",
            "T[A,B,C], 1",
            "T[A], 0",
            "T[A,B], 0, dtype=float32",
            "T[], 0",
            "T[A,B], -1, exclusive=True, reverse=True",
        ),
        gain=lambda a: _share(a) ** -0.5,
        coupled=along_dim,
        integers=True,
        backward_reads={},
    ),
    Spec(
        "prod",
        _prod,
        ("T[A,B], -1", "T[A,B,C], [0,2], True"),
        gain=_largest_product,
        # Near 1 in size, so that long products stay in range.
        domains={"x": lambda x: x.sign() * ((x.abs() - 0.8) / 128).exp()},
        coupled=along_dim,
        integers=True,
    ),
    Spec(
        "square_sum",
        _square_sum,
        ("T[A,B], -1", "T[A,B], scale=0.5"),
        coupled=along_dim,
        additive=True,
        flops=2,
    ),
    Spec(
        "logsumexp",
        _logsumexp,
        ("T[A,B], -1", "T[A,B,C], [0,2], True"),
        gain=lambda a: _share(a) ** 0.5,
        coupled=along_dim,
        integers=True,
        flops=4,
        transcendental=True,
    ),
    # Few elements decide, so that both answers occur.
    _truth("all", lambda x: (x.abs() + 1) * (x > -2.5)),
    _truth("any", lambda x: x * (x > 2.5)),
    Spec(
        "tensor_equal",
        _equal,
        ("T[A,B], T[A,B]",),
        domains=dict.fromkeys(["x", "other"], lambda x: x.clamp(min=3.5)),
        batched=uncut,
        integers=True,
    ),
    _spread("var", SPREADS),
    _spread("std", SPREADS),
    _spread("var_mean", SPREADS[:1]),
    _spread("std_mean", SPREADS[:1]),
    Spec("mean", torch.mean, SUMS, gain=_share, coupled=along_dim, backward_reads={}),
    Spec(
        "vector_norm",
        torch.linalg.vector_norm,
        (
            "T[A,B]",
            "T[A,B], 2, -1, True",
            "T[A,B,C], 1, [0,2]",
            "T[A,B], 2, 0",
            "T[A,B], 3, -1",
            "T[A,B], inf",
        ),
        gain=lambda a: norm_gain(a["ord"], 1 / _share(a)),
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
