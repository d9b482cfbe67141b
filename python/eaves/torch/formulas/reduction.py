"""Reductions and order statistics."""

import math
from typing import Any

from eaves._ops import ops as e
from eaves.torch.formulas.base import FORMULAS, Formula, flat, formula


def root(x: Any) -> Any:
    """With no slope at zero."""
    return e.where(e.eq(x, 0), 0.0, e.sqrt(e.where(e.eq(x, 0), 1.0, x)))


def _power(x: Any, exponent: float) -> Any:
    """With no slope at zero."""
    at_zero = 0.0 if exponent > 0 else math.inf
    return e.where(e.eq(x, 0), at_zero, e.pow(e.where(e.eq(x, 0), 1.0, x), exponent))


def norm(x: Any, order: float, dim: Any = None, keepdim: bool = False) -> Any:
    if order == 1:
        return e.sum(e.maximum(x, e.neg(x)), dim, keepdim)
    if order == 2:
        return root(e.sum(e.square(x), dim, keepdim))
    if order == 0:
        return e.sum(e.abs(e.sign(x)), dim, keepdim)
    if math.isinf(order):
        return (e.amax if order > 0 else e.amin)(e.abs(x), dim, keepdim)
    return _power(e.sum(_power(e.abs(x), order), dim, keepdim), 1 / order)


def variance(x: Any, dim: Any, unbiased: Any, keepdim: bool, correction: Any) -> Any:
    squares = e.sum(e.square(e.sub(x, e.mean(x, dim, True))), dim, keepdim)
    lost = float(unbiased is not False) if correction is None else correction
    return e.div(squares, max(x.numel() // max(squares.numel(), 1) - lost, 0))


def _product(x: Any, dim: Any, keepdim: bool, _: Any) -> Any:
    """By halves, which needs no division by a zero."""
    shape = e.sum(x.detach(), dim, keepdim).shape
    for axis in [dim] if isinstance(dim, int) else dim or range(x.ndim):
        if x.ndim and x.shape[axis] == 0:
            x = e.add(e.sum(x, axis, True), 1)
        while x.ndim and (half := x.shape[axis] // 2):
            first, second, odd = x.split([half, half, x.shape[axis] % 2], axis)
            x = e.cat([e.mul(first, second), odd], axis)
    return x.reshape(shape)


def _logsumexp(x: Any, dim: Any, keepdim: bool) -> Any:
    """Less a constant."""
    return e.log(e.sum(e.exp(e.sub(x, e.logsumexp(x.detach(), dim, True))), dim, keepdim))


def _with_mean(spread: Formula) -> Formula:
    return lambda x, dim, unbiased, keepdim, correction: (
        spread(x, dim, unbiased, keepdim, correction),
        e.mean(x, dim, keepdim),
    )


flat("sum mean cumsum amax amin max min sort topk median quantile")
formula("vector_norm", norm)
formula("var", variance)
formula("std", lambda *arguments: root(variance(*arguments)))
formula("var_mean", _with_mean(FORMULAS["var"]))
formula("std_mean", _with_mean(FORMULAS["std"]))
formula("prod", _product)
formula("logsumexp", _logsumexp)
formula("square_sum", lambda x, dim, keepdim, scale: e.mul(e.sum(e.square(x), dim, keepdim), scale))
