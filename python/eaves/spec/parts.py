"""Slices, splits, diagonals and windows. PyTorch gives views of these, which are copied here."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from eaves.spec.common import dense, layout


def _listed(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def _subscript(
    rank: int, dim: Any, start: Any, end: Any, step: Any, **masks: int
) -> tuple[tuple[Any, ...], list[int]]:
    """The index, and the axes to flip before it: PyTorch has no negative steps."""
    dims, starts, ends, steps = lists = [_listed(given) for given in (dim, start, end, step)]
    count = max(map(len, lists))

    def is_set(name: str, k: int) -> bool:
        return bool(masks[f"{name}_mask"] and int(masks[f"{name}_mask"]) >> k & 1)

    cuts = [k for k in range(count) if not (is_set("ellipsis", k) or is_set("new_axis", k))]
    index: list[Any] = [slice(None)] * rank if dims else []
    flips, skipped = [], 0
    for k in range(count):
        if k not in cuts:
            index.append(... if is_set("ellipsis", k) else None)
            skipped += (rank - len(cuts)) * is_set("ellipsis", k)
            continue
        axis = dims[k] if dims else cuts.index(k) + skipped
        first = starts[k] if starts and not is_set("begin", k) else None
        last = ends[k] if ends and not is_set("end", k) else None
        if is_set("shrink_axis", k):
            item = starts[k]
        elif steps and steps[k] < 0:
            flips.append(axis)
            first, last = (i if i is None else -1 - i for i in (first, last))
            item = slice(first, last, -steps[k])
        else:
            item = slice(first, last, steps[k] if steps else None)
        if dims:
            index[axis] = item
        else:
            index.append(item)
    return tuple(index), flips


def _slice(x: Tensor, *where: Any, **masks: int) -> Tensor:
    index, flips = _subscript(x.ndim, *where, **masks)
    return (x.flip(flips) if flips else x)[index].clone()


def _slice_scatter(x: Tensor, src: Tensor, *where: Any, **masks: int) -> Tensor:
    index, flips = _subscript(x.ndim, *where, **masks)
    y = x.flip(flips) if flips else x.clone()
    y[index] = src
    return y.flip(flips) if flips else y


def _copies(views: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return tuple(y.clone() for y in views)


def _as_strided(x: Tensor, size: Any, stride: Any, offset: int) -> Tensor:
    line = x.contiguous().view(-1)
    return dense(line[offset:].as_strided(size, stride))


def _diag_part(x: Tensor) -> Tensor:
    half = x.shape[: x.ndim // 2]
    return dense(x.reshape(math.prod(half), math.prod(half)).diagonal()).view(half)


def _fill_diagonal(x: Tensor, value: Any, wrap: bool) -> Tensor:
    if wrap or x.ndim != 2:  # PyTorch wraps by memory position.
        return torch.empty_like(x).copy_(dense(x).fill_diagonal_(value, wrap))
    y = x.clone()
    y.diagonal().fill_(value)
    return y


SPECS = [
    layout(
        "slice",
        _slice,
        ("T[A,B,C], start=[1,1], end=[-1,-1]", "T[A,B], -1, -2, -70, -3"),
        reads=1,
    ),
    layout(
        "slice_scatter",
        _slice_scatter,
        ("T[A+2,B+3], T[A,B], start=[1,2], end=[-1,-1]", "T[A,3*B+1], T[A,B+1], 1, step=-3"),
    ),
    layout(
        "split",
        lambda x, sizes, dim: _copies(x.split(sizes, dim)),
        ("T[A,2*B+C], [B,C,B], -1", "T[7,A], 3"),
        graded=None,
    ),
    layout(
        "chunk",
        lambda x, chunks, dim: _copies(x.chunk(chunks, dim)),
        ("T[A,3*B], 3, -1",),
        graded=None,
    ),
    layout(
        "unbind", lambda x, dim: _copies(x.unbind(dim)), ("T[A,3,B], 1", "T[A,2], -1"), graded=None
    ),
    layout(
        "as_strided",
        _as_strided,
        ("T[A*(B+1)], [A,B], [B+1,1], 1", "T[A+B,3], [A,2,B], [3,0,2], 1"),
        reads=1,
    ),
    layout(
        "unfold_copy",
        lambda x, *window: dense(x.unfold(*window)),
        ("T[A,B+16], -1, 16, 8", "T[A,B+2,C], 1, 3, 2"),
    ),
    layout(
        "diagonal",
        lambda x, *where: dense(x.diagonal(*where)),
        ("T[A,B], 1", "T[A,B,C], -2, 2, 0"),
        reads=1,
    ),
    layout("diag_part", _diag_part, ("T[2,A,2,A]",), reads=1),
    layout("diag_embed", torch.diag_embed, ("T[A,32]", "T[A,7], -2, 2, 0")),
    layout("diagflat", torch.diagflat, ("T[min(A,64),min(B,64)], 1",)),
    layout(
        "fill_diagonal",
        _fill_diagonal,
        ("T[A,B+1], 3", "T[A,B+1], 3, True"),
    ),
]
