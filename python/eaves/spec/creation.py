"""Samples have a `like` even where their calls do not: see samples.py."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from eaves.spec.base import Arguments, Spec
from eaves.spec.common import layout, uncut


def _arange(start: Any, end: Any, step: Any, dtype: Any, like: Tensor) -> Tensor:
    start, end = (0, start) if end is None else (start, end)
    return torch.arange(start, end, step, dtype=dtype, device=like.device)


def _linspace(start: float, end: float, steps: int, dtype: Any, like: Tensor) -> Tensor:
    # For a symbol only the shape is wanted, and PyTorch would fix its value.
    if isinstance(steps, torch.SymInt):
        return like.new_empty(steps)
    return torch.linspace(start, end, steps, dtype=dtype, device=like.device)


def _sequence(name: str, peer: Callable[..., Tensor], calls: tuple[str, ...]) -> Spec:
    def reference(*numbers: Any, dtype: Any, like: Tensor) -> Tensor:
        is_real = peer(*numbers, dtype=dtype, like=like.to("meta")).is_floating_point()
        return peer(*numbers, dtype=torch.float64 if is_real else dtype, like=like)

    def ends(a: Arguments) -> tuple[float, float]:
        return a["start"], a["end"] or 0

    return Spec(
        name,
        reference,
        calls,
        peer=peer,
        # Where the values pass zero, those near it are differences.
        ulps=lambda a: None if min(ends(a)) < 0 < max(ends(a)) else 1,
        gain=lambda a: max(map(abs, ends(a))),
        domains={"like": torch.ones_like},
        exact=True,
        batched=uncut,
        has_derivatives=False,
        reads=0,
        flops=2,
    )


def _eye(n: int, m: Any, dtype: Any, like: Tensor, offset: int) -> Tensor:
    m = n if m is None else m
    if offset == 0:
        return torch.eye(n, m, dtype=dtype, device=like.device)
    y = torch.zeros(n, m, dtype=dtype, device=like.device)
    y.diagonal(offset).fill_(1)
    return y


def _one_hot(
    x: Tensor, classes: int, on_value: Any, off_value: Any, dim: int, **rest: Any
) -> Tensor:
    x = torch.where(x < 0, x + classes, x) if rest["wrap_negative"] else x
    if isinstance(classes, torch.SymInt) and classes > 0:  # PyTorch's would fix the symbol.
        y = x[..., None] == torch.arange(classes, device=x.device)
    elif rest["ignore_invalid"]:
        y = F.one_hot(x.long().clamp(-1, classes) + 1, classes + 2)[..., 1:-1]
    else:
        y = F.one_hot(x.long(), classes)
    if (on_value, off_value) != (1, 0) or isinstance(on_value + off_value, float):
        on, off = (
            torch.full((), v, dtype=rest["dtype"], device=x.device) for v in (on_value, off_value)
        )
        y = torch.where(y.bool(), on, off)
    return y.to(rest["dtype"] or y.dtype).movedim(-1, dim).contiguous()


def _classes(a: Arguments) -> range:
    n = a["num_classes"] if a["num_classes"] > 0 else 10
    beyond = 2 * a["ignore_invalid"]
    return range(-n * a["wrap_negative"] - beyond, n + beyond)


SPECS = [
    layout(
        "full",
        lambda size, value, dtype, like: torch.full(size, value, dtype=dtype, device=like.device),
        ("[A,B], 3, dtype=T",),
        has_derivatives=False,
        reads=0,
    ),
    _sequence("arange", _arange, ("0, A, 0.25, dtype=T", "7, -A, -3")),
    _sequence("linspace", _linspace, ("-1.0, 2.5, A, dtype=T",)),
    layout(
        "eye",
        _eye,
        ("A, B, dtype=T", "A, B, offset=-2"),
        has_derivatives=False,
        reads=0,
    ),
    layout(
        "one_hot",
        _one_hot,
        (
            "int64[A], B+1",
            "int32[A,B], C+1, on_value=5, off_value=2, dim=1, dtype=T, wrap_negative=True,"
            " ignore_invalid=True",
        ),
        indices={"x": _classes},
        has_derivatives=False,
    ),
]
