"""Reductions and running sums over axes; products of vectors; distances."""

from typing import Any

import torch
from torch import Tensor

from eaves.torch.aten.base import (
    handles,
    is_floating,
    need,
    need_fits,
    need_one_dtype,
    run,
    serve,
    serve_any,
)


def _sum(x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> tuple[Any, ...]:
    return x, dim, keepdim, dtype


def _norm(x: Tensor, p: float = 2, *rest: Any, dtype: Any = None) -> tuple[Any, ...]:
    need(dtype is None)
    return x, p, *rest


def _cumsum(x: Tensor, dim: int, dtype: Any = None) -> tuple[Any, ...]:
    need(dtype in (None, x.dtype))
    return x, dim, dtype


def _some_axes(x: Tensor, dim: Any = None, keepdim: bool = False) -> tuple[Any, ...]:
    need(dim != [], "an empty list of axes")  # PyTorch then takes none, and eaves all.
    return x, dim, keepdim


def _prod(x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> tuple[Any, ...]:
    need(dtype in (None, x.dtype))
    return x, dim, keepdim, dtype


def _moments(x: Tensor, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Any:
    return x, dim, None, keepdim, correction


def _trace(x: Tensor) -> tuple[Any, ...]:
    need(not x.is_cpu or x.dtype not in (torch.bool, torch.bfloat16, torch.float16))
    return (x,)


def _addr(x: Tensor, u: Tensor, v: Tensor, beta: Any = 1, alpha: Any = 1) -> tuple[Any, ...]:
    need_one_dtype(x, u, v)
    need(is_floating(x), "not a floating dtype")
    for factor in (beta, alpha):
        need(type(factor) in (int, float))
        need_fits(factor, x.dtype)
    return x, u, v, beta, alpha


def _cross(x: Tensor, other: Tensor, dim: int = -1) -> tuple[Any, ...]:
    need_one_dtype(x, other)
    return x, other, dim


def _cdist(x1: Tensor, x2: Tensor, p: float, mode: int | None) -> tuple[Any, ...]:
    need_one_dtype(x1, x2)
    need(x1.dtype in (torch.float32, torch.float64) and min(x1.ndim, x2.ndim) >= 2)
    by_product = mode == 1 or (not mode and max(x1.shape[-2], x2.shape[-2]) > 25)
    need(mode in (None, 0, 1, 2) and not (p == 2 and by_product), "it asks for a matrix product")
    return x1, x2, p


def _euclidean(x1: Tensor, x2: Tensor) -> tuple[Any, ...]:
    """PyTorch takes a matrix product, which cancels and pays only for long points."""
    need(x1.ndim and x1.shape[-1] <= 32, "a matrix product is faster")
    return _cdist(x1, x2, 2.0, 2)


def _qkv(qkv: Tensor, bias: Tensor, heads: int) -> tuple[Any, ...]:
    need_one_dtype(qkv, bias)
    return qkv, bias, heads


serve("sum sum.dim_IntList", "sum", _sum)
serve("mean mean.dim", "mean", _sum)
serve("linalg_vector_norm", "vector_norm", _norm)
serve("amax", "amax")
serve("amin", "amin")
for _name in ("max", "min"):
    serve_any(f"{_name}.dim", _name)
    serve_any(f"arg{_name}", f"arg{_name}")
    serve_any(_name, f"a{_name}")
serve_any("cumsum", "cumsum", _cumsum)
for _name in ("all", "any"):
    serve_any(f"{_name} {_name}.dim {_name}.dims", _name, _some_axes)
serve_any("prod prod.dim_int", "prod", _prod)
serve("logsumexp", "logsumexp", _some_axes)
for _name in ("var", "std", "var_mean", "std_mean"):
    serve(f"{_name}.correction", _name, _moments)
serve_any("trace", "trace", _trace)
serve("addr", "addr", _addr)
serve_any("linalg_cross", "cross", _cross)
serve("_cdist_forward", "cdist", _cdist)
serve("_euclidean_dist", "cdist", _euclidean)
serve("_transform_bias_rescale_qkv", "transform_bias_rescale_qkv", _qkv)


@handles("equal")
def _equal(x: Tensor, other: Tensor) -> bool:
    need_one_dtype(x, other)
    need(x.device == other.device)
    return bool(run("tensor_equal", x, other)[0])
