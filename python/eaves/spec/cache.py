from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from eaves.spec.base import Arguments, Spec, positive, wide
from eaves.spec.common import moves, uncut


def _tensor_scatter(cache: Tensor, updates: Tensor, starts: Any, dim: int, mode: str) -> Tensor:
    """Rolls each entry's start to the front, where the updates take the first places."""
    axis, count = dim % cache.ndim - 1, updates.shape[dim]
    entries = [
        old.roll(-start, axis).slice_scatter(new, axis, 0, count).roll(start, axis)
        for old, new, start in zip(cache, updates, starts.tolist(), strict=True)
    ]
    return torch.stack(entries) if entries else cache + updates.sum().to(cache.dtype)


def _torch_scatter(cache: Tensor, updates: Tensor, starts: Any, dim: int, mode: str) -> Tensor:
    places = starts[:, None] + torch.arange(updates.shape[dim], device=starts.device)
    places = places % cache.shape[dim] if mode == "circular" else places
    result = cache.clone()
    batch = torch.arange(cache.shape[0], device=starts.device)[:, None]
    result.movedim(dim, 1)[batch, places] = updates.movedim(dim, 1)
    return result


def _scatter_list(caches: Sequence[Tensor], updates: Tensor, starts: Tensor, dim: int) -> None:
    for cache, new, start in zip(caches, updates, starts.tolist(), strict=True):
        cache.narrow(dim, start, new.shape[dim]).copy_(new)


def _torch_scatter_list(caches: Sequence[Tensor], updates: Tensor, starts: Any, dim: int) -> None:
    places = starts[:, None] + torch.arange(updates[0].shape[dim], device=starts.device)
    for cache, new, at in zip(caches, updates, places, strict=True):
        cache.index_copy_(dim, at, new)


def _quantized(scatter: Any) -> Any:
    def quantize_scatter(
        cache: Tensor, updates: Tensor, starts: Tensor, scale: Any, zero_point: Any, dim: int
    ) -> Any:
        limits = torch.iinfo(cache.dtype)
        whole = (wide(updates) / scale + zero_point).round().clamp(limits.min, limits.max)
        return scatter(cache, whole.to(cache.dtype), starts, dim, "linear")

    return quantize_scatter


def _starts(a: Arguments) -> range:
    cache = a["cache"] if "cache" in a else a["caches[0]"][None]
    length = cache.shape[a["dim"]]
    return range(
        3 * length if a.get("mode") == "circular" else length - a["updates"].shape[a["dim"]] + 1
    )


SPECS = [
    moves(
        "tensor_scatter",
        _tensor_scatter,
        (
            "T[4,2,A+B,C], T[4,2,B,C], int64[4]",
            "T[3,A+B,C], T[3,B,C], int32[3], 1, 'circular'",
        ),
        peer=_torch_scatter,
        indices={"starts": _starts},
        backward_reads={"cache": ["starts"], "updates": ["starts"]},
    ),
    moves(
        "tensor_scatter_list",
        _scatter_list,
        ("[T[2,A+B,C], T[2,A+B+3,C], T[2,A+B,C]], T[3,2,B,C], int64[3]",),
        peer=_torch_scatter_list,
        indices={"starts": _starts},
        has_derivatives=False,
    ),
    Spec(
        "quantize_scatter",
        _quantized(_tensor_scatter),
        ("int8[4,2,A+B,C], T[4,2,B,C], int64[4], wide[C], wide[C]",),
        peer=_quantized(_torch_scatter),
        indices={"starts": _starts},
        domains={"scale": lambda x: positive(x) / 128},
        batched=uncut,
        exact=True,
        has_derivatives=False,
        flops=3,
    ),
]
