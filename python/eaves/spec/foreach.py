"""Each list operator is held to the spec of the operator that it applies."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from eaves._ops import OPERATORS
from eaves.spec import activation, math
from eaves.spec.base import Spec
from eaves.spec.common import uncut

_SINGLE = {spec.name: spec for spec in (*math.SPECS, *activation.SPECS)}
_LIST = "[T[A,B], T[C]]"


def _peer(name: str) -> Any:
    def peer(*lists: Any, **options: Any) -> tuple[Tensor, ...]:
        count = max(len(items) for items in lists if items)
        given = [x[0] if len(x) < count else x for x in lists if x]
        if name in ("addcmul", "addcdiv") and torch.is_tensor(given[-1]):
            given[-1] = given[-1].cpu().contiguous()
        options = {k: x for k, x in options.items() if x != 1}
        return tuple(getattr(torch, f"_foreach_{name}")(*given, **options))

    return peer


def _reference(name: str) -> Any:
    def one(*items: Any, **options: Any) -> Any:
        if name in ("addcmul", "addcdiv"):  # Their value is a number to PyTorch.
            x, a, b, value = (*items, 1)[:4]
            return getattr(torch, name)(x, a * value, b)
        if name in ("maximum", "minimum") and not torch.is_tensor(items[1]):
            items = items[0], torch.full_like(items[0], items[1])
        return getattr(torch, name)(*items, **options)

    def reference(*lists: Any, **options: Any) -> tuple[Tensor, ...]:
        given = [items for items in lists if items]
        if name in ("addcmul", "addcdiv") and len(given) == 4 and torch.is_tensor(given[3][0]):
            given[3] = given[3][0].flatten().unbind()
        count = max(map(len, given))
        columns = (list(items) * (count // len(items)) for items in given)
        return tuple(one(*items, **options) for items in zip(*columns, strict=True))

    return reference


def _each(name: str, *rests: str, **changes: Any) -> Spec:
    """`rests` are the arguments after the first list."""
    single, listed = _SINGLE[name], f"foreach_{name}"
    pairs = zip(OPERATORS[name].parameters, OPERATORS[listed].parameters, strict=False)
    flops = single.flops
    assert not callable(flops)
    spec = Spec(
        listed,
        _reference(name),
        [_LIST + rest for rest in rests or [""]],
        peer=_peer(name),
        ulps=single.ulps,
        domains={own.name: single.domains[p.name] for p, own in pairs if p.name in single.domains},
        batched=uncut,
        graded=None,
        flops=lambda a: (
            flops
            * sum(
                x.numel() for k, x in a.items() if k.startswith("tensors[") and torch.is_tensor(x)
            )
        ),
        transcendental=single.transcendental,
    )
    return dataclasses.replace(spec, **changes)


def _copy(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    torch._foreach_copy_(list(targets), list(sources))


def _unscale(tensors: Sequence[Tensor], found: Tensor, inv_scale: Tensor | None) -> None:
    for x in tensors:
        found.masked_fill_(~x.isfinite().all(), 1)
        if inv_scale is not None:
            x.mul_(inv_scale.reshape(()).to(torch.promote_types(x.dtype, torch.float32)))


def _usual_unscale(tensors: Sequence[Tensor], found: Tensor, inv_scale: Tensor | None) -> None:
    scale = torch.ones_like(found) if inv_scale is None else inv_scale
    torch._amp_foreach_non_finite_check_and_unscale_(list(tensors), found, scale)


def _in_place(name: str, reference: Any, *calls: str, **options: Any) -> Spec:
    fixed: dict[str, Any] = {"ulps": 0.5, "batched": uncut, "has_derivatives": False}
    return Spec(f"foreach_{name}", reference, calls, **fixed, **options)


_UNARY = """abs neg sign reciprocal sqrt exp expm1 log log1p log2 log10 sin cos tan asin acos atan
    sinh cosh tanh erf erfc sigmoid round floor ceil trunc frac"""

SPECS = [
    *map(_each, _UNARY.split()),
    *(_each(name, f", {_LIST}, alpha=3", gain=lambda _: 3.0) for name in ("add", "sub")),
    *(_each(name, f", {_LIST}") for name in ("mul", "div", "maximum", "minimum")),
    _each("pow", f", {_LIST}", gain=lambda _: 8.0),
    _each("lerp", f", {_LIST}, {_LIST}"),
    *(_each(name, f", {_LIST}, {_LIST}, 0.5") for name in ("addcmul", "addcdiv")),
    _in_place("copy", _copy, f"{_LIST}, [float32[A,B], T[C]]"),
    _in_place("zero", torch._foreach_zero_, _LIST),
    _in_place(
        "non_finite_check_and_unscale",
        _unscale,
        f"{_LIST}, float32[1], float32[1]",
        peer=_usual_unscale,
    ),
]
