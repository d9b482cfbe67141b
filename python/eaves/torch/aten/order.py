"""Sorts and order statistics."""

from typing import Any

import torch
from torch import Tensor

from eaves.torch.aten.base import COMPOSITES, handles, need, need_constant, run, serve_any


def _ordered(x: Tensor, *args: Any) -> tuple[Any, ...]:
    need(x.dtype != torch.bool)
    return x, *args


serve_any("sort.stable", "sort", lambda x, stable, dim=-1, descending=False: (x, dim, descending))
serve_any("topk", "topk", _ordered)
serve_any("median median.dim", "median", _ordered)


@handles("quantile.scalar", table=COMPOSITES)
def _quantile(
    x: Tensor, q: float, dim: Any = None, keepdim: bool = False, interpolation: str = "linear"
) -> Tensor:
    need_constant(x)
    need(x.dtype in (torch.float32, torch.float64) and x.numel() > 0)
    return run("quantile", x, q, dim, keepdim, interpolation)[0]
