"""Layout and order. PyTorch refuses some arguments that eaves takes, and so do these."""

import functools
from typing import Any

import torch
from torch import Tensor

from eaves.torch.aten.base import (
    COMPOSITES,
    handles,
    is_floating,
    need,
    need_constant,
    need_fits,
    run,
    run_into,
    serve,
)
from eaves.torch.aten.indexing import as_index

_serve_any = functools.partial(serve, floating=False)


def _is_plain(x: Any) -> bool:
    """Copies are the operators that see lazily negated and zero tensors."""
    return isinstance(x, Tensor) and not (x.is_neg() or x._is_zerotensor())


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
    need(as_index(repeats).ndim == 1)
    slices = torch.arange(len(repeats), dtype=repeats.dtype, device=repeats.device)
    return run("repeat_interleave", slices, repeats, 0, output_size)[0]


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
