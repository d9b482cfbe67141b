import itertools
from typing import Any

import torch
from torch import Tensor

from eaves.spec.base import Arguments, Spec, all_but_along_dim
from eaves.spec.common import moves


def along(name: str) -> dict[str, Any]:
    """Indices along `dim`: negative too if they wrap, and with a boundary beyond both ends."""

    def choices(a: Arguments) -> range:
        size = a[name].shape[a["dim"]] if a[name].ndim else 1
        if a.get("wrap"):
            return range(-size, size)
        return range(size) if a.get("boundary") is None else range(-2, size + 2)

    return {"index": choices}


def from_front(x: Tensor, dim: int, index: Tensor, wrap: bool) -> Tensor:
    return index.remainder(max(x.shape[dim], 1)) if wrap else index


def _gather(x: Tensor, dim: int, index: Tensor, wrap: bool) -> Tensor:
    return x.gather(dim, from_front(x, dim, index, wrap))


def _index_select(x: Tensor, dim: int, index: Tensor, boundary: Any, other: Any) -> Tensor:
    if boundary is None:
        return x.index_select(dim, index if index.element_size() >= 4 else index.long())
    filler = torch.full_like(x.narrow(dim, 0, 1), other)
    inside = (index >= 0) & (index < boundary)
    return torch.cat([x.narrow(dim, 0, boundary), filler], dim).index_select(
        dim, index.long().where(inside, boundary)
    )


def _coordinates(tile: Tensor, whole: Tensor, dim: int, offset: Any) -> tuple[list[Tensor], Tensor]:
    """Where each element of a tile lies on the axes but `dim`, and whether that is inside."""
    places = list(
        torch.meshgrid([torch.arange(n, device=tile.device) for n in tile.shape], indexing="ij")
    )
    inside = tile.new_ones(tile.shape, dtype=torch.bool)
    for axis in set(range(tile.ndim)) - {dim % tile.ndim}:
        places[axis] = places[axis] + (offset[axis] if offset else 0)
        inside &= (places[axis] >= 0) & (places[axis] < whole.shape[axis])
    return places, inside


def _gather_tile(
    src: Tensor, index: Tensor, dim: int, boundary: Any, other: Any, offset: Any
) -> Tensor:
    places, inside = _coordinates(index, src, dim, offset)
    places[dim] = index.long()
    if boundary is not None:
        inside &= (index >= 0) & (index < boundary)
    picked = src[tuple(place[inside] for place in places)]
    return src.new_full(index.shape, other).index_put((inside,), picked)


def _index_put_tile(dst: Tensor, index: Tensor, value: Tensor, dim: int, offset: Any) -> Tensor:
    places, inside = _coordinates(value, dst, dim, offset)
    for i, position in zip(itertools.count(), index.tolist()):
        kept = inside.select(dim, i)
        where = [place.select(dim, i)[kept] for place in places]
        where[dim] = torch.full_like(where[dim], position)
        dst[tuple(where)] = value.select(dim, i)[kept]
    return dst


def _scatter_add(x: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """PyTorch's backward needs `src` cut to the index."""
    return x.scatter_add(dim, index, src[tuple(map(slice, index.shape))])


SPECS = [
    moves(
        "index_select",
        _index_select,
        (
            "T[A,B,C], 1, int64[5]",
            "T[A,B], 0, int32[C]",
            "T[A,B], -1, int64[C]",
            "T[100,B], 0, uint8[C]",
            "T[A+1,B], 0, int16[C], A, 3",
            "T[A,B+1], 1, int64[C], boundary=B+1",
        ),
        indices=along("x"),
        batched=all_but_along_dim("x"),
        backward_reads={"x": ["index"]},
    ),
    moves(
        "gather",
        _gather,
        (
            "T[A,B,C], 1, int64[A,3,C]",
            "T[2,A,C], 1, int64[2,B,1].expand(2,B,C)",
            "T[A+1,B], -1, int64[A,C]",
            "T[A], 0, int32[B], wrap=True",
        ),
        indices=along("x"),
        batched=all_but_along_dim("x", "index"),
        backward_reads={"x": ["index"]},
    ),
    moves(
        "gather_tile",
        _gather_tile,
        (
            "T[A,B], int64[C,B], 0",
            "T[A+1], int16[B], 0, A, 5",
            "T[A,B+1,3], int32[A,C,4], 1, B, 7, [1,99,-2]",
            "T[2,A,3,B+2,2], int64[1,C,2,B,2], 1, offset=[1,0,1,2,0]",
        ),
        indices=along("src"),
    ),
    moves(
        "index_put_tile",
        _index_put_tile,
        (
            "T[A,B], int64[9], T[9,B], 0",
            "T[A,B,C], int32[5], T[A,5,C+2], 1, [1,99,-1]",
            "T[A,B], int64[4], T[A+3,4], -1",
            "T[2,A,3,7,B], int8[6], T[2,A,2,6,B], 3, [0,0,2,0,1]",
        ),
        indices={"index": lambda a: range(-a["dst"].shape[a["dim"]], a["dst"].shape[a["dim"]])},
        has_derivatives=False,
    ),
    moves(
        "masked_scatter",
        torch.masked_scatter,
        (
            "T[A,B,C], bool[A,B,1], T[A*B,C]",
            "T[A,B], bool[A,B], T[B,A+1]",
            "T[A,B,C], bool[A,1,C], T[A*B*C+5]",
            "T[A,B,C], bool[A,1,1], T[A*B*C+5]",
        ),
        backward_reads={"x": ["mask"], "source": ["mask"]},
    ),
    Spec(
        "index_add",
        torch.index_add,
        (
            "T[A+1,B], 0, int64[C], T[C,B]",
            "T[2,A+1,B], 1, int32[C], T[2,C,B], alpha=3",
            "T[A,B+1], 1, int64[C], T[A,C]",
            "T[3], 0, int64[C], T[C]",
        ),
        indices=along("x"),
        batched=all_but_along_dim("x", "source"),
        gain=lambda a: abs(a["alpha"]) * (1 + a["source"].numel() / max(a["x"].numel(), 1)) ** 0.5,
        integers=True,
    ),
    Spec(
        "scatter_add",
        _scatter_add,
        (
            "T[A,B], 0, int64[C,B], T[C,B]",
            "T[2,A,B], 1, int64[2,C,1].expand(2,C,B), T[2,C,B]",
            "T[A+1,B], 1, int64[A,C], T[A+2,C+1]",
        ),
        indices=along("x"),
        batched=all_but_along_dim("x", "index", "src"),
        gain=lambda a: (1 + a["src"].numel() / max(a["x"].numel(), 1)) ** 0.5,
        integers=True,
    ),
]
