"""Activation functions."""

import math
from typing import Any

from eaves._ops import ops as e
from eaves.torch.formulas.base import SLOPES, flat, formula


def _softplus_slope(x: Any, beta: float, threshold: float) -> Any:
    return e.where(e.gt(e.mul(x, beta), threshold), 1.0, e.sigmoid(e.mul(x, beta)))


def _gelu(x: Any, approximate: str) -> Any:
    if approximate == "sigmoid":
        return e.swish(x, 1.702)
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


def _elu_backward(grad: Any, x: Any, alpha: float, *options: Any) -> Any:
    scale, input_scale, is_result = options
    below = e.where(e.gt(x, 0), 0.0, x)
    height = alpha * scale
    low = e.add(below, height) if is_result else e.mul(e.exp(e.mul(below, input_scale)), height)
    return e.mul(grad, e.where(e.gt(x, 0), scale, e.mul(low, input_scale)))


def _glu(x: Any, dim: int) -> Any:
    up, gate = x.tensor_split(2, dim)
    return e.mul(e.sigmoid(gate), up)


def _swiglu(gate: Any, up: Any, dim: int, interleaved: bool, *options: Any) -> Any:
    alpha, limit, bias, counts = options
    if up is None:
        pairs = gate.unflatten(dim, (-1, 2) if interleaved else (2, -1))
        gate, up = pairs.unbind(dim % gate.ndim + interleaved)
    if limit is not None:
        gate, up = e.clamp(gate, None, limit), e.clamp(up, -limit, limit)
    y = e.mul(e.swish(gate, alpha), e.add(up, bias))
    if counts is None:
        return y
    live = e.swiglu(e.fill(y.detach(), 1), 1.0, group_counts=counts)
    return e.where(e.ne(live, 0), y, 0.0)


def _geglu(x: Any, dim: int, approximate: str, activate_left: bool) -> Any:
    up, gate = x.tensor_split(2, dim)[:: -1 if activate_left else 1]
    activated = e.gelu(gate, approximate=approximate)
    return e.mul(activated, up), activated


def _fatrelu_mul(x: Any, threshold: float) -> Any:
    gate, up = x.tensor_split(2, -1)
    return e.mul(e.threshold(gate, threshold, 0), up)


flat("relu relu6 leaky_relu threshold hardsigmoid hardtanh relu_with_mask")
SLOPES["sigmoid"] = (lambda x: e.mul(e.sigmoid(x), e.sigmoid(e.neg(x))),)
SLOPES["softplus"] = (_softplus_slope,)
formula("silu", lambda x: e.mul(x, e.sigmoid(x)))
formula("swish", lambda x, beta: e.mul(x, e.sigmoid(e.mul(x, beta))))
formula("mish", lambda x: e.mul(x, e.tanh(e.softplus(x))))
formula("celu", lambda x, alpha: _elu(x, alpha, 1, 1 / alpha))
formula("elu_backward", _elu_backward)
formula("glu", _glu)
formula("swiglu", _swiglu)
formula("geglu geglu_with_gate", _geglu)
formula("fatrelu_mul", _fatrelu_mul)
formula("gelu", _gelu)
formula("elu", _elu)
formula("hardswish", lambda x: e.mul(x, e.hardsigmoid(x)))
formula("softmax", _softmax)
formula("log_softmax", _log_softmax)
formula("sigmoid_backward", lambda grad, y: e.mul(grad, e.sub(y, e.square(y))))
formula("softmax_backward", lambda g, y, dim: e.mul(y, e.sub(g, e.sum(e.mul(g, y), dim, True))))
