"""Reductions and order statistics."""

from typing import Any

from eaves._ops import ops as e
from eaves.torch.formulas.base import flat, formula


def root(x: Any) -> Any:
    """With no slope at zero."""
    return e.where(e.eq(x, 0), 0.0, e.sqrt(e.where(e.eq(x, 0), 1.0, x)))


def norm(x: Any, order: float, dim: Any = None, keepdim: bool = False) -> Any:
    if order == 1:
        return e.sum(e.maximum(x, e.neg(x)), dim, keepdim)
    return root(e.sum(e.square(x), dim, keepdim))


def variance(x: Any, dim: Any, unbiased: Any, keepdim: bool, correction: Any) -> Any:
    squares = e.sum(e.square(e.sub(x, e.mean(x, dim, True))), dim, keepdim)
    lost = float(unbiased is not False) if correction is None else correction
    return e.div(squares, max(x.numel() // max(squares.numel(), 1) - lost, 0))


flat("sum mean cumsum amax amin max min sort topk median quantile")
formula("vector_norm", norm)
formula("var", variance)
formula("std", lambda *arguments: root(variance(*arguments)))
