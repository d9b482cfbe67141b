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


flat("neg cast minimum maximum clamp where masked_fill abs sign")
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
        "div": (
            lambda x, y: e.div(1, y if torch.is_tensor(y) else e.fill(x, y)),
            lambda x, y: e.neg(e.div(e.div(x, y), y)),
        ),
        "pow": (_pow_slope, _exponent_slope),
    }
)
formula("tanh_backward", lambda grad, y: e.mul(grad, e.sub(1, e.square(y))))
