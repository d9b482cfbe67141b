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


def _unless_scaled(a: Arguments) -> float | None:
    return 0.5 if a["alpha"] == 1 else None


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
    domains = dict.fromkeys(("x", "other"), lambda x: (2 * x).round() / 2)
    return Spec(
        name, getattr(torch, name), calls, ulps=0, domains=domains, exact=True, integers=True
    )


SPECS = [
    *(_truth(name, (*BINARY, "int32[A], T[A]")) for name in ("eq", "ne", "lt", "le", "gt", "ge")),
    *(
        _truth(f"logical_{name}", (*BINARY[:2], "bool[A,B], bool[B]", "bool[A,1], T[A,B]"))
        for name in ("and", "or", "xor")
    ),
    _truth("logical_not", ("T[A,B]", "bool[A]", "T[]")),
    Spec("add", torch.add, SCALED, ulps=_unless_scaled, integers=True, backward_reads={}),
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
        BINARY,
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
