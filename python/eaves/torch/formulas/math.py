"""Elementwise mathematics."""

import math
from typing import Any

import torch

from eaves._ops import ops as e
from eaves.torch.formulas.base import BILINEAR, SLOPES, flat, formula


def _pow_slope(x: Any, y: Any) -> Any:
    if not torch.is_tensor(y):
        return e.mul(e.pow(x, y - 1 if y else 0), y)
    return e.mul(e.pow(e.where(e.logical_or(x, y), x, 1.0), e.sub(y, 1)), y)


def _exponent_slope(x: Any, y: Any) -> Any:
    base = x if torch.is_tensor(x) else e.fill(y, x)
    return e.mul(e.pow(base, y), e.log(e.where(e.eq(base, 0), 1.0, base)))


def _dividend_slope(x: Any, y: Any, rounding_mode: str | None) -> Any:
    return e.div(0 if rounding_mode else 1, y if torch.is_tensor(y) else e.fill(x, y))


def _divisor_slope(x: Any, y: Any, rounding_mode: str | None) -> Any:
    return e.mul(e.div(e.div(x, y), y), 0 if rounding_mode else -1)


def _logit(x: Any, eps: float | None) -> Any:
    p = x if eps is None else e.clamp(x, eps, 1 - eps)
    return e.sub(e.log(p), e.log1p(e.neg(p)))


def _div_no_nan(x: Any, y: Any) -> Any:
    if not torch.is_tensor(y):
        return e.mul(x, y and 1 / y)
    return e.where(e.eq(y, 0), 0.0, e.div(x, e.where(e.eq(y, 0), 1.0, y)))


flat("neg cast minimum maximum clamp where masked_fill abs sign")
flat("floor ceil trunc round frac fmod remainder bias_add masked_scale where_rows")
BILINEAR.update(mul=(0, 1), add=(1, 2), sub=(1, 2))
SLOPES.update(
    {
        "square": (lambda x: e.mul(x, 2),),
        "sqrt": (lambda x: e.mul(e.rsqrt(x), 0.5),),
        "rsqrt": (lambda x: e.mul(e.pow(x, -1.5), -0.5),),
        "exp": (e.exp,),
        "expm1": (e.exp,),
        "log": (lambda x: e.div(1, x),),
        "log1p": (lambda x: e.div(1, e.add(x, 1)),),
        "sin": (e.cos,),
        "cos": (lambda x: e.neg(e.sin(x)),),
        "tanh": (lambda x: e.mul(e.mul(e.sigmoid(e.mul(x, 2)), e.sigmoid(e.mul(x, -2))), 4),),
        "erf": (lambda x: e.mul(e.exp(e.neg(e.square(x))), 2 / math.sqrt(math.pi)),),
        "reciprocal": (lambda x: e.neg(e.pow(x, -2)),),
        "log2": (lambda x: e.div(1 / math.log(2), x),),
        "log10": (lambda x: e.div(1 / math.log(10), x),),
        "tan": (lambda x: e.pow(e.cos(x), -2),),
        "asin": (lambda x: e.rsqrt(e.sub(1, e.square(x))),),
        "acos": (lambda x: e.neg(e.rsqrt(e.sub(1, e.square(x)))),),
        "atan": (lambda x: e.reciprocal(e.add(e.square(x), 1)),),
        "sinh": (e.cosh,),
        "cosh": (e.sinh,),
        "asinh": (lambda x: e.rsqrt(e.add(e.square(x), 1)),),
        "erfc": (lambda x: e.mul(e.exp(e.neg(e.square(x))), -2 / math.sqrt(math.pi)),),
        "div": (_dividend_slope, _divisor_slope),
        "pow": (_pow_slope, _exponent_slope),
    }
)
formula("tanh_backward", lambda grad, y: e.mul(grad, e.sub(1, e.square(y))))
formula("sqrt_backward", lambda grad, y: e.div(grad, e.mul(y, 2)))
formula("rsqrt_backward", lambda grad, y: e.mul(e.mul(grad, e.pow(y, 3)), -0.5))
formula("logit", _logit)
formula("div_no_nan", _div_no_nan)
formula("addcmul", lambda x, a, b, value: e.add(x, e.mul(a, b), alpha=value))
formula("addcdiv", lambda x, a, b, value: e.add(x, e.div(a, b), alpha=value))
formula("lerp", lambda x, end, weight: e.add(x, e.mul(e.sub(end, x), weight)))
formula("squared_difference", lambda x, y: e.square(e.sub(x, y)))
