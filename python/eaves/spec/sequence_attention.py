"""Attention over sequences: PyTorch's, on dense tensors with a mask that says the same."""

from collections.abc import Collection
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from eaves.spec import codes, sequences, ties
from eaves.spec.base import Arguments, Spec, positive, wide
from eaves.spec.common import Results, as_dtype, uncut
from eaves.spec.random import dropout_factors
from eaves.spec.scaled import compute_type
from eaves.spec.sequences import Layout, as_bias, logsumexp, softmax


def _real(x: Tensor, scale: Any, dtype: torch.dtype) -> Tensor:
    if isinstance(scale, Tensor) and scale.ndim:
        scale = scale.repeat_interleave(x.shape[-1] // scale.shape[-1], -1)
    return x.to(dtype) if scale is None else x.to(dtype) * scale


def _heads(q: Tensor, k: Tensor, v: Tensor, layout: Layout, o: Arguments) -> Results:
    """As `[batch, heads, tokens, channels]`, with a key head for each query head."""
    real = compute_type(q, k, o.get("query_scale"))
    q, k, v = (
        _real(x, o.get(f"{name}_scale"), real)
        for x, name in [(q, "query"), (k, "key"), (v, "value")]
    )
    if o.get("query_rope") is not None:
        q, k = (
            torch.cat([x, o[name].to(real)], -1) for x, name in [(q, "query_rope"), (k, "key_rope")]
        )
    k, v = (layout.of_keys(x).repeat_interleave(q.shape[-2] // x.shape[-2], 2) for x in (k, v))
    return tuple(x.transpose(1, 2) for x in (layout.of_queries(q), k, v))


def _attend(
    query: Tensor, key: Tensor, value: Tensor, layout: Layout, counts: Tensor, o: Arguments
) -> Results:
    """`counts` says how often each query sees each key. The probabilities are the third result."""
    q, k, v = _heads(query, key, value, layout, o)
    scale = max(q.shape[-1], 1) ** -0.5 if o["scale"] is None else o["scale"]
    bias = counts.to(q.dtype).log()
    for mask in (o.get("mask"), o.get("bias")):
        bias = bias if mask is None else bias + as_bias(layout.of_mask(mask), q.dtype)
    bias = bias.expand(*q.shape[:-1], k.shape[-2])
    if o.get("sinks") is not None:
        sinks = o["sinks"].to(q.dtype)[:, None, None].expand(*bias.shape[:-1], 1)
        is_live = (layout.queries.place < layout.queries.length)[:, None, :, None]
        bias = torch.cat([bias, sinks.where(is_live, -torch.inf)], -1)
        k, v = (F.pad(x, (0, 0, 0, 1)) for x in (k, v))
    scores = q @ k.mT * scale + bias
    p = softmax(scores)
    if o.get("dropout_p"):
        keys = counts.shape[-1]
        kept = dropout_factors(p[..., :keys], o["dropout_p"], o["seed"], o["offset"])
        y = (p[..., :keys] * kept) @ v[..., :keys, :]
    elif o.get("probability_scale"):
        y = ties.rounded(p / o["probability_scale"]).clamp(max=127) * o["probability_scale"] @ v
    else:
        with sdpa_kernel(SDPBackend.MATH):
            y = F.scaled_dot_product_attention(q, k, v, bias, scale=scale)
    y = layout.result(y.transpose(1, 2))
    usual = query.dtype if query.is_floating_point() and query.itemsize > 1 else torch.float32
    if o.get("output_scale") is not None:
        y, usual = codes.encoded(y / o["output_scale"], o["dtype"] or torch.int8), torch.float32
    else:
        y = y.to(usual := as_dtype(o.get("dtype")) or usual)
    return y, layout.result(logsumexp(scores).mT).to(torch.promote_types(usual, torch.float32)), p


def _flash_attention(q: Tensor, k: Tensor, v: Tensor, **o: Any) -> Results:
    layout = Layout(q, k, o)
    return _attend(q, k, v, layout, layout.seen()[:, None], o)[:2]


def _cached_attention(
    q: Tensor, k: Tensor, v: Tensor, lengths: Any, table: Any, **o: Any
) -> Results:
    return _flash_attention(q, k, v, key_lengths=lengths, block_table=table, **o)


def _sparse_attention(q: Tensor, k: Tensor, v: Tensor, indices: Tensor, **o: Any) -> Results:
    layout = Layout(q, k, o)
    lists = layout.of_queries(indices).repeat_interleave(o["query_block"], 1)[:, : q.shape[-3]]
    blocks = (layout.keys.place // o["key_block"])[:, None, None, None]
    counts = (lists[..., None] == blocks).sum(3).transpose(1, 2) * layout.seen()[:, None]
    counts = counts.repeat_interleave(q.shape[-2] // counts.shape[1], 1)
    return _attend(q, k, v, layout, counts, o)[:2]


def _compressed_attention(q: Tensor, k: Tensor, v: Tensor, *sizes: int, **o: Any) -> Results:
    (block, stride, size, count), layout = sizes, Layout(q, k, o)
    queries, starts = layout.queries, layout.keys.place * stride
    position = queries.place
    if o["lengths"] is not None:
        position = position + o["lengths"].long()[queries.sequence] - queries.length
    seen = layout.together() & (starts[:, None] + block - 1 <= position[..., None])
    y, lse, p = _attend(q, k, v, layout, seen[:, None], o)
    firsts = torch.arange(0, layout.room * stride + block - 1, size, device=q.device)
    overlap = (starts[..., None] + block).minimum(firsts + size) - starts[..., None].maximum(firsts)
    grouped = p.detach().unflatten(1, (k.shape[-2], q.shape[-2] // k.shape[-2])).sum(2)
    weights = (grouped @ overlap.clamp(min=0).to(p.dtype)[:, None] / stride).transpose(1, 2)
    if o["selection_mask"] is not None:
        weights = weights + as_bias(o["selection_mask"], p.dtype)
    weights = weights.where(firsts <= position[..., None, None], -torch.inf)
    return y, lse, layout.result(_chosen(weights, count)[1])


def _chosen(scores: Tensor, count: int) -> Results:
    scores = F.pad(scores, (0, count), value=-torch.inf)
    places = ties.best(scores.detach(), count)
    values = scores.gather(-1, places)
    return values, places.where(values != -torch.inf, -1)


def _index_scores(q: Tensor, k: Tensor, weights: Tensor, layout: Layout, o: Arguments) -> Tensor:
    """[batch, queries, keys]"""
    queries, keys, _ = _heads(q, k, k, layout, o)
    terms = (queries @ keys.mT).relu() * layout.of_queries(weights).mT[..., None]
    return terms.sum(1).where(layout.seen(), -torch.inf)


def _stats_type(q: Tensor) -> torch.dtype:
    return torch.float64 if q.dtype == torch.float64 else torch.float32


def _lightning_indexer(q: Tensor, k: Tensor, weights: Tensor, count: int, **o: Any) -> Results:
    layout = Layout(q, k, o)
    values, places = _chosen(_index_scores(q, k, weights, layout, o), count)
    local = F.pad(layout.keys.place, (0, 1), value=-1)
    batch = torch.arange(places.shape[0], device=q.device)[:, None, None]
    return layout.result(values).to(_stats_type(q)), layout.result(local[batch, places])


def _indexer_logsumexp(q: Tensor, k: Tensor, weights: Tensor, **o: Any) -> Tensor:
    layout = Layout(q, k, o)
    return layout.result(logsumexp(_index_scores(q, k, weights, layout, o))).to(_stats_type(q))


def _kl_loss(
    q: Tensor, k: Tensor, weights: Tensor, big_q: Tensor, big_k: Tensor, **o: Any
) -> Tensor:
    layout = Layout(q, k, o)
    counts = layout.seen().long()
    if o["indices"] is not None:
        lists = layout.of_queries(o["indices"])[..., None]
        counts = counts * (lists == layout.keys.place[:, None, None]).sum(2)
    p = _attend(big_q, big_k, big_k, layout, counts[:, None], o)[2].mean(1).detach()
    scores = _index_scores(q, k, weights, layout, o) + counts.to(p.dtype).log()
    logs = scores.where((counts > 0).any(-1, True), 0).log_softmax(-1).where(counts > 0, 0)
    return layout.result(F.kl_div(logs, p, reduction="none").sum(-1))


def _merge(ys: Any, tops: Any, sums: Any) -> Results:
    ys, tops = (x if isinstance(x, list) else [x] for x in (ys, tops))
    y, top = (torch.stack(x) if len(x) > 1 else x[0] for x in (ys, tops))
    logs = wide(top) if sums is None else wide(top) + wide(sums).log()
    merged = (softmax(logs, 0)[..., None] * y).sum(0)
    return merged.to(y.dtype).contiguous(), logsumexp(logs, 0).to(wide(y).dtype)


def _pivotal_attention(query: Tensor, *rest: Any, scale: Any) -> Results:
    q, k1, v1, k2, v2 = map(wide, (query, *rest[:4]))
    scores = torch.einsum("bhikd,bhijd->bhikj", q, k1) + torch.einsum("bhikd,bhjkd->bhikj", q, k2)
    scores = scores * (max(q.shape[-1], 1) ** -0.5 if scale is None else scale)
    scores = scores if rest[4] is None else scores + as_bias(rest[4], q.dtype)
    p = softmax(scores)
    y = torch.einsum("bhikj,bhijd->bhikd", p, v1) + torch.einsum("bhikj,bhjkd->bhikd", p, v2)
    return y.to(query.dtype).contiguous(), logsumexp(scores)


def _flops(a: Arguments) -> float:
    q, k, table = a["query"], a["key"], a.get("block_table")
    keys = k.shape[-3] if table is None else table.shape[1] * k.shape[1]
    return float(4 * q.numel() * keys)


def _for_inference(a: Arguments) -> Collection[str]:
    return codes.all_if(a, "block_table", "key_scale", "value_scale", "query_scale") or _masks(a)


def _masks(a: Arguments) -> Collection[str]:
    constant = ["selection_mask", "attention_query", "attention_key"]
    return [*constant, "mask"] if a.get("bias") is not None else constant


def _stats_shapes(a: Arguments) -> list[Any]:
    heads = a["query"].shape[:-1]
    chosen = [(*heads[:-1], a["key"].shape[-2], a["count"])] if "count" in a else []
    return [(*heads, a["value"].shape[-1]), heads, *chosen]


def _spec(name: str, reference: Any, *calls: str, **fields: Any) -> Spec:
    usual: dict[str, Any] = {
        "batched": uncut,
        "consistent": sequences.consistent,
        "domains": dict.fromkeys(
            ["query_scale", "key_scale", "value_scale", "output_scale"], codes.small
        ),
        "frozen": _for_inference,
        "graded": None,
        "dense": True,
        "has_second_derivatives": False,
        "flops": _flops,
        "shapes": _stats_shapes,
    }
    return Spec(name, reference, calls, **(usual | fields))


_INDEXER: dict[str, Any] = {"gain": lambda a: a["query"].shape[-2:].numel() ** 0.5}

SPECS = [
    _spec(
        "flash_attention",
        _flash_attention,
        "T[2,A,4,16], T[2,B,2,16], T[2,B,2,16], is_causal=True",
        "T[A,3,8], T[B,1,8], T[B,1,5], query_offsets=int32[5], key_offsets=int32[5], "
        "window=[5,2], sinks=T[3]",
        "T[3,A,2,8], T[3,B,2,8], T[3,B,2,8], query_lengths=int64[3], key_lengths=int32[3], "
        "window=[3,0], prefix=int32[3], sinks=T[2]",
        "T[2,A,2,8], T[2,B,1,8], T[2,B,1,8], mask=bool[2,1,1,B], bias=T[2,A,B], dropout_p=0.3, "
        "seed=7, offset=2",
        "T[A,2,8], T[B,2,8], T[B,2,8], query_offsets=int64[3], key_offsets=int64[3], "
        "is_causal=True, bias=T[2,1,B], dropout_p=0.5, seed=1",
        "T[1,A,2,12], T[1,B,1,12], T[1,B,1,12], query_rope=T[1,A,2,4], key_rope=T[1,B,1,4], "
        "scale=0.3",
    ),
    _spec(
        "cached_attention",
        _cached_attention,
        "T[3,1,4,32], T[A,16,2,32], T[A,16,2,32], int32[3], int32[3,min(B,100)]",
        "T[2,2,3,16], T[2,A,1,16], T[2,A,1,7], int64[2], sinks=T[3], window=[40,-1], bias=T[3,1,A]",
        "T[A,2,16], T[9,5,2,16], T[9,5,2,16], int32[4], int32[4,min(B,40)], "
        "query_offsets=int32[5], mask=bool[A,5*min(B,40)]",
        "T[2,1,4,16], int8[7,B,2,16], int8[7,B,2,16], int32[2], int32[2,3], key_scale=T[7,B,2,1], "
        "value_scale=T[2,16]",
        "T[1,min(A,20),2,16], float8_e4m3fn[1,B,2,16], float8_e5m2[1,B,2,8], key_scale=T[2,4], "
        "value_scale=0.5",
        "T[2,1,16,24], T[5,B,1,24], T[5,B,1,24], int32[2], int32[2,2], query_rope=T[2,1,16,8], "
        "key_rope=T[5,B,1,8]",
        has_derivatives=False,
        near_ties=True,
    ),
    _spec(
        "sparse_attention",
        _sparse_attention,
        "T[2,min(A,70),4,8], T[2,B,2,8], T[2,B,2,8], int32[2,min(A,70),2,5]",
        "T[1,min(A,70),2,8], T[1,B,2,8], T[1,B,2,3], int64[1,(min(A,70)+8)//9,1,3], "
        "query_block=9, key_block=100, is_causal=True",
    ),
    _spec(
        "nsa_compressed_attention",
        _compressed_attention,
        "T[2,A,4,8], T[2,B,2,8], T[2,B,2,8], 4, 2, 8, 3",
        "T[A,2,8], T[B,1,8], T[B,1,5], 5, 3, 4, 2, query_offsets=int32[4], key_offsets=int32[4], "
        "lengths=int32[3], mask=T[A,B], selection_mask=T[(3*B+7)//4]",
        near_ties=True,
    ),
    _spec(
        "lightning_indexer",
        _lightning_indexer,
        "T[2,A,3,8], T[2,B,1,8], T[2,A,3], 4",
        "T[A,2,8], T[B,1,8], T[A,2], 3, query_offsets=int32[4], key_offsets=int32[4]",
        "T[A,2,8], T[2,B,1,8], T[A,2], 2, query_offsets=int32[3], key_lengths=int32[2], "
        "is_causal=False",
        shapes=lambda a: [(*a["query"].shape[:-2], a["k"])] * 2,
        near_ties=True,
        **_INDEXER,
    ),
    _spec(
        "lightning_indexer_logsumexp",
        _indexer_logsumexp,
        "T[2,A,3,8], T[2,B,1,8], T[2,A,3]",
        "T[A,40,8], T[B,1,8], T[A,40], query_offsets=int32[4], key_offsets=int32[4]",
        shapes=lambda a: [a["query"].shape[:-2]],
        has_derivatives=False,
        **_INDEXER,
    ),
    _spec(
        "lightning_indexer_kl_loss",
        _kl_loss,
        "T[2,A,2,4], T[2,B,1,4], T[2,A,2], T[2,A,4,8], T[2,B,2,8]",
        "T[A,2,4], T[B,1,4], T[A,2], T[A,2,8], T[B,1,8], indices=int32[A,5], "
        "query_offsets=int32[3], key_offsets=int32[3]",
        shapes=lambda a: [a["query"].shape[:-2]],
        uses_library=True,
        **_INDEXER,
    ),
    Spec(
        "merge_attention_states",
        _merge,
        (
            "T[3,A,2,B], wide[3,A,2]",
            "[T[A,B], T[A,B]], [wide[A], wide[A]], sums=wide[2,A]",
            "[*[T[A]]*9], [*[T[]]*9]",
        ),
        domains={"sums": positive},
        graded=None,
        dense=True,
        has_second_derivatives=False,
        flops=6,
        batched=uncut,
    ),
    Spec(
        "pivotal_attention",
        _pivotal_attention,
        (
            "T[1,2,A,B,4], T[1,2,A,C,4], T[1,2,A,C,3], T[1,2,C,B,4], T[1,2,C,B,3]",
            "T[2,1,A,5,8], T[2,1,A,B,8], T[2,1,A,B,8], T[2,1,B,5,8], T[2,1,B,5,8], "
            "bool[2,1,A,1,B], scale=0.2",
        ),
        graded=None,
        dense=True,
        uses_library=True,
        has_second_derivatives=False,
        flops=lambda a: 8.0 * a["query"].numel() * a["key1"].shape[3],
        batched=uncut,
    ),
]
