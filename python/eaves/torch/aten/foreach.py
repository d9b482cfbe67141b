"""Operators on lists, which PyTorch's optimisers and gradient clipping are made of."""

import functools
from typing import Any

import torch
from torch import Tensor

from eaves._ops import OPERATORS
from eaves.torch.aten.base import HANDLERS, handles, is_floating, need, run, run_into

_UNARY = [
    op.name
    for op in OPERATORS.values()
    if op.family == "foreach" and op.result_type == "Tensors" and len(op.parameters) == 1
]
_OVERLOADS = {
    **{name.removeprefix("foreach_"): [""] for name in _UNARY},
    **dict.fromkeys(["add", "sub", "mul", "div", "pow"], (".List", ".Scalar", ".ScalarList")),
    **dict.fromkeys(["maximum", "minimum", "lerp"], (".List", ".Scalar", ".ScalarList")),
    **dict.fromkeys(["addcmul", "addcdiv"], (".Scalar", ".ScalarList")),
}


def _need_alike(tensors: list[Tensor], *others: Any) -> None:
    """PyTorch's rules for anything else are its single operators', one by one."""
    need(tensors and all(map(is_floating, tensors)), "not a floating dtype")
    for items in others:
        need(not isinstance(items, list | tuple) or len(items) == len(tensors))
        if isinstance(items, list | tuple) and isinstance(items[0], Tensor):
            need(all(x.dtype == y.dtype for x, y in zip(tensors, items, strict=True)))


def _each(name: str, *args: Any, **kwargs: Any) -> list[Tensor]:
    _need_alike(*args)
    return run(name, *args, *kwargs.values())


def _each_in_place(name: str, *args: Any, **kwargs: Any) -> None:
    _need_alike(*args)
    try:
        run_into(tuple(args[0]), name, *args, *kwargs.values())
    except ValueError as error:  # Such as one tensor twice, which PyTorch changes twice.
        raise NotImplementedError(str(error).replace("partial ", "")) from None
    _mark_changed(args[0])


def _mark_changed(tensors: list[Tensor]) -> None:
    """Autograd leaves this to a list's kernel."""
    torch._C._increment_version(tensors)


for _name, _overloads in _OVERLOADS.items():
    for _overload in _overloads:
        HANDLERS[f"_foreach_{_name}{_overload}"] = functools.partial(_each, f"foreach_{_name}")
        HANDLERS[f"_foreach_{_name}_{_overload}"] = functools.partial(
            _each_in_place, f"foreach_{_name}"
        )


@handles("_foreach_pow.ScalarAndTensor")
def _power_of_number(base: Any, exponents: list[Tensor]) -> list[Tensor]:
    _need_alike(exponents)
    return run("foreach_pow", base, exponents)


@handles("_foreach_zero_")
def _zero(tensors: list[Tensor]) -> None:
    run("foreach_zero", tensors)
    _mark_changed(tensors)


@handles("_foreach_copy_")
def _copy(targets: list[Tensor], sources: list[Tensor], non_blocking: bool = False) -> None:
    _need_alike(targets, sources)
    run("foreach_copy", targets, sources)
    _mark_changed(targets)


@handles("_amp_foreach_non_finite_check_and_unscale_")
def _unscale(tensors: list[Tensor], found: Tensor, inv_scale: Tensor) -> None:
    need(found.dtype == inv_scale.dtype == torch.float32)
    run("foreach_non_finite_check_and_unscale", tensors, found, inv_scale)


@handles("_foreach_norm.Scalar")
def _foreach_norm(tensors: list[Tensor], order: float = 2, dtype: Any = None) -> list[Tensor]:
    need(len({x.dtype for x in tensors}) == 1 and dtype is None)
    return [norm.detach() for norm in run("foreach_norm", tensors, order)[0].unbind()]
