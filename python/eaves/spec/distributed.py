"""The distributed operators on a single rank. tests/python/ranks/ has their meaning on several."""

import dataclasses
from collections.abc import Collection
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from eaves.spec import codes, distributed_shapes
from eaves.spec.base import Arguments, Spec, positive, wide
from eaves.spec.codes import small
from eaves.spec.common import Results, as_dtype, uncut
from eaves.spec.moe import moe_permute, moe_unpermute
from eaves.spec.scaled import ACTIVATIONS, compute_type, product, scaled


def _is_quantized(a: Arguments) -> bool:
    scales = (a.get(k) for k in ("a_scale", "b_scale", "b_zero_point"))
    return any(x is not None for x in scales) or 1 in (a["a"].itemsize, a["b"].itemsize)


def _dtype_of(a: Tensor, b: Tensor, bias: Any, o: Arguments) -> Any:
    if o.get("dtype") or (a.is_floating_point() and a.itemsize > 1):
        is_plain = not _is_quantized({"a": a, "b": b, **o})
        return as_dtype(o.get("dtype")) or (torch.result_type(a, b) if is_plain else a.dtype)
    given = (a, b, bias, o.get("a_scale"), o.get("b_scale"))
    is_whole = all(x is None or (torch.is_tensor(x) and not x.is_floating_point()) for x in given)
    is_bare = o.get("a_scale") is o.get("b_scale") is None and "fp4" not in o.get("a_format", "")
    return torch.int32 if is_whole and is_bare else torch.float32


def wide_product(a: Tensor, b: Tensor, bias: Any, ends: Any = None, **o: Any) -> Tensor:
    """Unrounded. `ends` are those of groups of rows."""
    real = compute_type(a, b, o.get("a_scale"), o.get("b_scale"))
    x = codes.decoded(a, o.get("a_format", ""), -1, real)
    x = scaled(x, o.get("a_scale"), None, o.get("a_block", ()), -1)

    def times(rows: Tensor, group: Any) -> Tensor:
        shift, scale, zero = (
            p[group] if torch.is_tensor(p) and p.ndim else p
            for p in (bias, o.get("b_scale"), o.get("b_zero_point"))
        )
        w = codes.decoded(b[group], o.get("b_format", ""), -2, real)
        y = rows @ scaled(w, scale, zero, o.get("b_block", ()), -2)
        return y if shift is None else y + shift

    if ends is None:
        return times(x, ...)
    rows = x.flatten(0, -2)
    parts = [times(rows[run], g) for g, run in enumerate(map(slice, [0, *ends], ends))]
    y = F.pad(torch.cat(parts), (0, 0, 0, len(rows) - ends[-1]))
    return y.view(*x.shape[:-1], b.shape[-1])


def _matmul(a: Tensor, b: Tensor, bias: Any, _: Any, ends: Any = None, **o: Any) -> Any:
    if _is_quantized({"a": a, "b": b, **o}) or ends or o.get("addend") is not None or o["dtype"]:
        y = wide_product(a, b, bias, ends, **o)
        y = (y if o.get("addend") is None else y + o["addend"]).to(_dtype_of(a, b, bias, o))
    else:
        y = F.linear(a, b.T, bias)
    more = [a.contiguous()] * bool(o.get("return_exchanged"))
    if o.get("shared_a") is not None:
        more.append(o["shared_a"] @ o["shared_b"])
    return (y, *more) if more else y


def _normed(h: Tensor, dtype: torch.dtype, w: Tensor, eps: float) -> Results:
    h = h.contiguous()
    rstd = (wide(h).square().mean(-1, True) + eps).rsqrt()
    return F.rms_norm(wide(h), h.shape[-1:], w.to(rstd.dtype), eps).to(dtype), h.to(dtype), rstd


def _matmul_norm(
    a: Tensor, b: Tensor, residual: Tensor, w: Tensor, bias: Any, _: Any, **o: Any
) -> Results:
    return _normed(wide_product(a, b, bias, **o) + residual, residual.dtype, w, o["eps"])


def _experts(a: Tensor, b: Tensor, counts: Any, _: Any, *rest: Any, **o: Any) -> Any:
    ends = [sum(counts[: k + 1]) for k in range(len(counts))]
    if "return_exchanged" in o:
        o["return_exchanged"] |= o["shared_a"] is not None
    return _matmul(a, b, *rest, ends=ends, **o)  # type: ignore[misc]


def _bmm(a: Tensor, b: Tensor, bias: Any, *_: Any, **o: Any) -> Any:
    y = wide(a) @ wide(b)
    y = ACTIVATIONS[o.get("activation", "none")](y if bias is None else y + bias[:, None])
    return (y.to(a.dtype), a.contiguous()) if o.get("return_exchanged") else y.to(a.dtype)


def _sum(x: Tensor, scale: Any, _: Any, format: str, block: Any, dtype: Any) -> Tensor:
    dtype = as_dtype(dtype) or (x.dtype if scale is None else torch.float32)
    if scale is not None:
        x = scaled(codes.decoded(x, format, -1, compute_type(x, scale)), scale, None, block, -1)
    return x.to(dtype, copy=True, memory_format=torch.contiguous_format)


def _chosen(ids: Tensor, active: Any) -> Tensor:
    return ids.long() if active is None else ids.long().where(active.view(len(ids), -1), -1)


def _dispatch(x: Tensor, ids: Tensor, num_experts: int, _: Any, **o: Any) -> Results:
    ids = _chosen(ids, o["active"] if len(ids) else None)
    size = o["output_size"] if o["padded_size"] is None else o["padded_size"]
    size = int(((ids >= 0) & (ids < num_experts)).sum()) if size is None else size
    limits = {"first_expert": 0, "end_expert": None, "first_row": 0, "capacity": None}
    rows, row_map, _, _, counts, offsets = moe_permute(
        x, ids, num_experts, None, num_rows=size, **limits
    )
    more: list[Tensor] = []
    if o["dtype"]:
        smooth = 1 if o["smooth"] is None else o["smooth"].float()
        rows, *more = codes.scaled_rows(rows.float() * smooth, o["dtype"])
    if o["tags"] is not None:
        more.append(counts.new_tensor([o["tags"]]))
    return rows, offsets, row_map, counts.repeat(3, 1), *more


def at_home(weights: Tensor, o: Arguments) -> Any:
    """What the experts that need no transfer give: MoE++, arXiv 2410.07348, section 3.1."""
    if not o["copy_experts"] and o["constants"] is None:
        return 0
    x = wide(o["x"])
    outputs = [x] * o["copy_experts"]
    for k in range(0 if o["constants"] is None else len(o["constants"])):
        blend = F.linear(x, wide(o["constant_gates"][k])).softmax(-1)
        outputs.append(blend[:, :1] * x + blend[:, 1:] * o["constants"][k])
    ids = _chosen(o["ids"], o["active"] if len(x) else None) - o["first_copy_expert"]
    return sum((wide(weights) * (ids == k)).sum(1, True) * y for k, y in enumerate(outputs))


def _wide_combine(rows: Tensor, row_map: Tensor, weights: Any, o: Arguments) -> Tensor:
    plain = dict.fromkeys(["dtype", "row_scales", "first_row", "bias", "residual2"])
    y = moe_unpermute(wide(rows), row_map, weights, residual=o["shared"], **plain)
    return y + at_home(weights, o)  # type: ignore[no-any-return]


def _combine(rows: Tensor, row_map: Tensor, _: Any, weights: Any, __: Any, **o: Any) -> Tensor:
    if o["summed"]:
        return _wide_combine(rows, row_map, weights, o).to(rows.dtype)
    return F.pad(rows, (0, 0, 0, 1))[row_map.long()].contiguous()


def _combine_norm(rows: Tensor, row_map: Tensor, _: Any, weights: Any, *r: Any, **o: Any) -> Any:
    return _normed(_wide_combine(rows, row_map, weights, o) + r[0], r[0].dtype, r[1], o["eps"])


def _handle(a: Arguments) -> Arguments:
    """Counts that cover as many rows as there are choices, and a map among those rows."""
    rows, counts = min(len(a["rows"]), a["row_map"].numel()), a["counts"]
    ends = codes.cuts(counts[0], rows)
    return {
        "counts": ends.diff(prepend=ends.new_zeros(1)).expand_as(counts).contiguous(),
        "row_map": a["row_map"].clamp(max=rows - 1),
    }


def _remap(ids: Tensor, replicas: Tensor, counts: Tensor, **o: Any) -> Results:
    copies = counts.long()[ids.long()]
    if o["rank"] is None:
        pick = torch.arange(len(ids), device=ids.device)[:, None] % copies
    else:
        pick = o["rank"] // (o["ranks"] / copies).ceil().long()
    keep = _chosen(ids, o["active"] if len(ids) else None) >= 0
    if o["weights"] is not None:
        keep &= o["weights"] > o["threshold"] * wide(o["weights"]).sum(-1, True)
    return replicas.long()[ids.long(), pick].where(ids >= 0, -1).contiguous(), keep.contiguous()


def _frozen(a: Arguments) -> Collection[str]:
    return a.keys() if _is_quantized(a) else ()


def _fused(name: str, reference: Any, *calls: str, **fields: Any) -> Spec:
    usual = {"frozen": _frozen, "graded": None, "consistent": codes.exponents}
    return product(name, reference, *calls, left="a", **(usual | fields))


_PLAIN = ("T[A,B], T[B,C]", "T[2,A,B], T[C,B].permute(1,0), T[C], chunks=3")
_SCALED = (
    "int8[A,B], int8[C,B].permute(1,0), T[C], a_scale=T[A], b_scale=T[C], dtype=T",
    "float8_e4m3fn[A,B], float8_e5m2[B,C], a_scale=0.5, b_scale=float32[]",
)
_COMBINES: dict[str, Any] = {
    "batched": uncut,
    "indices": {"row_map": lambda a: range(-1, len(a["rows"])), "ids": lambda _: range(-1, 9)},
    "consistent": _handle,
    "unit_rows": ["constant_gates"],
    "waits": lambda _: True,
    "dense": True,
    "uses_library": True,
    "has_second_derivatives": False,
    "flops": lambda a: 2.0 * a["row_map"].numel() * a["rows"].shape[-1],
}
_SUMS: dict[str, Any] = {
    "batched": uncut,
    "domains": {"scale": small},
    "consistent": codes.exponents,
    "frozen": lambda a: codes.all_if(a, "scale"),
    "has_second_derivatives": False,
}

_SPECS = [
    _fused(
        "all_gather_matmul",
        _matmul,
        *_PLAIN,
        *_SCALED,
        "int8[A,B], int8[B,C], int32[C], return_exchanged=True",
    ),
    _fused("all_to_all_matmul", _matmul, *_PLAIN),
    _fused("matmul_reduce_scatter", _matmul, *_PLAIN, *_SCALED, "int8[A,B], int8[B,C]"),
    _fused("matmul_all_to_all", _matmul, *_PLAIN),
    _fused(
        "matmul_all_reduce",
        lambda *given, offsets, **o: _matmul(*given, ends=offsets, **o),  # type: ignore[misc]
        *_PLAIN,
    ),
    _fused(
        "matmul_all_reduce_add_rms_norm",
        _matmul_norm,
        "T[A,B], T[B,C+8], T[A,C+8], T[C+8], T[C+8]",
        graded=2,
    ),
    _fused(
        "all_to_all_grouped_mm",
        _experts,
        "T[A+3,B], T[3,B,C], [A,0,3], [A,0,3], T[3,C]",
        "T[A,B], T[1,C,B].permute(0,2,1), [A], [A], return_exchanged=True, chunks=2",
    ),
    _fused(
        "grouped_mm_all_to_all",
        _experts,
        "T[A+3,B], T[3,B,C], [3,0,A], [3,0,A], T[3,C]",
    ),
    _fused("all_to_all_all_gather_bmm", _bmm, "T[2,A,B], T[2,B,C], return_exchanged=True"),
    _fused("bmm_reduce_scatter_all_to_all", _bmm, "T[2,A,B], T[2,B,C]"),
    Spec("all_reduce", _sum, ("T[A,B]", "T[A]", "T[]", "T[2,A,B], dtype=wide"), **_SUMS),
    Spec("reduce_scatter", _sum, ("T[A,B]", "T[A]"), **_SUMS),
    Spec(
        "barrier",
        lambda x, _, **__: x,
        ("T[A,B]",),
        ulps=0,
        flops=0,
        has_second_derivatives=False,
        batched=uncut,
    ),
    Spec(
        "moe_dispatch",
        _dispatch,
        ("T[A,B], int64[A,2], 5", "T[A,B], int32[A,2], 3, padded_size=2*A"),
        indices={"ids": lambda a: range(-1, a["num_experts"] + max(a["home_experts"], 1))},
        frozen=lambda a: codes.all_if(a, "dtype"),
        sized_by=["ids"],
        assumed_size=lambda a: a["ids"].numel(),
        waits=lambda _: True,
        exact=True,
        ulps=0,
        flops=0,
        has_second_derivatives=False,
        batched=uncut,
    ),
    Spec(
        "moe_combine",
        _combine,
        ("T[2*A,B], int64[A,2], int64[3,4], T[A,2]", "T[C,B], int32[A,3], int32[3,1]"),
        **_COMBINES,
    ),
    Spec(
        "moe_combine_add_rms_norm",
        _combine_norm,
        ("T[2*A,B+8], int64[A,2], int64[3,4], T[A,2], T[A,B+8], T[B+8]",),
        graded=2,
        **_COMBINES,
    ),
    Spec(
        "moe_remap_experts",
        _remap,
        ("int64[A,B], int64[5,3], int32[5]",),
        indices={"ids": lambda _: range(-1, 5), "counts": lambda _: range(1, 4)},
        domains={"weights": positive, "threshold": small},
        exact=True,
        has_derivatives=False,
        batched=uncut,
    ),
]
SPECS = [dataclasses.replace(s, shapes=distributed_shapes.BY_NAME.get(s.name)) for s in _SPECS]
