"""Activation functions."""

import math
from typing import Any

from eaves._ops import ops as e
from eaves.torch.formulas.base import SLOPES, flat, formula


def _softplus_slope(x: Any, beta: float, threshold: float) -> Any:
    return e.where(e.gt(e.mul(x, beta), threshold), 1.0, e.sigmoid(e.mul(x, beta)))


def _gelu(x: Any, approximate: str) -> Any:
    if approximate == "none":
        return e.mul(e.mul(x, 0.5), e.add(e.erf(e.mul(x, 0.5**0.5)), 1))
    inner = e.add(x, e.pow(x, 3), alpha=0.044715)
    return e.mul(x, e.sigmoid(e.mul(inner, (8 / math.pi) ** 0.5)))


def _softmax(x: Any, dim: int) -> Any:
    weights = e.exp(e.sub(x, e.amax(x.detach(), dim, True))) if x.numel() else x
    return e.div(weights, e.sum(weights, dim, True))


def _elu(x: Any, alpha: float, scale: float, input_scale: float) -> Any:
    low = e.expm1(e.mul(e.where(e.gt(x, 0), 0.0, x), input_scale))
    return e.mul(e.where(e.gt(x, 0), x, e.mul(low, alpha)), scale)


def _log_softmax(x: Any, dim: int) -> Any:
    shifted = e.sub(x, e.amax(x.detach(), dim, True)) if x.numel() else x
    return e.sub(shifted, e.log(e.sum(e.exp(shifted), dim, True)))


flat("relu relu6 leaky_relu threshold hardsigmoid")
SLOPES["sigmoid"] = (lambda x: e.mul(e.sigmoid(x), e.sigmoid(e.neg(x))),)
SLOPES["softplus"] = (_softplus_slope,)
formula("silu", lambda x: e.mul(x, e.sigmoid(x)))
formula("swiglu", lambda gate, up: e.mul(e.silu(gate), up))
formula("gelu", _gelu)
formula("elu", _elu)
formula("hardswish", lambda x: e.mul(x, e.hardsigmoid(x)))
formula("softmax", _softmax)
formula("log_softmax", _log_softmax)
formula("sigmoid_backward", lambda grad, y: e.mul(grad, e.sub(y, e.square(y))))
formula("softmax_backward", lambda g, y, dim: e.mul(y, e.sub(g, e.sum(e.mul(g, y), dim, True))))
