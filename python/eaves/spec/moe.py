from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from eaves.spec import codes, ties
from eaves.spec.base import Arguments, Spec, positive, wide
from eaves.spec.common import Results, as_dtype, uncut


def _moe_topk(logits: Tensor, k: int, **o: Any) -> Results:
    x, experts = wide(logits), logits.shape[-1]
    scores = x.softmax(-1) if o["score"] == "softmax" else x.sigmoid()
    keys = x.detach()
    if o["bias"] is not None or o["group_score"] == "top2":
        keys = scores.detach() + (0 if o["bias"] is None else o["bias"])
    if o["top_groups"] < o["groups"]:
        groups = keys.unflatten(-1, (o["groups"], experts // o["groups"]))
        terms = min(1 if o["group_score"] == "max" else 2, groups.shape[-1])
        kept = ties.best(groups.topk(terms).values.sum(-1), o["top_groups"])
        is_kept = torch.zeros_like(groups[..., 0], dtype=torch.bool).scatter(-1, kept, True)
        keys = groups.where(is_kept[..., None], -torch.inf).flatten(-2)
    if k > experts:
        raise ValueError("k is out of range")
    ids = ties.best(keys, k).contiguous()
    weights = scores.gather(-1, ids)
    weights = weights / (weights.sum(-1, True) + o["eps"]) if o["renormalize"] else weights
    ids = ids if o["finished"] is None else ids.masked_fill(o["finished"][..., None], experts)
    return (
        (weights * o["scale"]).to(logits.dtype).contiguous(),
        ids,
        *[scores.to(logits.dtype)] * o["with_scores"],
    )


def _rows(x: Tensor, index: Tensor) -> Tensor:
    """Zeros for -1."""
    return torch.cat([x, x.new_zeros(1, *x.shape[1:])])[index]


def _row_count(a: Arguments) -> Any:
    experts = (a["num_experts"] if a["end_expert"] is None else a["end_expert"]) - a["first_expert"]
    if a["capacity"] is not None:
        return experts * a["capacity"], experts
    if a["num_rows"] is not None:
        return a["num_rows"], experts
    return torch.sym_max(a["ids"].numel() - a["first_row"], 0), experts


def _routing(ids: Tensor, num_experts: int, o: Arguments) -> Results:
    rows, experts = _row_count({**o, "ids": ids, "num_experts": num_experts})
    capacity = o["capacity"]
    local = ids.flatten().long() - o["first_expert"]
    local = local.where((local >= 0) & (local < experts), experts)
    hot = F.one_hot(local, experts + 1)
    if capacity is None:
        row = local.argsort(stable=True).argsort() - o["first_row"]
        is_kept = (local < experts) & (row >= 0) & (row < rows)
    else:
        rank = (hot.cumsum(0) * hot).sum(1) - 1
        row, is_kept = local * capacity + rank, (local < experts) & (rank < capacity)
    row = row.where(is_kept, -1)
    order = row.new_full((rows + 1,), -1).index_put(
        (row,), torch.arange(len(row), device=row.device)
    )[:rows]
    counts = (hot * is_kept[:, None]).sum(0)[:experts]
    offsets = counts.cumsum(0) if capacity is None else torch.full_like(counts, capacity).cumsum(0)
    return (
        row.view(ids.shape),
        order,
        F.pad(ids.flatten().long(), (0, 1), value=-1)[order],
        counts,
        offsets,
    )


def _tokens(order: Tensor, ids: Tensor) -> Tensor:
    return order // max(ids.shape[1], 1)


def moe_permute(x: Tensor, ids: Tensor, num_experts: int, carried: Any, **o: Any) -> Results:
    routing = _routing(ids, num_experts, o)
    order, tokens = routing[1], _tokens(routing[1], ids)
    more = (
        _rows(y.flatten(), order) if y.shape == ids.shape else _rows(y, tokens)
        for y in carried or ()
    )
    return _rows(x, tokens).contiguous(), *routing, *more


def _moe_permute_quant(x: Tensor, ids: Tensor, num_experts: int, **o: Any) -> Results:
    routing = _routing(ids, num_experts, o)
    rows = _rows(x.float(), _tokens(routing[1], ids))
    if o["smooth"] is not None:
        rows = rows * codes.by_group(o["smooth"].float(), routing[-1], len(rows))
    if o["scale"] is None:
        q, scale = codes.scaled_rows(rows, o["dtype"])
        return q, *routing, scale
    scale, zero = (
        torch.as_tensor(p).float()
        for p in (o["scale"], 0 if o["zero_point"] is None else o["zero_point"])
    )
    return codes.encoded((rows * scale + zero) * (routing[1] >= 0)[:, None], o["dtype"]), *routing


def _by_map(
    x: Tensor, routing_map: Tensor, carried: Any, capacity: Any, output_size: Any
) -> Results:
    experts = routing_map.shape[1]
    ids = torch.arange(experts, device=x.device).where(routing_map, -1)
    rows = int(routing_map.sum()) if output_size is None and capacity is None else output_size
    limits = {"first_expert": 0, "end_expert": None, "first_row": 0, "num_rows": rows}
    return moe_permute(x, ids, experts, carried, capacity=capacity, **limits)


def _routed_shapes(a: Arguments) -> list[Any]:
    ids = a["ids"] if "ids" in a else a["routing_map"]
    if "ids" in a:
        rows, experts = _row_count(a)
    else:
        experts = ids.shape[1]
        rows = a["output_size"] if a["capacity"] is None else experts * a["capacity"]
    carried = [y for k, y in a.items() if k.startswith("carried[")]
    more = [(rows,) if y.shape == ids.shape else (rows, *y.shape[1:]) for y in carried]
    more += [(rows, 1)] * (a.get("scale", 0) is None)
    return [(rows, a["x"].shape[1]), ids.shape, (rows,), (rows,), (experts,), (experts,), *more]


def moe_unpermute(rows: Tensor, row_map: Tensor, weights: Any, **o: Any) -> Tensor:
    dtype = as_dtype(o["dtype"]) or (rows.dtype if rows.is_floating_point() else torch.float32)
    table = rows.flatten(0, -2).to(torch.promote_types(dtype, torch.float32))
    table = table if o["row_scales"] is None else table * o["row_scales"].reshape(-1, 1)
    index = row_map.long() - (o["first_row"] or 0)
    is_live = (index >= 0) & (index < table.shape[0])
    picked = _rows(table, index.where(is_live, -1))
    if o["bias"] is not None:
        picked = picked + _rows(o["bias"], o["ids"].long().where(is_live, -1))
    y = (picked if weights is None else picked * weights[..., None]).sum(1)
    for residual in (o["residual"], o["residual2"]):
        y = y if residual is None else y + residual
    return y.to(dtype).contiguous()


def _moe_sort_chunks(x: Tensor, counts: Tensor, carried: Any) -> Results:
    experts = torch.arange(counts.shape[1], device=x.device).repeat(counts.shape[0])
    order = experts.repeat_interleave(counts.flatten().long(), output_size=x.shape[0]).argsort(
        stable=True
    )
    return x[order].contiguous(), order, counts.sum(0), *(y[order] for y in carried or ())


def _chunk_counts(a: Arguments) -> Arguments:
    ends = codes.cuts(a["counts"].flatten(), len(a["x"]))
    return {"counts": ends.diff(prepend=ends.new_zeros(1)).view_as(a["counts"])}


def _index_add_sorted(
    x: Tensor, index: Tensor, source: Tensor, positions: Tensor, alpha: Any
) -> Tensor:
    return x.index_add(0, index.long(), source[positions.long()], alpha=alpha).contiguous()


def _searchsorted(sorted_sequence: Tensor, values: Any, **o: Any) -> Tensor:
    values = values.contiguous() if isinstance(values, Tensor) else values
    return torch.searchsorted(sorted_sequence.contiguous(), values, **o)


_ROUTES: dict[str, Any] = {
    "batched": uncut,
    "exact": True,
    "ulps": 0,
    "graded": None,
    "shapes": _routed_shapes,
    "flops": 0,
}
_IDS = {"ids": lambda a: range(-1, a["num_experts"] + 1)}

SPECS = [
    Spec(
        "moe_topk",
        _moe_topk,
        (
            "T[A,B+2], 2",
            "T[2,A,B], 1, score='sigmoid', with_scores=True, scale=2.0",
            "T[A,4*B+4], 2, groups=4, top_groups=2, renormalize=True",
        ),
        frozen=lambda _: ["bias"],
        graded=None,
        near_ties=True,
        has_second_derivatives=False,
        transcendental=True,
        flops=lambda a: 4.0 * a["logits"].numel(),
        batched=uncut,
    ),
    Spec(
        "moe_permute",
        moe_permute,
        (
            "T[A,B], int64[A,2], 5",
            "T[A,B], int32[A,3], 200, [T[A,3], int16[A], T[A,5]], first_expert=20, end_expert=150",
            "T[A,B], int8[A,2], 4, capacity=C",
            "T[A,B], int64[A,1], 3, first_row=1, num_rows=C",
        ),
        indices=_IDS,
        frozen=lambda a: a.keys() if a["x"].itemsize == 1 else (),
        **_ROUTES,
    ),
    Spec(
        "moe_permute_quant",
        _moe_permute_quant,
        (
            "T[A,B], int64[A,2], 5",
            "T[A,B], int32[A,2], 5, smooth=T[B], dtype=float8_e4m3fn, capacity=3",
        ),
        indices=_IDS,
        domains={"scale": lambda x: 16 * positive(x)},
        has_derivatives=False,
        **_ROUTES,
    ),
    Spec(
        "moe_permute_by_map",
        _by_map,
        ("T[A,B], bool[A,6], [T[A,6]], capacity=4", "T[A,B], bool[A,5]"),
        sized_by=["routing_map"],
        assumed_size=lambda a: a["routing_map"].numel() // 2,
        **_ROUTES,
    ),
    Spec(
        "moe_unpermute",
        moe_unpermute,
        (
            "T[2*A,B], int64[A,2], T[A,2]",
            "T[3,C,B], int32[4,A].permute(1,0)",
            "T[A,B], int64[C,3], float32[C,3], bias=T[4,B], ids=int32[C,3], residual=T[C,B], "
            "first_row=2",
        ),
        indices={
            "row_map": lambda a: range(
                -1, a["rows"].shape[:-1].numel() + 2 * (a["first_row"] or 0)
            ),
            "ids": lambda a: range(len(a["bias"])),
        },
        domains={"row_scales": codes.small},
        frozen=lambda a: codes.all_if(a, "row_scales"),
        dense=True,
        has_second_derivatives=False,
        flops=lambda a: 2.0 * a["row_map"].numel() * a["rows"].shape[-1],
        batched=uncut,
    ),
    Spec(
        "moe_sort_chunks",
        _moe_sort_chunks,
        ("T[A,B], int64[3,4], [float32[A]]", "int8[A,B], int32[2,C+1]"),
        consistent=_chunk_counts,
        exact=True,
        ulps=0,
        graded=None,
        flops=0,
        batched=uncut,
    ),
    Spec(
        "index_add_sorted",
        _index_add_sorted,
        ("T[A+1,B], int64[C], T[C,B], int32[C], alpha=0.5",),
        indices={
            "sorted_index": lambda a: range(len(a["x"])),
            "positions": lambda a: range(len(a["source"])),
        },
        shaped={"sorted_index": lambda x: x.sort().values},
        dense=True,
        batched=uncut,
    ),
    Spec(
        "searchsorted",
        _searchsorted,
        ("T[A], T[B,C]", "T[3,A], T[3,B], right=True, out_int32=True", "T[A], 0.5"),
        shaped={"sorted_sequence": lambda x: x.sort().values},
        exact=True,
        integers=True,
        batched=uncut,
    ),
]
