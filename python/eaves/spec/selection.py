"""Operators that select, count or look up by value."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from eaves.spec.base import Arguments, Spec, batch_of
from eaves.spec.common import is_tracked, uncut

_EXACT: dict[str, Any] = {"exact": True, "ulps": 0}
_CONSTANT: dict[str, Any] = {**_EXACT, "has_derivatives": False}
_BINS = 300
_SEGMENT = 16
#: Pairs that a reference compares at once.
_PAIRS = 1 << 22


def _nonzero(x: Tensor, transposed: bool, output_size: int | None) -> Tensor:
    return torch.nonzero(x).T if transposed else torch.nonzero(x)


def _nonzero_shapes(a: Arguments) -> list[Sequence[Any]]:
    return [(a["output_size"], a["x"].ndim)[:: -1 if a["transposed"] else 1]]


def _unique_consecutive(
    x: Tensor, inverse: bool, counts: bool, dim: int | None, output_size: int | None
) -> Any:
    values, *others = torch.unique_consecutive(x, True, True, dim)
    asked = [y if wanted else y.flatten()[:0] for y, wanted in zip(others, (inverse, counts))]  # noqa: B905
    return (values.contiguous(), *asked) if inverse or counts else values.contiguous()


def _unique_peer(x: Tensor, inverse: bool, counts: bool, dim: int | None, **_: Any) -> Any:
    found = torch.ops.aten.unique_consecutive(x, inverse, counts, dim)
    if not (inverse or counts):
        return found[0].contiguous()
    asked = zip(found[1:], (inverse, counts), strict=True)
    return found[0].contiguous(), *(y if wanted else y.flatten()[:0] for y, wanted in asked)


def _run_shapes(a: Arguments) -> list[Sequence[Any]]:
    shape, dim, runs = list(a["x"].shape), a["dim"], a["output_size"]
    inverse = list(shape) if dim is None else [shape[dim]]
    values = [runs] if dim is None else shape
    values[dim or 0] = runs
    if not (a["return_inverse"] or a["return_counts"]):
        return [values]
    return [values, inverse if a["return_inverse"] else [0], [runs if a["return_counts"] else 0]]


def _dynamic_partition(x: Tensor, partitions: Tensor, count: int, **_: Any) -> tuple[Tensor, ...]:
    return tuple(x[partitions == i] for i in range(count))


def _coalesce(indices: Tensor, values: Tensor, size: Sequence[int], **_: Any) -> tuple[Tensor, ...]:
    """Sparse tensors have no tangents, and no gradients of gradients."""
    positions = torch.zeros_like(indices[0], dtype=torch.int64)
    for row, length in zip(indices, size, strict=False):
        positions = positions * length + row
    distinct, slots = positions.unique(return_inverse=True)
    sums = values.new_zeros(len(distinct), *values.shape[1:]).index_add(0, slots, values)
    return sums, torch.stack(torch.unravel_index(distinct, size[: len(indices)]))


def _sparse_coalesce(indices: Tensor, values: Tensor, size: Sequence[int], **_: Any) -> Any:
    if is_tracked(values) or type(values) is not Tensor:
        return _coalesce(indices, values, size)
    whole = [*size[: len(indices)], *values.shape[1:]]
    sparse = torch.sparse_coo_tensor(indices, values, whole, check_invariants=False).coalesce()
    return sparse.values(), sparse.indices()


def _sum_gain(terms: Tensor, sums: int) -> float:
    """A sum of n samples is about the root of n in size."""
    return math.sqrt(max(len(terms) / max(sums, 1), 1))


def _jagged(permute: Tensor, offsets: Tensor, **_: Any) -> Tensor:
    lengths = offsets.diff()[permute]
    shifts = offsets[permute] - (lengths.cumsum(0) - lengths)
    spread = shifts.repeat_interleave(lengths)
    return (spread + torch.arange(len(spread), device=spread.device)).to(offsets.dtype)


def _segments(a: Arguments) -> dict[str, Tensor]:
    lengths = a["offsets"]
    order = a["permute"].argsort(stable=True) % max(len(lengths) - 1, 1)
    return {"permute": order.to(a["permute"].dtype), "offsets": lengths.cumsum(0).to(lengths.dtype)}


def _bincount(x: Tensor, weights: Tensor | None, minlength: int, **_: Any) -> Tensor:
    if weights is None or not is_tracked(weights):
        sums = torch.bincount(x, weights, minlength)
        is_whole = weights is not None and not len(x)  # PyTorch then gives integers.
        return sums.to(_weighted(weights).dtype) if is_whole else sums  # type: ignore[arg-type]
    wide = _weighted(weights)  # torch.bincount has no derivatives.
    return wide.new_zeros(len(torch.bincount(x, None, minlength))).index_add(0, x.long(), wide)


def _weighted(weights: Tensor) -> Tensor:
    return weights if weights.dtype == torch.float32 else weights.double()


def _histc(x: Tensor, bins: int, low: float, high: float) -> Tensor:
    """In parts, since PyTorch counts in the dtype of `x`."""
    wide = x.flatten().to(torch.promote_types(x.dtype, torch.float32))
    if low == high and x.numel():
        low, high = float(wide.min()), float(wide.max())
    parts = [part.histc(bins, low, high).double() for part in wide.split(1 << 22)]
    return torch.stack(parts).sum(0).to(x.dtype)


def _histc_peer(x: Tensor, bins: int, low: float, high: float) -> Tensor:
    """With more bins than 16 bits tell apart, PyTorch's corrupts the heap."""
    is_safe = bins <= 256 or x.element_size() > 2
    return x.histc(bins, low, high) if is_safe else x.float().histc(bins, low, high).to(x.dtype)


def _in_one_cloud(points: Tensor, centres: Tensor, radius: float, k: int) -> Tensor:
    found = []
    for part in centres.double().split(max(_PAIRS // max(len(points), 1), 1)):
        near = torch.cdist(part, points.double(), compute_mode="donot_use_mm_for_euclid_dist")
        near = near < radius
        ranks = torch.arange(1, k + 1, device=part.device).repeat(len(part), 1)
        places = torch.searchsorted(near.cumsum(1), ranks)
        places = torch.where(places < len(points), places, -1)
        found.append(torch.where(places < 0, places[:, :1], places))
    return torch.cat(found)


def _ball_query(points: Tensor, centres: Tensor, radius: float, k: int, **counts: Any) -> Tensor:
    clouds: Sequence[Any]
    if counts["point_counts"] is not None:
        sizes = counts["point_counts"].tolist(), counts["centre_counts"].tolist()
        clouds = points.split(sizes[0]), centres.split(sizes[1])
    else:
        clouds = points[None].flatten(0, -3), centres[None].flatten(0, -3)
    found = [_in_one_cloud(p, c, radius, k) for p, c in zip(*clouds, strict=True)]
    shape = *centres.shape[:-1], k
    return torch.cat(found).view(shape) if found else centres.new_empty(shape, dtype=torch.int64)


def shares_of(draws: Tensor, total: int) -> Tensor:
    ends = (draws.abs() + 1).cumsum(0)
    ends = ends * total // ends[-1:]
    return ends.diff(prepend=ends.new_zeros(1)).to(draws.dtype)


def _stacked_clouds(a: Arguments) -> dict[str, Tensor]:
    if a["point_counts"] is None:
        return {}
    return {
        f"{k}_counts": shares_of(a[f"{k}_counts"], len(a[f"{k}s"])) for k in ("point", "centre")
    }


def _map_index(keys: Tensor, table: Tensor) -> Tensor:
    # Made at once: small results between large temporaries would keep the heap from reusing them.
    found = keys.new_full(keys.shape[:1], -1, dtype=torch.int64)
    if not len(table):
        return found
    size = max(_PAIRS // max(table.numel(), 1), 1)
    for part, places in zip(keys.split(size), found.split(size), strict=True):
        hit = part[:, None] == table[None]
        hit = hit.all(-1) if keys.ndim > 1 else hit
        places.copy_(torch.where(hit.any(1), hit.int().argmax(1), -1))
    return found


SPECS = [
    Spec(
        "nonzero",
        _nonzero,
        ("T[A,B]", "bool[A,B,C], transposed=True", "T[A]", "T[]"),
        domains={"x": lambda x: x * (x.abs() > 0.7)},
        integers=True,
        sized_by=["x"],
        assumed_size=lambda a: a["x"].numel(),
        shapes=_nonzero_shapes,
        batched=uncut,
        **_CONSTANT,
    ),
    Spec(
        "masked_select",
        lambda x, mask, **_: torch.masked_select(x, mask),
        ("T[A,B], bool[A,B]", "T[A,B,C], bool[B,1]", "T[A,1], bool[B]"),
        integers=True,
        backward_reads={"x": ["mask"]},
        flops=0,
        sized_by=["mask"],
        assumed_size=lambda a: math.prod(torch.broadcast_shapes(a["x"].shape, a["mask"].shape)),
        shapes=lambda a: [[a["output_size"]]],
        gain=lambda a: _sum_gain(a["mask"].flatten(), a["x"].numel()),
        batched=uncut,
        **_EXACT,
    ),
    Spec(
        "unique_consecutive",
        _unique_consecutive,
        ("T[A,B], True, True", "T[A]", "T[2,A], False, True, -1"),
        peer=_unique_peer,
        domains={"x": lambda x: (x / 2).round()},
        integers=True,
        sized_by=["x"],
        assumed_size=lambda a: a["x"].numel() if a["dim"] is None else a["x"].shape[a["dim"]],
        shapes=_run_shapes,
        batched=uncut,
        **_CONSTANT,
    ),
    Spec(
        "dynamic_partition",
        _dynamic_partition,
        ("T[R,S], int32[R], 4", "T[A,B], int64[A,B], 3"),
        indices={"partitions": lambda a: range(a["num_partitions"])},
        integers=True,
        graded=None,
        backward_reads={"x": ["partitions"]},
        flops=0,
        sized_by=["partitions"],
        assumed_size=lambda a: a["partitions"].numel() // max(a["num_partitions"], 1),
        shapes=lambda a: (
            [[a["output_size"], *a["x"].shape[a["partitions"].ndim :]]] * a["num_partitions"]
        ),
        batched=uncut,
        **_EXACT,
    ),
    Spec(
        "coalesce",
        _coalesce,
        ("int64[2,E], T[E], [30000,30000]", "int32[3,E], T[E,S], [3,4,5,S]"),
        peer=_sparse_coalesce,
        indices={"indices": lambda a: range(min(a["size"][: len(a["indices"])]))},
        gain=lambda a: _sum_gain(
            a["values"], min(a["size"][: len(a["indices"])]) ** len(a["indices"])
        ),
        integers=True,
        backward_reads={"values": ["indices"]},
        flops=8,
        sized_by=["indices"],
        assumed_size=lambda a: len(a["values"]),
        shapes=lambda a: [
            [a["output_size"], *a["values"].shape[1:]],
            [a["indices"].shape[0], a["output_size"]],
        ],
        batched=uncut,
    ),
    Spec(
        "expand_into_jagged_permute",
        _jagged,
        ("int64[E], int64[E+1]", "int32[E], int32[4]"),
        indices={"offsets": lambda _: range(_SEGMENT)},
        consistent=_segments,
        sized_by=["permute", "offsets"],
        assumed_size=lambda a: _SEGMENT * a["permute"].numel(),
        shapes=lambda a: [[a["output_size"]]],
        batched=uncut,
        **_CONSTANT,
    ),
    Spec(
        "bincount",
        _bincount,
        ("int64[E]", "int32[E], T[E], 5", "int16[E], None, 9000"),
        indices={"x": lambda _: range(_BINS)},
        gain=lambda a: _sum_gain(a["x"], _BINS),
        backward_reads={"weights": ["x"]},
        flops=lambda a: a["x"].numel(),
        sized_by=["x"],
        assumed_size=lambda a: max(_BINS, a["minlength"]),
        shapes=lambda a: [[a["output_size"]]],
        batched=uncut,
    ),
    Spec(
        "histc",
        _histc,
        ("T[A,B], 100, -2.0, 2.5", "T[A], 7", "T[A], 9000, -1.0, 1.0"),
        peer=_histc_peer,
        flops=lambda a: 4 * a["x"].numel(),
        shapes=lambda a: [[a["bins"]]],
        batched=uncut,
        **_CONSTANT,
    ),
    Spec(
        "ball_query",
        _ball_query,
        (
            "T[R,3], T[S,3], 0.5, 16, point_counts=int32[3], centre_counts=int32[3]",
            "T[A,R,3], T[A,S,3], 1.25, 3",
        ),
        consistent=_stacked_clouds,
        batched=batch_of("points", 3, "centres"),
        flops=lambda a: 8 * a["points"].shape[-2] * a["centres"].numel() / 3,
        shapes=lambda a: [[*a["centres"].shape[:-1], a["k"]]],
        **_CONSTANT,
    ),
    Spec(
        "map_index",
        _map_index,
        ("int32[R,2], int32[S,2]", "int64[R], int8[S]"),
        batched=lambda _: ["keys"],
        flops=lambda a: len(a["keys"]) * a["table"].numel(),
        shapes=lambda a: [a["keys"].shape[:1]],
        **_CONSTANT,
    ),
]
