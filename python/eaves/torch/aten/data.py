"""Layout, indexing and order. PyTorch refuses some arguments that eaves takes, and so do these."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from eaves.torch.aten.base import (
    COMPOSITES,
    gradients,
    handles,
    is_floating,
    need,
    need_constant,
    need_fits,
    run,
    run_into,
    serve,
)
from eaves.torch.kind import is_alias

_serve_any = functools.partial(serve, floating=False)


def _is_plain(x: Any) -> bool:
    """Copies are the operators that see lazily negated and zero tensors."""
    return isinstance(x, Tensor) and not (x.is_neg() or x._is_zerotensor())


def _index(index: Tensor) -> Tensor:
    need(index.dtype in (torch.int32, torch.int64))
    return index


for _name in ("cat", "stack", "repeat", "pixel_shuffle", "pixel_unshuffle"):
    _serve_any(_name, _name)


@handles("copy_")
def _copy(dst: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
    need(_is_plain(dst) and _is_plain(src) and dst.device == src.device)
    need(dst.dtype == src.dtype or (is_floating(dst) and is_floating(src)), "an integer conversion")
    try:
        run("copy", dst, src)
    except ValueError:  # Some overlaps are harmless, as in `x[:] = x[0]`, and PyTorch takes them.
        raise NotImplementedError from None
    return dst


@handles("fill_.Scalar")
def _fill(x: Tensor, value: Any) -> Tensor:
    need(_is_plain(x))
    need_fits(value, x.dtype)
    run_into((x,), "fill", x, value)
    return x


@handles("repeat_interleave.Tensor")
def _owners(repeats: Tensor, output_size: int | None = None) -> Tensor:
    need(_index(repeats).ndim == 1)
    slices = torch.arange(len(repeats), dtype=repeats.dtype, device=repeats.device)
    return run("repeat_interleave", slices, repeats, 0, output_size)[0]


@handles("embedding_dense_backward")
def _embedding_backward(
    grad: Tensor, indices: Tensor, rows: int, padding: int, by_frequency: bool
) -> Any:
    need(not by_frequency)
    weight = grad.new_empty(()).expand(rows, grad.shape[-1])  # Only its shape matters.
    return gradients(
        "embedding", grad, [False, True], indices, weight, None if padding < 0 else padding
    )[1]


_serve_any("embedding", "embedding", lambda weight, indices, *_: (_index(indices), weight))
_serve_any("index_select", "index_select", lambda x, dim, index: (x, dim, _index(index)))
_serve_any("gather", "gather", lambda x, dim, index, sparse_grad=False: (x, dim, _index(index)))


def _serve_update(name: str, adapt: Callable[..., tuple[Any, ...]]) -> None:
    def checked(x: Tensor, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        return x, *adapt(*args, **kwargs)

    @handles(f"{name}_")
    def in_place(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        need(not any(isinstance(y, Tensor) and is_alias(x, y) for y in args))
        run_into((x,), name, *checked(x, *args, **kwargs))
        return x

    _serve_any(name, name, checked)


_serve_update("index_add", lambda dim, index, source, alpha=1: (dim, _index(index), source, alpha))
_serve_update("scatter_add", lambda dim, index, src: (dim, _index(index), src))
_serve_update("masked_scatter", lambda mask, source: (mask, source))


@handles("_index_put_impl_")
def _index_put(
    x: Tensor, indices: list[Any], values: Tensor, adds: bool = False, *_: Any
) -> Tensor:
    """Sums at integer indices on the leading axes, as in the backward of `x[index]`."""
    need(adds and is_floating(x) and values.dtype == x.dtype, "not a floating sum")
    need(0 < len(indices) <= x.ndim and all(i is not None and _index(i).numel() for i in indices))
    need(not is_alias(x, values) and (len(indices) == 1 or x.is_contiguous()))
    places: Any = 0
    for index, size in zip(indices, x.shape, strict=False):
        need(index.device == x.device and size > 0)
        # What is out of range stays so, for eaves to find.
        wrapped = run("add", index.long(), run("mul", run("lt", index, 0)[0], size)[0])[0]
        place = (
            run("add", wrapped, run("mul", places, size)[0])[0]
            if torch.is_tensor(places)
            else wrapped
        )
        is_valid = run("logical_and", *run("ge", wrapped, 0), *run("lt", wrapped, size))[0]
        places = run("where", is_valid, place, -1)[0]
    rest = x.shape[len(indices) :]
    need(values.ndim <= places.ndim + len(rest))
    need(
        all(
            n in (1, m)
            for n, m in zip(values.shape[::-1], (*places.shape, *rest)[::-1], strict=False)
        )
    )
    rows = x.flatten(0, len(indices) - 1)
    terms = values.expand(*places.shape, *rest).reshape(places.numel(), *rest)
    run_into((rows,), "index_add", rows, 0, places.flatten(), terms)
    return x


def _cumsum(x: Tensor, dim: int, dtype: Any = None) -> tuple[Any, ...]:
    need(dtype in (None, x.dtype))
    return x, dim, dtype


def _ordered(x: Tensor, *args: Any) -> tuple[Any, ...]:
    need(x.dtype != torch.bool)
    return x, *args


def _spread(x: Tensor, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Any:
    return x, dim, None, keepdim, correction


_serve_any("cumsum", "cumsum", _cumsum)
_serve_any("sort.stable", "sort", lambda x, stable, dim=-1, descending=False: (x, dim, descending))
_serve_any("topk", "topk", _ordered)
_serve_any("median median.dim", "median", _ordered)
serve("std.correction", "std", _spread)
serve("var.correction", "var", _spread)


@handles("quantile.scalar", table=COMPOSITES)
def _quantile(
    x: Tensor, q: float, dim: Any = None, keepdim: bool = False, interpolation: str = "linear"
) -> Tensor:
    need_constant(x)
    need(x.dtype in (torch.float32, torch.float64) and x.numel() > 0)
    return run("quantile", x, q, dim, keepdim, interpolation)[0]
