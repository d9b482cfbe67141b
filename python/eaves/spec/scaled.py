"""Products of quantised, grouped or sparse matrices, as dense products of what they stand for."""

import functools
from collections.abc import Collection
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from eaves.spec import codes, ties
from eaves.spec.base import Arguments, Spec, wide
from eaves.spec.codes import small
from eaves.spec.common import as_dtype, uncut
from eaves.spec.quant import swiglu_quant

ACTIVATIONS: dict[str, Any] = {
    "none": lambda x: x,
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": functools.partial(F.gelu, approximate="tanh"),
    "silu": F.silu,
}


def compute_type(*tensors: Any) -> torch.dtype:
    """float64 for the reference's arguments, and for integers alone, whose sums must be exact."""
    found = {x.dtype for x in tensors if isinstance(x, Tensor) and x.is_floating_point()}
    return torch.float32 if found and torch.float64 not in found else torch.float64


def scaled(y: Tensor, scale: Any, zero: Any, block: Any, inner: int, groups: Any = None) -> Tensor:
    def spread(p: Any, exponents: bool) -> Any:
        is_outer = isinstance(p, Tensor) and p.ndim == 1 and inner == -1
        return codes.spread(p[:, None] if is_outer else p, y, block, inner, groups, exponents)

    y = y if zero is None else y - spread(zero, False)
    return y if scale is None else y * spread(scale, True)


def _is_whole(x: Tensor, format: str) -> bool:
    return format != "fp4" and not x.is_floating_point()


def _stored(y: Tensor, dtype: Any) -> Tensor:
    return (
        codes.encoded(y, dtype) if not as_dtype(dtype).is_floating_point else y.to(as_dtype(dtype))
    )


def _scaled_mm(a: Tensor, b: Tensor, a_scale: Any, b_scale: Any, bias: Any, **o: Any) -> Tensor:
    real, zero = compute_type(a, b, a_scale, b_scale, bias), None
    if isinstance(b_scale, Tensor) and b_scale.dtype == torch.int64:
        b_scale, zero = b_scale.int().view(torch.float32), b_scale >> 32
    x, w = codes.decoded(a, o["a_format"], -1, real), codes.decoded(b, o["b_format"], -2, real)
    if bias is not None and not bias.is_floating_point():
        y = scaled(scaled(x @ w + bias, a_scale, None, (), -1), b_scale, None, (), -2)
    else:
        x = scaled(
            scaled(x, a_scale, None, o["a_block"], -1),
            o["a_scale2"],
            None,
            [o["coarse_block"]],
            -1,
        )
        w = scaled(
            scaled(w, b_scale, None, o["b_block"], -2),
            o["b_scale2"],
            None,
            [o["coarse_block"]],
            -2,
        )
        y = (x @ w).sum_to_size(x.shape[-2], w.shape[-1]) if o["sum_batch"] else x @ w
        y = y if bias is None else y + bias
    y = ACTIVATIONS[o["activation"]](y)
    y = y if o["addend"] is None else y + o["addend"]
    if o["output_scale"] is not None or zero is not None:
        y = y if o["output_scale"] is None else y / o["output_scale"]
        return _stored(y if zero is None else ties.rounded(y) + zero, o["dtype"] or torch.int8)
    is_bare = (
        a_scale is b_scale is None and _is_whole(a, o["a_format"]) and _is_whole(b, o["b_format"])
    )
    return _stored(y, o["dtype"] or (torch.int32 if is_bare else torch.float32))


def _weight_only_mm(
    x: Tensor, weight: Tensor, scale: Any, zero: Any, bias: Any, **o: Any
) -> Tensor:
    w = scaled(codes.decoded(weight, o["format"], -2, wide(x).dtype), scale, zero, o["block"], -2)
    y = wide(x) @ w if bias is None else wide(x) @ w + bias
    if o["output_scale"] is None:
        return y.to(x.dtype)
    zero = 0 if o["output_zero_point"] is None else o["output_zero_point"]
    return codes.encoded(ties.rounded(y / o["output_scale"]) + zero, torch.int8)


def grouped_mm(x: Tensor, w: Any, offsets: Any, bias: Any = None, **given: Any) -> Tensor:
    """Without offsets, `w` is one matrix."""
    o: dict[str, Any] = {"x_block": (), "w_block": (), "activation": "none"} | given
    counts, is_inner, x_scale = bool(o.get("counts")), o.get("split") == "inner", o.get("x_scale")
    w = w if isinstance(w, Tensor) else (w[0] if w[0].ndim == 3 or is_inner else torch.stack(w))
    real = compute_type(x, w, x_scale, o.get("w_scale"))
    rows = codes.decoded(x, o.get("x_format", ""), -1, real)
    if o.get("quantizes"):
        smooth = codes.by_group(o.get("smooth"), offsets, len(x), counts)
        u = rows.float() if smooth is None else rows.float() * smooth.float()
        if x_scale is None:
            q, x_scale = codes.scaled_rows(u)
        else:
            q = codes.encoded(u / x_scale[:, None], torch.int8)
        rows = q.to(real)
    grids = [o.get("w_scale"), o.get("w_zero_point")]
    grids = [p[:, None] if p is not None and p.ndim == 2 and w.ndim == 3 else p for p in grids]
    groups = [(dim, offsets, counts) if is_inner else None for dim in (-1, -2)]
    rows = scaled(rows, x_scale, None, o["x_block"], -1, groups[0])
    weights = codes.decoded(w, o.get("w_format", ""), -2, real)
    weights = scaled(weights, grids[0], grids[1], o["w_block"], -2, groups[1])
    if offsets is None:
        y = rows @ weights if bias is None else rows @ weights + bias
    else:
        ends = [0, *(offsets.cumsum(0) if counts else offsets).tolist()]
        runs = list(enumerate(map(slice, ends, ends[1:])))
        if is_inner:
            left, right = (t.expand(len(runs), -1, -1) for t in (rows, weights))
            y = torch.stack([left[g, :, run] @ right[g, run] for g, run in runs])
            y = y if o.get("addend") is None else y + o["addend"]
        else:
            parts = [rows[run] @ weights[g] + (0 if bias is None else bias[g]) for g, run in runs]
            y = F.pad(torch.cat(parts), (0, 0, 0, len(rows) - ends[-1]))
    usual = x.dtype if x.is_floating_point() and x.itemsize > 1 else torch.float32
    dtype = o.get("dtype") or (usual if o.get("addend") is None else o["addend"].dtype)
    return _stored(ACTIVATIONS[o["activation"]](y), dtype)


def _grouped_mm_list(xs: Any, ws: Any, biases: Any) -> tuple[Tensor, ...]:
    return tuple(
        F.linear(x, w.T, b) for x, w, b in zip(xs, ws, biases or [None] * len(xs), strict=True)
    )


def _grouped_swiglu(
    x: Tensor, w: Any, offsets: Tensor, x_scale: Any, w_scale: Any, **o: Any
) -> Any:
    inner = o | {"dtype": torch.float64, "smooth": None}
    h = grouped_mm(x, w, offsets, x_scale=x_scale, w_scale=w_scale, **inner)
    plain = dict.fromkeys(["weight_scale", "activation_scale", "bias", "zero_point", "limit"])
    gate = {"activate_left": True, "alpha": 1, "up_bias": 0, "dynamic": True, "offsets": offsets}
    return swiglu_quant(h, **(o | plain | gate))


def _grouped_unpermute(
    x: Tensor, w: Any, offsets: Any, index: Any, weights: Any, tokens: int, **o: Any
) -> Tensor:
    y = grouped_mm(x, w, offsets, **(o | {"dtype": compute_type(weights)}))
    total = y.new_zeros(tokens, y.shape[1])
    if o["shared"] is not None:
        total[o["shared_start"] : o["shared_start"] + len(o["shared"])] = o["shared_weight"] * wide(
            o["shared"]
        )
    return total.index_add(0, index, y * weights[:, None]).to(as_dtype(o["dtype"]))


def _sparse_mm(indices: Tensor, values: Tensor, shape: Any, b: Tensor, **o: Any) -> Tensor:
    a = wide(values).new_zeros(shape).index_put(tuple(indices.long()), wide(values), True)
    return ((a.T if o["transpose_a"] else a) @ wide(b.T if o["transpose_b"] else b)).to(b.dtype)


def _to_semi_structured(weight: Tensor) -> tuple[Tensor, Tensor]:
    fours = weight.unflatten(1, (weight.shape[1] // 4, 4))
    places = ties.best(fours.int().abs(), 2).sort().values
    fields = places.flatten(1).unflatten(1, (weight.shape[1] // 8, 4))
    shifts = 2 * torch.arange(4, device=weight.device)
    return fours.gather(2, places).flatten(1).contiguous(), (fields << shifts).sum(2).to(
        torch.uint8
    )


def _semi_structured_mm(
    x: Tensor, values: Tensor, positions: Tensor, *rest: Any, dtype: Any
) -> Tensor:
    places = (positions.long()[..., None] >> 2 * torch.arange(4, device=x.device) & 3).flatten(1)
    places = places + torch.arange(values.shape[1], device=x.device) // 2 * 4
    weight = torch.zeros(len(values), x.shape[1], dtype=torch.int16, device=x.device).scatter_add(
        1, places, values.short()
    )
    plain = dict.fromkeys(
        ["a_scale2", "b_scale2", "addend", "output_scale", "sum_batch", "coarse_block"]
    )
    bare = {"a_format": "", "b_format": "", "a_block": (), "b_block": (), "activation": "none"}
    x_scale, w_scale, bias = rest
    return _scaled_mm(x, weight.T, x_scale, w_scale, bias, **plain, **bare, dtype=dtype)


def product(name: str, reference: Any, *calls: str, left: str = "x", **fields: Any) -> Spec:
    """`left` names the argument whose last axis is summed."""

    def consistent(a: Arguments) -> Arguments:
        x = a[left]
        length = x.shape[-1] if a.get("split") == "inner" else x.shape[:-1].numel()
        return {**codes.ends_for(a, length), **codes.exponents(a)}

    usual = {
        "batched": uncut,
        "domains": dict.fromkeys(_SCALES, small),
        "consistent": consistent,
        "gain": lambda a: max(a[left].shape[-1], 1) ** 0.5,
        "dense": True,
        "uses_library": True,
        "has_second_derivatives": False,
        "flops": _flops(left),
    }
    return Spec(name, reference, calls, **(usual | fields))


def _flops(left: str) -> Any:
    def flops(a: Arguments) -> float:
        weights = (x for k, x in a.items() if k in ("b", "w", "w[0]", "w1", "weight"))
        return float(2 * a[left].numel() * next(weights, a[left]).shape[-1])

    return flops


def _grouped_shapes(a: Arguments) -> list[Any]:
    shape = a["x"].shape[0], a["w[0]"].shape[-1]
    return [(a["offsets"].shape[0], *shape) if a.get("split") == "inner" else shape]


def _grouped_frozen(a: Arguments) -> Collection[str]:
    if a["quantizes"] or a["x_scale"] is not None or a["x"].itemsize == 1:
        return a.keys()
    return [k for k in a if k.startswith("w") and a["w_scale"] is not None]


_SCALES = [
    f"{side}scale{level}"
    for side in ("", "a_", "b_", "x_", "w_", "w1_", "w2_", "input_", "output_")
    for level in ("", "2")
]
_CONSTANT: dict[str, Any] = {"has_derivatives": False}

SPECS = [
    product(
        "scaled_mm",
        _scaled_mm,
        "int8[A,B], int8[C,B].permute(1,0), float32[A,1], T[1,C], dtype=T",
        "int8[2,A,B], int8[B,C]",
        "int8[3,A,B], int8[3,B,C], sum_batch=True",
        "int8[B,A].permute(1,0), uint8[B,C], bias=int32[C]",
        "uint8[A,B], uint8[B,C], a_format='int4', b_format='int4'",
        "float8_e4m3fn[A,B], float8_e5m2[B,C], 0.5, float32[], T[C]",
        "int8[A,B], int8[B,C], T[A], T[C], int32[C], output_scale=0.125",
        "int8[1,288], uint8[A,144].permute(1,0), T[1,3], T[3,A], T[A], b_format='int4'",
        "int8[A,128], int8[B,128].permute(1,0), T[A], T[2,B]",
        left="a",
        near_ties=True,
        **_CONSTANT,
    ),
    product(
        "weight_only_mm",
        _weight_only_mm,
        "T[A,B], int8[C,B].permute(1,0), T[C]",
        "T[1,256], uint8[A,128].permute(1,0), T[A,8].permute(1,0), T[8,A], T[A], format='int4'",
        "T[384], uint8[A,192].permute(1,0), T[3,A], format='int4'",
        "T[1,320], int8[A,320].permute(1,0), T[2,A], int8[2,A]",
        "T[2,A,B], float8_e4m3fn[B,C], T[(B+6)//7,C], bias=T[C], block=7",
        "T[A,80], uint8[40,B], uint8[3,B], format='fp4'",
        frozen=lambda a: codes.all_if(a, "output_scale") or ["weight", "scale", "zero_point"],
        near_ties=True,
    ),
    product(
        "grouped_mm",
        grouped_mm,
        "T[A,B], T[4,B,C], int32[4], T[4,C]",
        "T[A,B], T[3,C,B].permute(0,2,1), int64[3], counts=True",
        "T[A,B], [T[B,C], T[B,C], T[C,B].permute(1,0)], int64[3], T[3,C], activation='gelu'",
        "T[A,64], uint8[3,B,32].permute(0,2,1), int32[3], w_scale=T[3,2,B], "
        "w_zero_point=T[3,2,B], w_format='int4'",
        "T[A,B], int8[3,B,C], int32[3], T[3,C], w_scale=T[3,C]",
        "int8[A,B], [int8[B,C], int8[B,C]], int32[2], x_scale=T[A], w_scale=T[2,C], "
        "activation='relu', dtype=T",
        frozen=_grouped_frozen,
        shapes=_grouped_shapes,
        near_ties=True,
    ),
    Spec(
        "grouped_mm_list",
        _grouped_mm_list,
        ("[T[A,B], T[3,C]], [T[B,C], T[C,5]], [T[C], T[5]]", "[T[A,B]], [T[B,2]]"),
        gain=lambda a: max(1, *(x.shape[1] for k, x in a.items() if "xs" in k)) ** 0.5,
        dense=True,
        graded=None,
        uses_library=True,
        has_second_derivatives=False,
        batched=uncut,
    ),
    product(
        "grouped_mm_swiglu_quant",
        _grouped_swiglu,
        "int8[A,B], int8[3,2*C,B].permute(0,2,1), int32[3], T[A], T[3,2*C]",
        shapes=lambda a: [
            (a["x"].shape[0], a["w[0]"].shape[-1] // (4 if a["format"] else 2)),
            (a["x"].shape[0], 1),
        ],
        near_ties=True,
        **_CONSTANT,
    ),
    product(
        "grouped_mm_unpermute",
        _grouped_unpermute,
        "int8[A,B], int8[3,B,C], int32[3], int64[A], T[A], 9, x_scale=T[A], w_scale=T[3,C], "
        "bias=T[3,C], shared=T[4,C], shared_weight=0.5, shared_start=2",
        "T[A,B], T[2,B,C], int64[2], int32[A], float32[A], 3, counts=True, dtype=T",
        indices={"token_index": lambda a: range(a["tokens"])},
        shapes=lambda a: [(a["tokens"], a["w[0]"].shape[-1])],
        **_CONSTANT,
    ),
    Spec(
        "sparse_mm",
        _sparse_mm,
        (
            "int64[2,A], T[A], [10,8], T[8,B]",
            "int32[2,A], T[A], [7,40], T[B,7], transpose_a=True, transpose_b=True",
        ),
        indices={"indices": lambda _: range(7)},
        gain=lambda a: max(len(a["values"]), a["b"].numel() / 7, 1) ** 0.5,
        dense=True,
        flops=lambda a: 2.0 * len(a["values"]) * max(a["b"].shape),
        batched=uncut,
    ),
    Spec("to_semi_structured", _to_semi_structured, ("int8[A,8*B]",), exact=True, batched=uncut),
    product(
        "semi_structured_mm",
        _semi_structured_mm,
        "int8[A,8*B], int8[C,4*B], uint8[C,B], T[A], T[C], T[C], dtype=T",
        "int8[A,8*B], int8[C,4*B], uint8[C,B]",
        shapes=lambda a: [(*a["x"].shape[:-1], a["values"].shape[0])],
        **_CONSTANT,
    ),
]
