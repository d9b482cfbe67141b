"""Quantisers. Those that only scale are exact: their references compute in float32, as they do."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from eaves.spec import codes, ties
from eaves.spec.base import Arguments, Spec, positive, wide
from eaves.spec.codes import by_group, encoded, in_groups, small
from eaves.spec.common import as_dtype, uncut

_ROUNDINGS: dict[str, Any] = {
    "even": torch.round,
    "away": lambda x: (x.double().abs() + 0.5).floor().copysign(x).float(),
    "floor": torch.floor,
    "ceil": torch.ceil,
    "trunc": torch.trunc,
}


def _single(x: Any) -> Tensor:
    return torch.as_tensor(x).float()


def _along(parameter: Any, x: Tensor, axis: int | None) -> Any:
    if axis is None or not isinstance(parameter, Tensor) or parameter.ndim != 1:
        return parameter
    return parameter.view(-1, *[1] * (x.ndim - 1 - axis % x.ndim))


def _quantize(x: Tensor, scale: Any, zero_point: Any, **o: Any) -> Tensor:
    s, z = (
        by_group(_along(_single(p), x, o["axis"]), o["offsets"], x.shape[0] if x.ndim else 1)
        for p in (scale, -0.0 if zero_point is None else zero_point)
    )
    is_whole = o["format"] == "int4" or not (o["format"] or as_dtype(o["dtype"]).is_floating_point)
    step = _ROUNDINGS[o["rounding"]] if is_whole else torch.clone
    y = step(x.float() * s + z) if o["multiplies"] else step(x.float() / s) + z
    return encoded(in_groups(y, o["offsets"]), o["dtype"], o["format"])


def _dequantize(q: Tensor, scale: Any, zero_point: Any, **o: Any) -> Tensor:
    is_floating = isinstance(scale, Tensor) and scale.is_floating_point()
    dtype = as_dtype(o["dtype"]) or (scale.dtype if is_floating else torch.float32)
    y, bias = codes.decoded(q, o["format"], -1, torch.float64), o["bias"]
    inner = -2 if o["axis"] is not None and o["axis"] % q.ndim == q.ndim - 2 else -1
    groups = None if o["offsets"] is None else (-2, o["offsets"], False)

    def spread(p: Any, exponents: bool) -> Any:
        lined = p if o["block"] else _along(p, q, o["axis"])
        return codes.spread(lined, y, o["block"], inner, groups, exponents)

    if bias is not None and not bias.is_floating_point():
        y, bias = y + bias, None
    y = (y if zero_point is None else y - spread(zero_point, False)) * spread(scale, True)
    y = y if o["scale2"] is None else y * codes.spread(o["scale2"], y, o["block2"], inner)
    return in_groups(y if bias is None else y + bias, o["offsets"]).to(dtype).contiguous()


def _fake_quantize(x: Tensor, scale: Any, zero_point: Any, *ends: int, axis: Any) -> Any:
    s, z = (_along(torch.as_tensor(p).to(wide(x).dtype), x, axis) for p in (scale, zero_point))
    level = ties.rounded(wide(x.detach()) * (1 / s)) + z
    mask = (level >= ends[0]) & (level <= ends[1])
    return ((level.clamp(*ends) - z) * s).to(x.dtype) + (x - x.detach()) * mask, mask


def _tops(x: Tensor, rows: int, columns: int, offsets: Any, floor: float) -> tuple[Tensor, Any]:
    """Each block's highest value, and a function that spreads such values over the blocks."""
    height, width = x.shape[-2:]
    count = -(-width // columns) if columns else 1
    columns = columns or max(width, 1)
    runs = F.pad(x, (0, count * columns - width), value=-torch.inf)
    runs = runs.unflatten(-1, (count, columns)).amax(-1)
    numbers = codes.block_numbers(height, rows, offsets, x.device)
    bands = -(-height // rows) if offsets is None or rows == 1 else height // rows + len(offsets)
    tops = runs.new_full((*x.shape[:-2], bands + 1, count), floor)
    tops.scatter_reduce_(-2, numbers[:, None].expand_as(runs), runs, "amax")

    def spread(y: Tensor) -> Tensor:
        y = F.pad(y, (0, 0, 0, 1), value=1).index_select(-2, numbers)
        return y.repeat_interleave(columns, -1)[..., :width]

    return tops[..., :bands, :].contiguous(), spread


def _dynamic_quantize(x: Tensor, smooth: Any, **o: Any) -> tuple[Tensor, ...]:
    offsets, (low, high) = o["offsets"], map(_single, codes.levels(o["dtype"], o["format"]))
    u = x.float() if smooth is None else x.float() * by_group(_single(smooth), offsets, len(x))
    u = in_groups(torch.atleast_2d(u), offsets)
    block = (1, *([o["block"]] if isinstance(o["block"], int) else o["block"] or [0]))[-2:]

    def tops(y: Tensor, floor: float) -> tuple[Tensor, Any]:
        if o["per_tensor"]:
            return F.pad(y.flatten(), (0, 1), value=floor).amax(), torch.clone
        return _tops(y, block[0], block[1], offsets, floor)

    if o["asymmetric"]:
        (top, spread), (depth, _) = tops(u, -torch.inf), tops(-u, -torch.inf)
        scale = (top + depth) / (high - low)
        scale = scale.where(~scale.isinf(), (top / 2 + depth / 2) / ((high - low) / 2))
    else:
        top, spread = tops(u.abs(), 0)
        scale = top / high
    scale = scale.clamp(o["min_scale"] or 0, o["max_scale"])
    divisor = scale.where(scale != 0, 1)
    y, grids = u / spread(divisor), [scale]
    if o["asymmetric"]:
        grids = [divisor, high - top / divisor]
        y = y + spread(grids[1])
    found = [encoded(in_groups(y, offsets), o["dtype"], o["format"])]
    found += [grid if u.numel() else torch.zeros_like(grid) for grid in grids]
    return tuple(y[0] if x.ndim == 1 and y.ndim == 2 else y for y in found)


def _mx_pair(x: Tensor, block: tuple[int, int], o: Arguments) -> tuple[Tensor, Tensor]:
    high = codes.levels(o["dtype"], o["format"])[1]
    top, spread = _tops(in_groups(x, o["offsets"]).abs(), *block, o["offsets"], 0)
    power = top.double().log2().floor() - int(high).bit_length() + 1
    if o["scale_rounding"] == "ceil":
        power = (top.double() / high).log2().ceil()
    power = power.clamp(min=-127)
    y = in_groups(x / spread(power.exp2().float()), o["offsets"])
    if o["rounding"] != "even":
        bits, least = (1, 0) if o["format"] else {448: (3, -6), 57344: (2, -14)}[int(high)]
        gap = (y.abs().double().log2().floor().clamp(min=least) - bits).exp2().float()
        y = _ROUNDINGS[o["rounding"]](y / gap) * gap
    return encoded(y, o["dtype"], o["format"]), (power + 127).to(torch.uint8)


def _mx_quantize(x: Tensor, **o: Any) -> tuple[Tensor, ...]:
    along, size = o["axis"] % x.ndim, o["block"]
    u, coarse = torch.atleast_2d(x.float()), []
    if along < x.ndim - 1:
        q, scale = _mx_pair(u.flatten(along + 1), (size, 1), o)
        packed = (*x.shape[along + 1 : -1], x.shape[-1] // (2 if o["format"] else 1))
        return q.unflatten(-1, packed), scale.unflatten(-1, x.shape[along + 1 :])
    if o["coarse_block"]:
        top, spread = _tops(u.abs(), 1, o["coarse_block"], None, 0)
        coarse = [top / _single(codes.levels(o["dtype"], o["format"])[1])]
        u = (u / spread(coarse[0].where(coarse[0] != 0, 1))).to(x.dtype).float()
    found = [*_mx_pair(u, (1, size), o), *(_mx_pair(u, (size, 1), o) if o["both_axes"] else coarse)]
    return tuple(y[0] if x.ndim == 1 else y for y in found)


def _kronecker_quantize(x: Tensor, left: Tensor, right: Tensor, clip: float, format: str) -> Any:
    rows = (wide(left) @ wide(x) @ wide(right)).flatten(1)
    if format == "fp4":
        plain = {"offsets": None, "rounding": "even", "scale_rounding": "floor", "dtype": None}
        return _mx_pair(rows, (1, 32), plain | {"format": format})
    scale = clip * F.pad(rows.abs(), (0, 1)).amax(-1, True) / 7
    return encoded(rows / scale, None, format), scale.float()


def swiglu_quant(x: Tensor, smooth: Any, **o: Any) -> Any:
    offsets, counts = o["offsets"], o.get("counts", False)
    scale, bias, smooth, zero = (
        by_group(p, offsets, len(x), counts)
        for p in (o["weight_scale"], o["bias"], smooth, o["zero_point"])
    )
    h = x.double()
    if bias is not None and not bias.is_floating_point():
        h, bias = h + bias, None
    for factor in (scale, o["activation_scale"]):
        h = h if factor is None else h * factor
    h = h if bias is None else h + bias
    halves = h[..., : h.shape[-1] // 2], h[..., h.shape[-1] // 2 :]
    gate, up = halves if o["activate_left"] else halves[::-1]
    limit = torch.inf if o["limit"] is None else o["limit"]
    gate = gate.clamp(max=limit)
    gate = F.silu(o["alpha"] * gate) / o["alpha"] if o["alpha"] else gate / 2
    h = gate * (up.clamp(-limit, limit) + o["up_bias"])
    h = h if smooth is None else h * smooth
    h = in_groups(h if zero is None else h + zero, offsets, counts)
    return (codes.scaled_rows if o["dynamic"] else encoded)(h, o["dtype"], o["format"])


def _swiglu_quant_shapes(a: Arguments) -> list[Any]:
    *rows, width = a["x"].shape
    return [(*rows, width // (4 if a["format"] else 2)), (*rows, 1)][: 2 if a["dynamic"] else 1]


def _dynamic_scatter(
    cache: Tensor, scales: Tensor, updates: Tensor, starts: Tensor, zeros: Any, **o: Any
) -> None:
    plain = dict.fromkeys(["offsets", "block", "per_tensor", "min_scale", "max_scale"])
    found = _dynamic_quantize(
        updates,
        o["smooth"],
        **plain,
        asymmetric=zeros is not None,
        dtype=cache.dtype,
        format=o["format"],
    )
    dim = o["dim"]
    places = starts[:, None] + torch.arange(updates.shape[dim], device=starts.device)
    batch = torch.arange(len(cache), device=starts.device)[:, None]
    for target, y in zip((cache, scales, zeros), found, strict=False):
        target.movedim(dim, 1)[batch, places] = y.movedim(dim, 1).to(target.dtype)


def _pack_quant_params(scale: Tensor, zero_point: Any) -> Tensor:
    zero = torch.zeros_like(scale, dtype=torch.int32) + (0 if zero_point is None else zero_point)
    halves = torch.stack([scale.float().view(torch.int32), zero.int()], -1)
    return halves.contiguous().view(torch.int64)[..., 0]


def _spec(name: str, reference: Any, *calls: str, **fields: Any) -> Spec:
    usual: dict[str, Any] = {
        "batched": uncut,
        "consistent": lambda a: (
            codes.ends_for(a, len(a["x"])) if a.get("offsets") is not None else {}
        ),
        "has_derivatives": False,
    }
    return Spec(name, reference, calls, **(usual | fields))


_EXACT: dict[str, Any] = {"exact": True, "ulps": 0}

SPECS = [
    _spec(
        "quantize",
        _quantize,
        "T[A,B], 0.02, 3",
        "T[A,B,C], T[B], uint8[B], axis=1, dtype=uint8",
        "T[A,B], float32[A,1], dtype=float8_e4m3fn",
        "T[A], 1e-5, dtype=float8_e5m2",
        "T[A,2*B], T[2*B], format='fp4'",
        "T[A,B], 1e-9, dtype=int32",
        "T[A,B], T[B], int8[B], rounding='floor', dtype=int16",
        "T[], 0.1",
        domains={"scale": lambda x: positive(x) / 64},
        flops=3,
        **_EXACT,
    ),
    _spec(
        "dequantize",
        _dequantize,
        "int8[A,B], T[B], int8[B]",
        "uint8[A,B,C], T[B], uint8[B], axis=1",
        "float8_e4m3fn[2*A,3*B], T[A,B]",
        "uint8[A,40], uint8[A,3], format='fp4', scale2=T[A,2], block2=64, dtype=T",
        "uint8[2,A,B], T[2,(A+3)//4,(2*B+4)//5], block=[4,5], format='int4'",
        "float8_e5m2[A,B], T[A//4+3,B], block=[4,1], offsets=int32[3]",
        "int8[A], T[]",
        domains={"scale": small},
        consistent=lambda a: {**codes.ends_for(a, len(a["q"])), **codes.exponents(a)},
        flops=2,
    ),
    Spec(
        "fake_quantize",
        _fake_quantize,
        ("T[A,B], float32[A], int32[A], -16, 15, axis=0", "T[A], 0.125, 3, 0, 15"),
        domains={"scale": small},
        frozen=lambda _: ["scale", "zero_point"],
        has_slope=False,
        near_ties=True,
        flops=6,
        batched=uncut,
    ),
    _spec(
        "dynamic_quantize",
        _dynamic_quantize,
        "T[A,B]",
        "T[2,A,B], T[B], dtype=float8_e4m3fn",
        "T[A], block=7, min_scale=0.01, max_scale=0.015",
        "T[2,A,2*B], block=[3,4], format='int4', asymmetric=True",
        "T[A,B], block=[5,1], dtype=float8_e5m2",
        "T[A,B], per_tensor=True",
        flops=4,
        **_EXACT,
    ),
    _spec(
        "mx_quantize",
        _mx_quantize,
        "T[A,B]",
        "T[A], dtype=float8_e5m2, rounding='floor', block=8",
        "T[A,B,2*C], axis=0, format='fp4', block=4",
        "T[2,A,B], axis=1, scale_rounding='ceil'",
        flops=4,
        **_EXACT,
    ),
    _spec(
        "kronecker_quantize",
        _kronecker_quantize,
        "T[A,5,8], T[5,5], T[8,8], clip=0.9",
        "T[min(A,9),3,22], T[3,3], T[22,22], format='fp4'",
        near_ties=True,
        uses_library=True,
        flops=lambda a: 2.0 * a["x"].numel() * sum(a["x"].shape[1:]),
    ),
    _spec(
        "swiglu_quant",
        swiglu_quant,
        "T[A,2*B], T[B]",
        "T[2,A,2*B], 20.0, dynamic=False, zero_point=T[B], activate_left=False",
        domains=dict.fromkeys(["weight_scale", "activation_scale"], small),
        shapes=_swiglu_quant_shapes,
        near_ties=True,
        transcendental=True,
        flops=8,
    ),
    _spec(
        "dynamic_quantize_scatter",
        _dynamic_scatter,
        "int8[3,2,A+B,C], float32[3,2,A+B,1], T[3,2,B,C], int64[3], smooth=T[C]",
        "uint8[3,A+B,C], T[3,A+B,1], T[3,B,2*C], int32[3], float32[3,A+B,1], format='int4'",
        indices={"starts": lambda a: range(a["cache"].shape[-2] - a["updates"].shape[-2] + 1)},
        flops=4,
        **_EXACT,
    ),
    _spec("pack_quant_params", _pack_quant_params, "T[A], int8[A]", "T[A,B]", **_EXACT),
]
