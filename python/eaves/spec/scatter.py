"""Updates at indices. A reference reads the flat positions at the indices, and updates those."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from eaves.spec.base import Arguments, Spec, all_but_along_dim
from eaves.spec.common import moves, uncut
from eaves.spec.embedding import rising
from eaves.spec.index import along, from_front

_IDENTITIES = {"sum": 0, "prod": 1, "mean": torch.nan, "amax": -torch.inf, "amin": torch.inf}


def _numbered(x: Tensor) -> Tensor:
    return torch.arange(x.numel(), device=x.device).view(x.shape)


def _product(start: Tensor, places: Tensor, values: Tensor) -> Tensor:
    """PyTorch's has no JVP, so this lays each place's factors out in a row."""
    places, order = places.sort(stable=True)
    ranks = _numbered(places) - torch.searchsorted(places, places)
    table = start.new_ones(len(start), int(ranks.max()) + 1 if len(ranks) else 0)
    return start * table.index_put((places, ranks), values[order]).prod(1).to(start.dtype)


def _updated(
    x: Tensor, places: Tensor, values: Any, reduce: str | None = None, include_self: bool = True
) -> Tensor:
    values = values if torch.is_tensor(values) else x.new_tensor(values)
    flat, places, values = x.flatten(), places.flatten(), values.expand(places.shape).flatten()
    if reduce is None:  # The last to arrive wins, and PyTorch's gradient would go to all.
        winners = _numbered(flat).scatter_reduce(0, places, len(flat) + _numbered(places), "amax")
        return torch.cat([flat, values])[winners].view(x.shape)
    if not x.is_floating_point():  # PyTorch's sum for a mean would wrap around.
        wide = flat.long().scatter_reduce(
            0, places, values.long(), reduce, include_self=include_self
        )
        return wide.to(x.dtype).view(x.shape)
    if not include_self and reduce != "mean":  # PyTorch's gradient would count what is left out.
        flat, include_self = flat.index_fill(0, places, _IDENTITIES[reduce]), True
    if reduce == "prod":
        return _product(flat, places, values).view(x.shape)
    return flat.scatter_reduce(0, places, values, reduce, include_self=include_self).view(x.shape)


def _cut(src: Any, index: Tensor) -> Any:
    return src[tuple(map(slice, index.shape))] if torch.is_tensor(src) else src


def _scatter(
    x: Tensor,
    dim: int,
    index: Tensor,
    src: Any,
    reduce: str | None = None,
    include_self: bool = True,
    wrap: bool = False,
) -> Tensor:
    places = _numbered(x).gather(dim, from_front(x, dim, index, wrap))
    return _updated(x, places, _cut(src, index), reduce, include_self)


def _torch_scatter(x: Tensor, dim: int, index: Tensor, *args: Any, wrap: bool, **more: Any) -> Any:
    function: Any = torch.scatter_reduce if more else torch.scatter
    return function(
        x, dim, from_front(x, dim, index, wrap), _cut(args[0], index), *args[1:], **more
    )


def _index_fill(x: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    """PyTorch's gradient for `value` cannot take negative indices."""
    return x.index_fill(dim, from_front(x, dim, index, True), value)


def _key(indices: Sequence[Tensor], dim: int = 0) -> tuple[Any, ...]:
    return *[slice(None)] * dim, *indices


def _index_put(x: Tensor, indices: Any, values: Any, accumulate: bool, dim: int) -> Tensor:
    return _updated(x, _numbered(x)[_key(indices, dim)], values, "sum" if accumulate else None)


def _torch_index_put(x: Tensor, indices: Any, values: Any, accumulate: bool, dim: int) -> Any:
    return torch.ops.aten.index_put(x, [*[None] * dim, *indices], values, accumulate)


def _scatter_nd(x: Tensor, index: Tensor, updates: Tensor, reduce: str | None) -> Tensor:
    return _updated(x, _numbered(x)[index.unbind(-1)], updates, reduce)


def _torch_scatter_nd(x: Tensor, index: Tensor, updates: Tensor, reduce: str | None) -> Tensor:
    if reduce not in (None, "sum"):
        return _scatter_nd(x, index, updates, reduce)
    return x.index_put(index.unbind(-1), updates, reduce == "sum").contiguous()


def _from_default(scatter_nd: Any) -> Any:
    def sparse_to_dense(index: Tensor, values: Tensor, shape: Any, value: Any, adds: bool) -> Any:
        return scatter_nd(values.new_full(shape, value), index, values, "sum" if adds else None)

    return sparse_to_dense


def _gather_nd(x: Tensor, index: Tensor, batch_dims: int) -> Tensor:
    batch = [
        torch.arange(n, device=x.device).view(n, *[1] * (index.ndim - 2 - i))
        for i, n in enumerate(x.shape[:batch_dims])
    ]
    return x[(*batch, *index.unbind(-1))].contiguous()


def _gather_slices(x: Tensor, dim: int, index: Tensor, batch_dims: int) -> Tensor:
    if batch_dims:
        moved = x.movedim(dim, batch_dims)
        own = range(batch_dims, index.ndim)
        picked = _gather_nd(moved, index[..., None], batch_dims)
        return picked.movedim(list(own), [i + dim - batch_dims for i in own]).contiguous()
    return x[_key([index], dim % x.ndim)].contiguous()


def _ravel_multi_index(indices: Sequence[Tensor], shape: Sequence[int], mode: str) -> Tensor:
    import numpy as np

    flat = np.ravel_multi_index([i.numpy() for i in indices], shape, mode)  # type: ignore[call-overload]
    return torch.as_tensor(flat)


def _torch_ravel(indices: Sequence[Tensor], shape: Sequence[int], mode: str) -> Tensor:
    flat: Any = None
    for i, size in zip(indices, shape, strict=True):
        at = i.long()
        at = at % size if mode == "wrap" else at.clamp(0, size - 1) if mode == "clip" else at
        flat = at if flat is None else at.add(flat, alpha=size)
    return flat.contiguous()  # type: ignore[no-any-return]


def _segments(x: Tensor, reduce: str, a: Arguments) -> tuple[Tensor, Tensor, str, bool]:
    """The result before anything arrives, each slice's segment, and how they combine."""
    reduce = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    ids, count = a["indices"], a["num_segments"]
    if ids is None:
        lengths = a["offsets"].diff() if a["lengths"] is None else a["lengths"]
        ids = torch.repeat_interleave(lengths, output_size=x.shape[a["axis"]])
        count = len(lengths)
    start = _IDENTITIES[reduce]
    if a["finite"] and reduce not in ("sum", "prod"):
        start = {"mean": 0, "amax": -1, "amin": 1}[reduce] * torch.finfo(x.dtype).max
    shape = list(x.shape)
    shape[a["axis"]] = count
    empty = x.new_full(shape, start if a["initial"] is None else a["initial"])
    return empty, ids, reduce, a["initial"] is not None and reduce != "mean"


def _segment_reduce(x: Tensor, reduce: str, **a: Any) -> Tensor:
    empty, ids, *how = _segments(x, reduce, a)
    return _updated(empty, _numbered(empty).index_select(a["axis"], ids), x, *how)  # type: ignore[arg-type]


def _torch_segment_reduce(x: Tensor, reduce: str, **a: Any) -> Tensor:
    empty, ids, reduce, joins = _segments(x, reduce, a)
    if reduce == "sum":
        return empty.index_add(a["axis"], ids, x)
    spread = ids.long().view(-1, *[1] * (x.ndim - 1 - a["axis"] % x.ndim)).expand(x.shape)
    return empty.scatter_reduce(a["axis"], spread, x, reduce, include_self=joins)


def _coordinates(shape_of: Any, first: Any = lambda _: 0) -> dict[str, Any]:
    """For a list of indices, or for coordinates along one's last axis. Half are negative."""

    def choices(start: int, count: Any) -> Any:
        def both_ways(a: Arguments) -> range:
            size = min(shape_of(a)[first(a) + start :][: count(a)])
            return range(-size, size)

        return both_ways

    listed = {f"indices[{k}]": choices(k, lambda _: 1) for k in range(4)}
    return listed | {"index": choices(0, lambda a: a["index"].shape[-1])}


def _around_dim(a: Arguments) -> range:
    size = a["x"].shape[a["dim"]]
    return range(-size, size)


def _x(a: Arguments) -> Any:
    return a["x"].shape


def _crowding(source: str) -> Any:
    """The size of a sum of what arrives at one place."""

    def gain(a: Arguments) -> float:
        target = a["x"].numel() if "x" in a else torch.Size(a["shape"]).numel()
        return float((1 + a[source].numel() / max(target, 1)) ** 0.5)

    return gain


SPECS = [
    moves(
        "gather_slices",
        _gather_slices,
        ("T[A+1,B], 0, int64[2,C]", "T[A,2,B,3], 2, int32[A,C], 1"),
        indices={"index": _around_dim},
        backward_reads={"x": ["index"]},
    ),
    moves(
        "gather_nd",
        _gather_nd,
        ("T[A+1,16,B], int64[C,2]", "T[A,B,B], int64[A,C,2], 1"),
        indices=_coordinates(_x, lambda a: a["batch_dims"]),
        backward_reads={"x": ["index"]},
    ),
    moves(
        "index",
        lambda x, indices, dim: x[_key(indices, dim)].contiguous(),
        ("T[A+1,16,B], [int64[C], int64[C]]", "T[2,A,B], [int32[C,1], int64[3]], 1"),
        indices=_coordinates(_x, lambda a: a["dim"]),
        backward_reads={"x": ["indices[0]", "indices[1]"]},
    ),
    Spec(
        "ravel_multi_index",
        _ravel_multi_index,
        (
            "[int64[A], int64[A]], [20, 9], 'wrap'",
            "[int8[A,1], int32[B], int64[]], [5, 3, 7], 'clip'",
        ),
        peer=_torch_ravel,
        batched=uncut,
        has_derivatives=False,
    ),
    moves(
        "scatter",
        _scatter,
        (
            "T[A,B], -1, int64[A,B], T[A,B]",
            "T[A,B+1], 0, int32[C,B], T[C+1,B], wrap=True",
            "T[2,A,B], 1, int64[2,C,1].expand(2,C,B), 3",
        ),
        peer=_torch_scatter,
        indices=along("x"),
        batched=all_but_along_dim("x", "index", "src"),
        backward_reads={"x": ["index"], "src": ["index"]},
    ),
    Spec(
        "scatter_reduce",
        _scatter,
        (
            "T[A,B], -1, int64[A,B], T[A,B], 'amax'",
            "T[A,B], 0, int64[C,B], T[C,B], 'prod', wrap=True",
            "T[A,B+1], 1, int64[A,C], T[A,C], 'mean', include_self=False",
            "T[A,B], 0, int64[C,1].expand(C,B), T[C,B], 'amin', include_self=False",
        ),
        peer=_torch_scatter,
        indices=along("x"),
        batched=all_but_along_dim("x", "index", "src"),
        gain=_crowding("src"),
        integers=True,
    ),
    moves(
        "index_fill",
        _index_fill,
        ("T[A+1,B], 0, int64[C], 2", "T[A,B], -1, int64[C], T[]"),
        peer=torch.index_fill,
        indices={"index": _around_dim},
        backward_reads={"x": ["index"], "value": ["index"]},
    ),
    Spec(
        "index_put",
        _index_put,
        (
            "T[A+1,16,B], [int64[C], int64[C]], T[C,B]",
            "T[2,A,B], [int32[C,1], int64[3]], T[C,1], True, dim=1",
        ),
        peer=_torch_index_put,
        indices=_coordinates(_x, lambda a: a["dim"]),
        batched=uncut,
        gain=lambda a: 3 * _crowding("values")(a),
        integers=True,
    ),
    Spec(
        "scatter_nd",
        _scatter_nd,
        ("T[A+1,16,B], int64[C,2], T[C,B], 'sum'", "T[A,B], int64[C,2,1], T[C,2,B]"),
        peer=_torch_scatter_nd,
        indices=_coordinates(_x),
        batched=uncut,
        gain=lambda a: _crowding("updates")(a) * (1 + 16 / max(len(a["x"]), 1)) ** 0.5,
        integers=True,
    ),
    Spec(
        "sparse_to_dense",
        _from_default(_scatter_nd),
        (
            "int64[A,2], T[A], [B+1, B+1], 3",
            "int64[A,1], T[A,C], [B+1, C], accumulate=True",
        ),
        peer=_from_default(_torch_scatter_nd),
        indices=_coordinates(lambda a: a["shape"]),
        batched=uncut,
        gain=_crowding("values"),
        integers=True,
    ),
    Spec(
        "segment_reduce",
        _segment_reduce,
        (
            "T[A+1,B], 'sum', indices=int64[A+1], num_segments=min(A//4+1,1024)+2",
            "T[A+1,B], 'min', indices=int32[A+1], num_segments=min(A//4+1,1024), finite=True",
            "T[2,3*A,B], 'mean', offsets=int64[A+1], axis=1, initial=2",
            "T[3*A,B], 'prod', lengths=int32[A]",
        ),
        peer=_torch_segment_reduce,
        domains={
            # No segment is empty, since a limit in float64 is not that of the dtype under test.
            "indices": lambda x: x.argsort() // 4 % 1024,
            "offsets": rising,
            "lengths": lambda x: rising(torch.cat([x, x.new_zeros(1)])).diff(),
        },
        batched=uncut,
        gain=lambda a: 2 + (len(a["x"]) / 1024) ** 0.5,
    ),
]
