from collections.abc import Callable
from typing import Any

import torch

from eaves.spec.base import Arguments, Spec, nonzero, positive

BINARY = (
    "T[A,B], T[A,B]",
    "T[A,B,C], T[C]",
    "T[A,B,C], T[A,1,C]",
    "T[A,B], T[A,1]",
    "T[A,1,C], T[B,1]",
    "T[A,B], T[]",
    "T[A,B], 3",
    "float32[A,B], T[B]",
)
SCALED = (*BINARY, "T[A,B], T[B], alpha=3")


def _add(x: Any, other: Any, alpha: Any) -> torch.Tensor:
    if torch.is_tensor(alpha):
        return torch.addcmul(x, other, alpha)
    return torch.add(x, other, alpha=alpha)


def _unless_scaled(a: Arguments) -> float | None:
    return 0.5 if not torch.is_tensor(a["alpha"]) and a["alpha"] == 1 else None


def _in_sums(gain: Callable[[Arguments], Any]) -> Callable[..., Any]:
    """A broadcast operand's gradient adds up products, which other stacks round first."""
    return lambda a, _, is_sum: gain(a) if is_sum else 1


def _function(name: str, ulps: float, **options: Any) -> Spec:
    return Spec(name, getattr(torch, name), ulps=ulps, transcendental=True, **options)


def _clamp(x: torch.Tensor, low: Any, high: Any) -> torch.Tensor:
    """PyTorch's versions differ in who gets the gradient of a value on a bound that is a tensor."""
    if not (torch.is_tensor(low) or torch.is_tensor(high)):
        return torch.clamp(x, low, high)
    y = x if low is None else torch.maximum(x, torch.as_tensor(low, dtype=torch.float64))
    return y if high is None else torch.minimum(y, torch.as_tensor(high, dtype=torch.float64))


def _truth(name: str, calls: tuple[str, ...]) -> Spec:
    """Samples are halves of integers, so that zeros and ties are common."""
    domains = dict.fromkeys(("x", "other"), _halves)
    return Spec(
        name, getattr(torch, name), calls, ulps=0, domains=domains, exact=True, integers=True
    )


def _halves(x: torch.Tensor) -> torch.Tensor:
    return (2 * x).round() / 2


def _with_specials(x: torch.Tensor) -> torch.Tensor:
    return torch.where(x.abs() < 0.2, torch.nan, torch.where(x.abs() > 1, x * torch.inf, x))


def _bias_add(x: torch.Tensor, bias: torch.Tensor, dim: int) -> torch.Tensor:
    return (x.movedim(dim, -1) + bias).movedim(-1, dim)


def _logit(x: torch.Tensor, eps: float | None) -> torch.Tensor:
    """torch.logit cancels near one half, even in float64."""
    p = x if eps is None else x.clamp(eps, 1 - eps)
    return torch.where(p < 0.25, torch.logit(x, eps), 2 * torch.atanh(2 * p.clamp(min=0.2) - 1))


def _div_no_nan(x: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    return torch.where(other == 0, 0, x / torch.where(other == 0, 1, other))


def _round(x: torch.Tensor, decimals: int) -> torch.Tensor:
    return torch.round(x, decimals=decimals) if decimals else torch.round(x)


def _bitwise(name: str, *calls: str) -> Spec:
    return Spec(f"bitwise_{name}", getattr(torch, f"bitwise_{name}"), calls, ulps=0, exact=True)


def _rest(name: str) -> Spec:
    return Spec(
        name,
        getattr(torch, name),
        ("T[A,B], T[A,B]", "T[A,B], 3"),
        ulps=0.5,
        gain=lambda a: 1 + abs(a["x"] / a["other"]),
        domains={"x": lambda x: 4 * x, "other": nonzero},
        integers=True,
        flops=4,
    )


_TERNARY = ("T[A,B], T[A,B], T[A,B]", "T[A,B], T[B], T[A,1], value=3")

SPECS = [
    *(
        Spec(name, getattr(torch, name), ["T[A,B]"], ulps=0, domains={"x": _with_specials})
        for name in ("isfinite", "isinf", "isposinf", "isneginf", "isnan")
    ),
    Spec(
        "isclose",
        torch.isclose,
        ("T[A,B], T[A,B]", "T[A,B], T[B], 0.25, 0.375, True"),
        ulps=0,
        domains=dict.fromkeys(("x", "other"), lambda x: _halves(_with_specials(x / 2) * 4)),
        flops=5,
    ),
    *(
        _bitwise(name, "int32[A,B], int32[A,B]", "bool[A,B], bool[B]", "uint8[A], 37")
        for name in ("and", "or", "xor")
    ),
    _bitwise("not", "int32[A,B]", "bool[A]"),
    *(
        Spec(name, getattr(torch, name), ["T[A,B]"], ulps=0, integers=True, backward_reads={})
        for name in ("floor", "ceil", "trunc")
    ),
    Spec("round", _round, ("T[A,B]", "T[A,B], decimals=2"), ulps=0.5, backward_reads={}),
    Spec("frac", torch.frac, ["T[A,B]"], ulps=0, backward_reads={}),
    _rest("fmod"),
    _rest("remainder"),
    Spec(
        "div_no_nan",
        _div_no_nan,
        ("T[A,B], T[A,B]", "T[A,B], bool[B]"),
        peer=lambda x, other: (x / other).masked_fill_(other == 0, 0),
        ulps=0.5,
        domains={"other": nonzero},
        flops=2,
    ),
    Spec("reciprocal", torch.reciprocal, ["T[A,B]"], ulps=0.5, domains={"x": nonzero}),
    Spec(
        "bias_add",
        _bias_add,
        ("T[A,B], T[B], -1", "T[A,B,C], T[B]"),
        ulps=0.5,
        shared=["bias"],
        integers=True,
        backward_reads={},
    ),
    Spec("addcmul", torch.addcmul, _TERNARY, gain=lambda a: a["value"], integers=True, flops=3),
    Spec(
        "addcdiv",
        torch.addcdiv,
        _TERNARY,
        gain=lambda a: a["value"],
        domains={"tensor2": nonzero},
        flops=3,
    ),
    Spec("lerp", torch.lerp, (_TERNARY[0], "T[A,B], T[B], 0.25"), flops=3),
    Spec(
        "squared_difference",
        lambda x, other: torch.square(x - other),
        BINARY[:2],
        ulps=2.5,
        integers=True,
        flops=2,
    ),
    Spec(
        "masked_scale",
        lambda x, mask, scale: x * mask * scale,
        ("T[A,B], bool[A,B], 1.25", "T[A,B], uint8[B], 0.5"),
        ulps=0.5,
        backward_reads={"x": ["mask"]},
        flops=2,
    ),
    Spec(
        "sqrt_backward",
        lambda grad, y: 0.5 * grad / y,
        BINARY[:1],
        ulps=0.5,
        domains={"y": positive},
        flops=2,
    ),
    Spec("rsqrt_backward", lambda grad, y: -0.5 * grad * y**3, BINARY[:1], ulps=3, flops=4),
    *(
        _function(name, ulps, calls=["T[A,B]"], domains={"x": domain})
        for name, ulps, domain in (
            ("asin", 3, lambda x: 0.9 * x.tanh()),
            ("acos", 2, lambda x: 0.9 * x.tanh()),
            ("atan", 2, lambda x: 3 * x),
            ("tan", 4, lambda x: 1.3 * x.tanh() + torch.pi * (2 * x).round()),
            ("sinh", 2.5, torch.clone),
            ("cosh", 2, torch.clone),
            ("asinh", 3, lambda x: 3 * x),
            ("erfc", 8, torch.clone),
            ("log2", 2, positive),
            ("log10", 3, positive),
        )
    ),
    Spec(
        "logit",
        _logit,
        ("T[A,B]", "T[A,B], 0.1171875"),
        peer=torch.logit,
        ulps=3,
        domains={"x": lambda x: 0.05 + 0.8 * torch.sigmoid(2 * x)},
        transcendental=True,
    ),
    Spec(
        "where_rows",
        lambda condition, x, other: torch.where(
            condition[(..., *[None] * (x.ndim - condition.ndim))], x, other
        ),
        ["bool[A], T[A,B], T[A,B]"],
        ulps=0,
        batched=lambda _: ("condition", "x", "other"),
        backward_reads={"x": ["condition"], "other": ["condition"]},
    ),
    *(_truth(name, (*BINARY, "int32[A], T[A]")) for name in ("eq", "ne", "lt", "le", "gt", "ge")),
    *(
        _truth(f"logical_{name}", (*BINARY[:2], "bool[A,B], bool[B]", "bool[A,1], T[A,B]"))
        for name in ("and", "or", "xor")
    ),
    _truth("logical_not", ("T[A,B]", "bool[A]", "T[]")),
    Spec("add", _add, SCALED, ulps=_unless_scaled, integers=True, backward_reads={}),
    Spec("sub", torch.sub, SCALED, ulps=_unless_scaled, integers=True, backward_reads={}),
    Spec(
        "mul",
        torch.mul,
        (*BINARY, "T[A], 0.1"),
        ulps=0.5,
        integers=True,
        loose_gain=_in_sums(lambda a: 2),
        backward_reads={"x": ["other"], "other": ["x"]},
    ),
    Spec(
        "div",
        torch.div,
        (*BINARY, "T[A,B], T[B], rounding_mode='trunc'"),
        ulps=0.5,
        loose_gain=_in_sums(lambda a: 2 + 2 * abs(a["x"] / a["other"] ** 2)),
        domains={"other": nonzero},
        integers=True,
        backward_reads={"x": ["other"], "other": ["x", "other"]},
    ),
    Spec("neg", torch.neg, ulps=0, integers=True, backward_reads={}),
    Spec("square", torch.square, ulps=0.5, integers=True),
    _function(
        "pow",
        2,
        calls=(*BINARY, *(f"T[A], {y}" for y in (2, 0.5, -0.5, -1, -2, 1.7)), "2.5, T[A]"),
        gain=lambda a: 1 + a["x"] ** (a["exponent"] - 1),
        loose_gain=_in_sums(lambda a: 2),
        domains={"x": positive},
    ),
    Spec("sqrt", torch.sqrt, ulps=0.5, domains={"x": positive}, integers=True),
    Spec("rsqrt", torch.rsqrt, ulps=1.5, domains={"x": positive}, flops=2),
    _function("exp", 1.5),
    _function("expm1", 2.5),
    _function("log", 1.5, domains={"x": positive}),
    _function("log1p", 2, domains={"x": lambda x: positive(x) - 1}),
    _function("sin", 2, domains={"x": lambda x: 30 * x}),
    _function("cos", 2, domains={"x": lambda x: 30 * x}),
    _function("tanh", 3),
    _function("erf", 2),
    Spec(
        "tanh_backward",
        torch.ops.aten.tanh_backward,
        ["T[A,B], T[A,B]"],
        domains={"y": torch.tanh},
        flops=3,
    ),
    Spec("minimum", torch.minimum, BINARY[:6], ulps=0, integers=True),
    Spec("maximum", torch.maximum, BINARY[:6], ulps=0, integers=True),
    Spec(
        "clamp",
        _clamp,
        (
            "T[A,B], 0, 1",
            "T[A,B], min=0.3",
            "T[A,B], max=1",
            "T[A,B,C], T[A,1,1], T[A,B,1]",
            "T[A,B], None, T[A,B]",
        ),
        peer=torch.clamp,
        ulps=0.5,
        domains={"min": lambda x: -positive(x), "max": positive},
        integers=True,
        flops=2,
    ),
    Spec(
        "where",
        torch.where,
        ("bool[A,B], T[A,B], T[A,B]", "bool[A,1,C], T[A,B,C], T[C]", "bool[A,1,1], T[A,B,C], 0"),
        ulps=0,
        integers=True,
        backward_reads={"x": ["condition"], "other": ["condition"]},
    ),
    Spec(
        "masked_fill",
        torch.masked_fill,
        ("T[A,B,C], bool[A,1,C], 7", "T[A,B], bool[A,B], T[]", "T[A,B], bool[B], 0"),
        ulps=0,
        integers=True,
        backward_reads={"x": ["mask"], "value": ["mask"]},
    ),
    Spec(
        "cast",
        lambda x, dtype: x.to(dtype, copy=True),
        [f"T[A,B], {dtype}" for dtype in ("bfloat16", "float16", "float32", "float64", "int32")],
        ulps=0.5,
        integers=True,
        backward_reads={},
        flops=0,
    ),
    Spec("abs", torch.abs, ulps=0, integers=True),
    Spec("sign", torch.sign, ulps=0, integers=True),
]
