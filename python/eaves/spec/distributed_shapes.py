"""The distributed operators' shapes on any number of ranks, from sizes that may be symbols."""

import collections
from collections.abc import Callable
from typing import Any

from eaves._groups import find
from eaves.spec.base import Arguments

Shapes = list[tuple[Any, ...]]


def _place(a: Arguments, argument: str = "group") -> tuple[int, int]:
    """The rank, and the number of ranks."""
    group = find(a[argument] or "") if argument == "group" or a[argument] else None
    return (0, 1) if group is None else (group.rank, group.size)


def _product(a: Arguments, first: Any, columns: Any = None, inner: Any = None) -> Shapes:
    leading = first, *a["a"].shape[1:-1]
    shapes = [(*leading, a["b"].shape[-1] if columns is None else columns)]
    if a.get("return_exchanged") or ("return_exchanged" in a and a.get("shared_a") is not None):
        shapes.append((*leading, a["a"].shape[-1] if inner is None else inner))
    if a.get("shared_a") is not None:
        shapes.append((a["shared_a"].shape[0], a["shared_b"].shape[1]))
    return shapes


def _to_split_experts(a: Arguments) -> Shapes:
    experts, sizes = a["b"].shape[0], [a["a"].shape[1] * _place(a)[1], a["a"].shape[2]]
    sizes[a["dim"] - 1] *= _place(a, "tensor_group")[1]
    return [(experts, sizes[0], a["b"].shape[2]), (experts, *sizes)][: 1 + a["return_exchanged"]]


def _from_split_experts(a: Arguments) -> Shapes:
    ranks = _place(a)[1]
    sizes = [a["a"].shape[1] // ranks, a["b"].shape[2]]
    sizes[a["dim"] - 1] //= _place(a, "tensor_group")[1]
    return [(a["b"].shape[0] * ranks, *sizes)]


def _sum(a: Arguments, parts: int) -> Shapes:
    shape = list(a["x"].shape)
    if shape:
        shape[0] //= parts
        shape[-1] *= 2 if a["format"] else 1
    return [tuple(shape)]


def _dispatch(a: Arguments) -> Shapes:
    (rank, ranks), shared = _place(a), a["shared_ranks"]
    rows = a["output_size"] if a["padded_size"] is None else a["padded_size"]
    held = collections.Counter(map(int, a["placement"] or ()))
    slots = max(held.values()) if held else a["num_experts"] // (ranks - shared)
    return [
        (rows, a["x"].shape[1]),
        (1 if rank < shared else held[rank] if held else slots,),
        (a["ids"].shape[0], a["ids"].shape[1] + (1 if shared else 0)),
        (2 * ranks + _place(a, "tensor_group")[1], slots),
        *[(rows, 1)] * bool(a["dtype"]),
        *([] if a["tags"] is None else [(ranks, len(a["tags"]))]),
    ]


def _combine(a: Arguments) -> Shapes:
    return [(*a["row_map"].shape[: 1 if a["summed"] else 2], a["rows"].shape[1])]


def _normed(a: Arguments) -> Shapes:
    shape = tuple(a["residual"].shape)
    return [shape, shape, (*shape[:-1], 1)]


BY_NAME: dict[str, Callable[[Arguments], Shapes]] = {
    "all_gather_matmul": lambda a: _product(a, a["a"].shape[0] * _place(a)[1]),
    "all_to_all_matmul": lambda a: _product(
        a, a["a"].shape[0] // _place(a)[1], inner=a["a"].shape[-1] * _place(a)[1]
    ),
    "matmul_reduce_scatter": lambda a: _product(a, a["a"].shape[0] // _place(a)[1]),
    "matmul_all_to_all": lambda a: _product(
        a, a["a"].shape[0] * _place(a)[1], a["b"].shape[1] // _place(a)[1]
    ),
    "matmul_all_reduce": lambda a: _product(a, a["a"].shape[0]),
    "matmul_all_reduce_add_rms_norm": _normed,
    "all_to_all_grouped_mm": lambda a: _product(a, sum(a["recv_counts"])),
    "grouped_mm_all_to_all": lambda a: _product(a, sum(a["recv_counts"])),
    "all_to_all_all_gather_bmm": _to_split_experts,
    "bmm_reduce_scatter_all_to_all": _from_split_experts,
    "all_reduce": lambda a: _sum(a, 1),
    "reduce_scatter": lambda a: _sum(a, _place(a)[1]),
    "moe_dispatch": _dispatch,
    "moe_combine": _combine,
    "moe_combine_add_rms_norm": _normed,
    "moe_remap_experts": lambda a: [tuple(a["ids"].shape)] * 2,
}
