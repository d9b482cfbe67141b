"""Operators that select or count by value."""

from typing import Any

import torch
from torch import Tensor

from eaves.torch.aten.base import FLOATING, handles, has_nan, need, run, serve

_SIGNED = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


@handles("nonzero")
def _nonzero(x: Tensor) -> Tensor:
    need(x.ndim > 0)
    return run("nonzero", x)[0]


@handles("masked_select")
def _masked_select(x: Tensor, mask: Tensor) -> Tensor:
    return run("masked_select", x, mask)[0]


@handles("unique_consecutive")
def _unique_consecutive(
    x: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: Any = None
) -> tuple[Tensor, ...]:
    need(dim is None, "it is along an axis")
    need(x.ndim > 0 and x.numel() > 0)
    values, *others = run("unique_consecutive", x, return_inverse, return_counts)
    return values, *(others or [x.new_empty(0, dtype=torch.int64) for _ in range(2)])


@handles("bincount")
def _bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    need(x.dtype in _SIGNED and x.numel() > 0)
    return run("bincount", x, weights, minlength)[0]


def _histc(x: Tensor, bins: int = 100, min: Any = 0, max: Any = 0) -> tuple[Any, ...]:
    need(x.element_size() > 2, "PyTorch finds its bins in 16 bits")
    return x, bins, min, max


serve("histc", "histc", _histc)


@handles("searchsorted.Tensor")
def _searchsorted(
    sequence: Tensor,
    values: Tensor,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    need(sorter is None, "it has a sorter")
    need(side in (None, "right") or (side == "left" and not right))
    need(sequence.dtype == values.dtype, "mixed dtypes")
    need(sequence.dtype in (*FLOATING, *_SIGNED) and sequence.ndim > 0)
    need(sequence.ndim == 1 or sequence.shape[:-1] == values.shape[:-1])
    need(not has_nan(sequence[..., -1:]), "PyTorch's search goes past NaN")
    return run("searchsorted", sequence, values, out_int32, right or side == "right")[0]


@handles("bucketize.Tensor")
def _bucketize(x: Tensor, boundaries: Tensor, **options: Any) -> Tensor:
    need(boundaries.ndim == 1)
    found: Tensor = _searchsorted(boundaries, x, **options)
    return found
