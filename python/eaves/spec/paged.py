"""Paged caches, and the rotations that fill them."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from eaves.spec import codes, sequences, ties
from eaves.spec.attention import rope
from eaves.spec.base import Arguments, Spec, wide
from eaves.spec.codes import small
from eaves.spec.common import Results, uncut


def _append(
    cache: Tensor, heads: Tensor, slots: Tensor, scale: Any = None, zero: Any = None
) -> None:
    rows = heads if scale is None else wide(heads) / scale
    rows = rows if zero is None else ties.rounded(rows) + zero
    rows = (
        rows
        if cache.is_floating_point() and cache.itemsize > 1
        else codes.encoded(rows, cache.dtype)
    ).to(cache.dtype)
    slots, count = slots.flatten().long(), cache.shape[0] * cache.shape[1]
    tokens = torch.arange(slots.shape[0], device=slots.device)
    last = slots.new_full((count + 1,), -1).scatter_reduce(
        0, slots.where(slots >= 0, count), tokens, "amax"
    )[:count]
    both = torch.cat([rows.reshape(slots.shape[0], *cache.shape[2:]), cache.flatten(0, 1)])
    kept = torch.arange(count, device=slots.device) + slots.shape[0]
    cache.copy_(both[last.where(last >= 0, kept)].view(cache.shape))


def _append_both(
    key_cache: Tensor, key: Tensor, slots: Tensor, value_cache: Any, value: Any, **o: Any
) -> None:
    _append(key_cache, key, slots, o["key_scale"])
    if value is not None:
        _append(value_cache, value, slots, o["value_scale"])


def _gather(
    key_cache: Tensor,
    table: Tensor,
    lengths: Tensor,
    value_cache: Any,
    starts: Any,
    output_size: Any,
) -> Results:
    firsts = [0] * len(table) if starts is None else starts.tolist()
    runs = list(zip(table.long(), firsts, lengths.tolist(), strict=True))
    return tuple(
        torch.cat([cache[:0, 0], *(cache[pages].flatten(0, 1)[i : i + n] for pages, i, n in runs)])
        for cache in (key_cache, value_cache)
        if cache is not None
    )


def _windows(x: Tensor, weight: Tensor, stride: int) -> Tensor:
    padded = F.pad(wide(x), (0, 0, 0, 0, 0, weight.shape[0]))
    count = max((x.shape[-3] - weight.shape[0]) // stride + 1, 0)
    return torch.einsum(
        "...nhdl,lh->...nhd", padded.unfold(-3, weight.shape[0], stride), wide(weight)
    )[..., :count, :, :]


def _nsa_compress(x: Tensor, weight: Tensor, stride: int, offsets: Any, output_size: Any) -> Tensor:
    if offsets is None:
        return _windows(x, weight, stride).to(x.dtype).contiguous()
    return torch.cat(
        [_windows(part, weight, stride) for part in x.split(offsets.diff().tolist())]
    ).to(x.dtype)


def _nsa_step(
    cache: Tensor,
    x: Tensor,
    weight: Tensor,
    stride: int,
    table: Tensor,
    lengths: Tensor,
    slots: Tensor,
) -> None:
    block = weight.shape[0]
    for pages, n, slot in zip(table.long(), lengths.tolist(), slots, strict=True):
        if n >= block and (n - block) % stride == 0:
            _append(cache, _windows(x[pages].flatten(0, 1)[n - block : n], weight, stride), slot)


def _turned(x: Tensor, cos: Tensor, sin: Tensor, style: str) -> Tensor:
    if style == "unzipped":
        width = cos.shape[-1]
        x = torch.cat([x[..., :width:2], x[..., 1:width:2], x[..., width:]], -1)
    return rope(wide(x), cos, sin, style == "interleaved").to(x.dtype).contiguous()


def _rope_qk(query: Tensor, key: Any, cos: Tensor, sin: Tensor, style: str) -> Results:
    return tuple(_turned(x, cos, sin, style) for x in (query, key) if x is not None)


def _rope_cached(
    query: Tensor, key: Any, positions: Tensor, table: Tensor, style: str, sections: Any
) -> Results:
    rows = table.unflatten(1, (2, table.shape[1] // 2))[positions.long()]
    if sections:
        rows = torch.cat([part[i] for i, part in enumerate(rows.split(list(sections), -1))], -1)
    rows = rows.repeat_interleave(2, -1) if style == "interleaved" else torch.cat([rows, rows], -1)
    return _rope_qk(query, key, rows[..., :1, :], rows[..., 1:, :], style)


def _normed(x: Tensor, weight: Any, eps: float) -> Tensor:
    return x if weight is None else F.rms_norm(x, x.shape[-1:], weight.to(x.dtype), eps)


def _rope_and_cache(
    query: Tensor, key_cache: Tensor, value_cache: Tensor, qkv: Tensor, *rest: Any, **o: Any
) -> None:
    (cos, sin, slots), h, bias = rest, qkv.to(wide(query).dtype), o["bias"]
    if bias is not None and not bias.is_floating_point():
        h, bias = h + bias, None
    for factor in (o["weight_scale"], o["activation_scale"]):
        h = h if factor is None else h * factor
    shapes = [x.shape[-2:] for x in (query, key_cache, value_cache)]
    parts = (h if bias is None else h + bias).split([shape.numel() for shape in shapes], -1)
    q, k, v = (x.unflatten(-1, shape) for x, shape in zip(parts, shapes, strict=True))
    query.copy_(_turned(_normed(q, o["query_norm"], o["eps"]), cos, sin, o["style"]))
    k = _turned(_normed(k, o["key_norm"], o["eps"]), cos, sin, o["style"])
    for name, cache, x in (("key", key_cache, k), ("value", value_cache, v)):
        _append(cache, x, slots, o[f"{name}_scale"], o[f"{name}_zero_point"])
        if o[name] is not None:
            o[name].copy_(x)


def _mla_cache(
    latent_cache: Tensor, rope_cache: Tensor, kv: Tensor, weight: Tensor, *rest: Any, **o: Any
) -> None:
    (cos, sin, slots), width = rest, weight.shape[0]
    latent, turned = (
        _normed(wide(kv[..., :width]), weight, o["eps"]),
        _turned(wide(kv[..., width:]), cos, sin, o["style"]),
    )
    for name, cache, x in (("latent", latent_cache, latent), ("rope", rope_cache, turned)):
        _append(cache, x, slots, o[f"{name}_scale"])
        if o.get(name) is not None:
            o[name].copy_(x)


def _mla_preprocess(
    query: Tensor, latent_cache: Tensor, rope_cache: Tensor, x: Tensor, *rest: Any, **o: Any
) -> None:
    w_dq, query_norm, w_uq, w_uk, w_dkv, latent_norm, cos, sin, slots = rest

    def layer(rows: Tensor, w: Tensor, scale: Any) -> Tensor:
        return rows @ (w.to(rows.dtype) if scale is None else w.to(rows.dtype) * scale)

    h = _normed(wide(x), o["input_norm"], o["eps"])
    low = _normed(layer(h, w_dq, o["dq_scale"]), query_norm, o["eps"])
    heads, plain = w_uk.shape[:2]
    q = layer(low, w_uq, o["uq_scale"]).unflatten(1, (heads, w_uq.shape[1] // heads))
    absorbed = torch.einsum("thn,hnl->thl", q[..., :plain], wide(w_uk))
    query.copy_(torch.cat([absorbed, _turned(q[..., plain:], cos, sin, o["style"])], -1))
    _mla_cache(
        latent_cache,
        rope_cache,
        layer(h, w_dkv, o["dkv_scale"])[:, None],
        latent_norm,
        cos,
        sin,
        slots,
        **o,
    )
    if o["low_rank_query"] is not None:
        o["low_rank_query"].copy_(low)


def _norm_rope_concat(*given: Tensor, **o: Any) -> Results:
    def normed(x: Tensor, name: str, norm: str) -> Tensor:
        x, weight, bias = wide(x), o[f"{name}_weight"], o[f"{name}_bias"]
        if norm != "none":
            x = (F.rms_norm if norm == "rms" else F.layer_norm)(x, x.shape[-1:], eps=o["eps"])
        x = x if weight is None else x * weight
        return x if bias is None else x + bias

    def joined(first: Tensor, second: Tensor) -> Tensor:
        return torch.cat([second, first] if o["second_first"] else [first, second], 1).contiguous()

    query, key = (
        joined(normed(given[i], name, o["norm"]), normed(given[i + 3], f"{name}2", o["norm2"]))
        for i, name in enumerate(["query", "key"])
    )
    turned = (_turned(x, given[6], given[7], o["style"]).to(given[0].dtype) for x in (query, key))
    return *turned, joined(given[2], given[5])


def _slots(a: Arguments) -> range:
    cache = next(a[k] for k in ("key_cache", "latent_cache", "cache") if k in a)
    return range(-1, cache.shape[0] * cache.shape[1])


def _pages(a: Arguments) -> Arguments:
    cache, table = a["x"] if "x" in a else a["key_cache"], a["block_table"]
    room = table.shape[1] * cache.shape[1] * min(len(cache), 1)
    found = {
        "block_table": sequences.within(table, 0, len(cache) - 1),
        "lengths": sequences.within(a["lengths"], 0, room // 2),
    }
    return found | (
        {} if a.get("starts") is None else {"starts": sequences.within(a["starts"], 0, room // 2)}
    )


def _compressed_shapes(a: Arguments) -> list[Any]:
    x, block = a["x"], a["weight"].shape[0]
    if a["offsets"] is not None:
        return [(a["output_size"], *x.shape[1:])]
    return [(x.shape[0], torch.sym_max((x.shape[1] - block) // a["stride"] + 1, 0), *x.shape[2:])]


_GRIDS = ["key", "value", "latent", "rope", "weight", "activation", "dq", "uq", "dkv"]
_TABLES: dict[str, Any] = {"cos": torch.cos, "sin": torch.sin} | {
    f"{k}_scale": small for k in _GRIDS
}
_WRITES: dict[str, Any] = {
    "batched": uncut,
    "indices": {"slots": _slots},
    "domains": _TABLES,
    "has_derivatives": False,
    "near_ties": True,
}
_TURNS: dict[str, Any] = {
    "batched": uncut,
    "domains": _TABLES,
    "graded": None,
    "has_second_derivatives": False,
    "dense": True,
    "flops": 3,
}

SPECS = [
    Spec(
        "append_paged_kv_cache",
        _append_both,
        (
            "T[5,8,2,B], T[A,2,B], int64[A], T[5,8,2,3], T[A,2,3]",
            "int8[40,3,2,B], T[2,A,2,B], int32[2,A], key_scale=T[2,1]",
        ),
        flops=0,
        **_WRITES,
    ),
    Spec(
        "gather_paged_kv_cache",
        _gather,
        (
            "T[9,A,2,B], int32[3,4], int32[3], T[9,A,2,3], starts=int64[3]",
            "int8[9,A,1,B], int64[2,3], int64[2]",
        ),
        consistent=_pages,
        sized_by=["lengths"],
        assumed_size=lambda a: a["block_table"].numel() * a["key_cache"].shape[1] // 2,
        shapes=lambda a: [
            (a["output_size"], *a[k].shape[2:])
            for k in ("key_cache", "value_cache")
            if a[k] is not None
        ],
        exact=True,
        ulps=0,
        graded=None,
        flops=0,
        batched=uncut,
    ),
    Spec(
        "nsa_compress",
        _nsa_compress,
        ("T[2,A+4,3,B], T[4,3], 2", "T[A,2,B], T[3,2], 2, offsets=int32[4]"),
        consistent=lambda a: (
            {}
            if a["offsets"] is None
            else {"offsets": sequences.offsets_for(a["offsets"], len(a["x"]))}
        ),
        sized_by=["offsets"],
        assumed_size=lambda a: len(a["x"]) // a["stride"],
        shapes=_compressed_shapes,
        dense=True,
        flops=8,
        batched=uncut,
    ),
    Spec(
        "nsa_compress_step",
        _nsa_step,
        (
            "T[4,5,2,B], T[6,4,2,B], T[3,2], 2, int32[min(A,40),5], int32[min(A,40)], "
            "int64[min(A,40)]",
        ),
        consistent=_pages,
        dense=True,
        **_WRITES,
    ),
    Spec(
        "rope_qk",
        _rope_qk,
        (
            "T[2,A,4,2*B], T[2,A,2,2*B], float32[A,1,2*B], float32[A,1,2*B]",
            "T[A,3,2*B+3], T[A,1,2*B], T[A,1,2*B], T[A,1,2*B], 'interleaved'",
            "T[A,3,2*B+1], None, T[A,1,2*B], T[A,1,2*B], 'unzipped'",
        ),
        constants=("cos", "sin"),
        **_TURNS,
    ),
    Spec(
        "rope_cached",
        _rope_cached,
        (
            "T[A,4,2*B+2], T[A,2,2*B+2], int64[A], T[50,2*B]",
            "T[2,A,2,16], None, int32[3,2,A], float32[9,12], sections=[1,3,2], style='interleaved'",
        ),
        indices={"positions": lambda a: range(len(a["table"]))},
        frozen=lambda _: ["table"],
        **_TURNS,
    ),
    Spec(
        "norm_rope_concat",
        _norm_rope_concat,
        (
            "T[2,A,2,8], T[2,A,2,8], T[2,A,2,5], T[2,B,2,8], T[2,B,2,8], T[2,B,2,5], T[A+B,1,8], "
            "T[A+B,1,8], query_weight=T[8], key_weight=T[8], query2_weight=T[8], key2_weight=T[8]",
            "T[1,A,3,22], T[1,A,1,22], T[1,A,1,22], T[1,B,3,22], T[1,B,1,22], T[1,B,1,22], "
            "float32[A+B,1,6], float32[A+B,1,6], norm='layer', norm2='none', query_weight=T[22], "
            "query_bias=T[22], key_bias=T[22], second_first=True, style='half'",
        ),
        constants=("cos", "sin"),
        **_TURNS,
    ),
    Spec(
        "rope_and_cache",
        _rope_and_cache,
        ("T[A,4,2*B], T[5,8,2,2*B], T[5,8,2,3], T[A,12*B+6], T[A,1,2*B], T[A,1,2*B], int64[A]",),
        dense=True,
        **_WRITES,
    ),
    Spec(
        "mla_rope_and_cache",
        _mla_cache,
        ("T[5,8,1,B], T[5,8,1,6], T[A,1,B+6], T[B], T[A,1,6], T[A,1,6], int64[A]",),
        dense=True,
        **_WRITES,
    ),
    Spec(
        "mla_preprocess",
        _mla_preprocess,
        (
            "T[A,2,14], T[5,6,1,10], T[5,6,1,4], T[A,B+8], T[B+8,12], T[12], T[12,18], T[2,5,10], "
            "T[B+8,14], T[10], T[A,1,4], T[A,1,4], int64[A]",
        ),
        dense=True,
        uses_library=True,
        **_WRITES,
    ),
]
