"""Elementwise operators, and the softmax."""

from typing import Any

import torch
from torch import Tensor

from eaves.torch.aten.base import (
    FLOATING,
    HANDLERS,
    gradients,
    handles,
    is_floating,
    need,
    need_fits,
    run,
    run_into,
    serve,
    serve_any,
)


def _hardtanh(x: Tensor, low: float = -1, high: float = 1) -> tuple[Any, ...]:
    need(low <= high)
    return x, low, high


def _fill(x: Tensor, mask: Tensor, value: Any) -> tuple[Any, ...]:
    need(is_floating(x), "not a floating dtype")
    need_fits(value, x.dtype)
    return x, mask, value


def _comparison(x: Any, other: Any) -> tuple[Any, ...]:
    # PyTorch wraps an integer round to the dtype that wins.
    dtype = torch.result_type(x, other)
    for y in (x, other) if not dtype.is_floating_point else ():
        need(not isinstance(y, Tensor) or y.ndim > 0 or y.dtype == dtype)
    need_fits(other, dtype)
    return x, other


def _softmax(x: Tensor, dim: int, half_to_float: bool) -> tuple[Any, ...]:
    need(not half_to_float)
    return x, dim


def _softmax_backward(grad: Tensor, y: Tensor, dim: int, dtype: torch.dtype) -> tuple[Any, ...]:
    need(grad.dtype == y.dtype == dtype)
    return grad, y, dim


def _whole_division(x: Any, other: Any, rounding_mode: str | None) -> tuple[Any, ...]:
    # PyTorch rounds a 16-bit quotient, and a number, to the dtype before it rounds to a whole one.
    need(rounding_mode is None or torch.result_type(x, other).itemsize > 2)
    return x, other, rounding_mode


def _rest(x: Any, other: Any) -> tuple[Any, ...]:
    dtype = torch.result_type(x, other)
    need(dtype.itemsize > 2 or all(getattr(y, "dtype", None) == dtype for y in (x, other)))
    return x, other


def _addc(x: Tensor, a: Tensor, b: Tensor, value: Any = 1) -> tuple[Any, ...]:
    return x, a, b, value


def _lerp(x: Tensor, end: Tensor, weight: Any) -> tuple[Any, ...]:
    need(x.dtype == end.dtype == getattr(weight, "dtype", x.dtype))
    return x, end, weight


_UNARY = """neg abs sign reciprocal sqrt rsqrt exp expm1 log log1p log2 log10 sin cos tan asin acos
    atan sinh cosh tanh asinh erf erfc floor ceil trunc round frac relu sigmoid silu mish
    hardsigmoid hardswish leaky_relu elu threshold logit"""

for _name in _UNARY.split():
    serve(_name, _name, in_place=True)
serve("add.Tensor", "add", lambda x, y, alpha=1: (x, y, alpha), in_place=True)
serve("sub.Tensor", "sub", lambda x, y, alpha=1: (x, y, alpha), in_place=True)
serve("mul.Tensor", "mul", in_place=True)
serve("div.Tensor", "div", in_place=True)
serve("div.Tensor_mode", "div", _whole_division, in_place=True)
serve("fmod.Tensor", "fmod", _rest, in_place=True)
serve("remainder.Tensor", "remainder", _rest, in_place=True)
serve("round.decimals", "round", lambda x, decimals: (x, decimals), in_place=True)
serve("addcmul", "addcmul", _addc, in_place=True)
serve("addcdiv", "addcdiv", _addc, in_place=True)
serve("lerp.Scalar lerp.Tensor", "lerp", _lerp, in_place=True)
serve("glu", "glu")
serve("heaviside", "heaviside", lambda x, values: _lerp(x, values, None)[:2], in_place=True)
serve("elu_backward", "elu_backward", lambda grad, *rest: (grad, rest[-1], *rest[:-1]))
serve("isnan", "isnan")
serve("isinf", "isinf")
serve("isposinf", "isposinf")
serve("isneginf", "isneginf")
serve("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar", "pow")


@handles("pow_.Tensor", "pow_.Scalar")
def _power_in_place(x: Tensor, exponent: Any) -> Tensor:
    need(is_floating(x), "not a floating dtype")
    run_into((x,), "pow", x, exponent)
    return x


serve("minimum", "minimum")
serve("maximum", "maximum")
serve("clamp clamp.Tensor clamp_min clamp_min.Tensor", "clamp", in_place=True)
serve("clamp_max clamp_max.Tensor", "clamp", lambda x, high: (x, None, high), in_place=True)
serve("hardtanh", "clamp", _hardtanh, in_place=True)
serve("where.self", "where")
serve("masked_fill.Scalar masked_fill.Tensor", "masked_fill", _fill, in_place=True)
serve("gelu", "gelu", lambda x, approximate="none": (x, approximate), in_place=True)
serve("softplus", "softplus")
serve("sigmoid_backward", "sigmoid_backward")
serve("tanh_backward", "tanh_backward")
serve("_softmax", "softmax", _softmax)
serve("_softmax_backward_data", "softmax_backward", _softmax_backward)
serve("_log_softmax", "log_softmax", _softmax)

# Comparisons and logic have the same rules for every dtype.
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    serve_any(f"{_name}.Tensor {_name}.Scalar", _name, _comparison)
for _name in ("and", "or", "xor", "not"):
    serve_any(f"logical_{_name}", f"logical_{_name}")
    serve_any(f"bitwise_{_name}" + ".Tensor" * (_name != "not"), f"bitwise_{_name}")


@handles("_to_copy")
def _to_copy(x: Tensor, dtype: Any = None, **options: Any) -> Tensor:
    need(is_floating(x) and dtype in FLOATING and not options.get("pin_memory"))
    need(options.get("device") in (None, x.device) and options.get("layout") in (None, x.layout))
    need(options.get("memory_format") in (None, torch.preserve_format))
    return run("cast", x, dtype)[0]


def _input_gradient(name: str, grad: Tensor, x: Tensor, *options: Any) -> Any:
    need(grad.dtype == x.dtype)
    return gradients(name, grad, [True], x, *options)[0]


@handles("threshold_backward")
def _threshold_backward(grad: Tensor, x: Tensor, threshold: float) -> Any:
    need(threshold == 0)
    return _input_gradient("relu", grad, x)


HANDLERS["hardtanh_backward"] = lambda *args: _input_gradient("clamp", *args)
HANDLERS["silu_backward"] = lambda *args: _input_gradient("silu", *args)
HANDLERS["mish_backward"] = lambda *args: _input_gradient("mish", *args)
HANDLERS["hardswish_backward"] = lambda *args: _input_gradient("hardswish", *args)
HANDLERS["hardsigmoid_backward"] = lambda *args: _input_gradient("hardsigmoid", *args)
HANDLERS["glu_backward"] = lambda *args: _input_gradient("glu", *args)
HANDLERS["logit_backward"] = lambda *args: _input_gradient("logit", *args)
HANDLERS["leaky_relu_backward"] = lambda g, x, slope, _: _input_gradient("leaky_relu", g, x, slope)
HANDLERS["softplus_backward"] = lambda *args: _input_gradient("softplus", *args)
HANDLERS["gelu_backward"] = lambda g, x, approximate="none": _input_gradient(
    "gelu", g, x, approximate
)
