"""Rolls, triangles, diagonals, slices and windows, and the backward operators of their views."""

import functools
from typing import Any

from torch import Tensor

from eaves.torch.aten.base import gradients, handles, need, run, serve

_serve_any = functools.partial(serve, floating=False)


def _stand_in(grad: Tensor, shape: list[int]) -> Tensor:
    """For the argument of a linear operator's backward, which is never read."""
    return grad.new_empty(()).expand(shape)


def _pairs(*lists: list[int]) -> tuple[list[int], ...]:
    need(all(len(sizes) == 2 for sizes in lists))
    return lists


@handles("roll")
def _roll(x: Tensor, shifts: list[int], dims: Any = ()) -> Tensor:
    need(x.is_contiguous() and x.numel(), "PyTorch's result has another layout")
    return run("roll", x, shifts, dims)[0]


def _col2im(x: Tensor, *sizes: list[int]) -> tuple[Any, ...]:
    need(min(_pairs(*sizes)[0]) > 0)
    return x, *sizes


_serve_any("tril", "tril", in_place=True)
_serve_any("triu", "triu", in_place=True)
_serve_any("diag_embed", "diag_embed")
serve("im2col", "im2col", lambda x, *sizes: (x, *_pairs(*sizes)))
serve("col2im", "col2im", _col2im)


@handles("slice_scatter")
def _slice_scatter(
    x: Tensor, src: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Tensor:
    need(step > 0 and x.ndim > 0 and src.dtype == x.dtype)
    # PyTorch's result has the whole storage of x, and its strides.
    need(x.is_contiguous() and x.untyped_storage().nbytes() == x.nbytes, "x is a view")
    return run("slice_scatter", x, src, dim, start, end, step)[0]


def _gradient(name: str, grad: Tensor, shape: list[int], *where: int) -> Any:
    need(not grad._is_zerotensor() and not grad.is_neg())
    return gradients(name, grad, [True], _stand_in(grad, shape), *where)[0]


for _aten, _name in (("slice", "slice"), ("diagonal", "diagonal"), ("unfold", "unfold_copy")):
    handles(f"{_aten}_backward")(functools.partial(_gradient, _name))
