"""Copies, joins, rolls, triangles, diagonals, slices and windows, and their views' backwards."""

import functools
from typing import Any

import torch
from torch import Tensor

from eaves.torch.aten.base import (
    as_index,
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


serve_any("tril", "tril", in_place=True)
serve_any("triu", "triu", in_place=True)
serve_any("diag_embed", "diag_embed")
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


def _is_plain(x: Any) -> bool:
    """Copies are the operators that see lazily negated and zero tensors."""
    return isinstance(x, Tensor) and not (x.is_neg() or x._is_zerotensor())


for _name in ("cat", "stack", "repeat", "pixel_shuffle", "pixel_unshuffle"):
    serve_any(_name, _name)


@handles("copy_")
def _copy(dst: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
    need(_is_plain(dst) and _is_plain(src) and dst.device == src.device)
    need(dst.dtype == src.dtype or (is_floating(dst) and is_floating(src)), "an integer conversion")
    try:
        run("copy", dst, src)
    except ValueError:  # Some overlaps are harmless, as in `x[:] = x[0]`, and PyTorch takes them.
        raise NotImplementedError from None
    return dst


@handles("fill_.Scalar")
def _fill(x: Tensor, value: Any) -> Tensor:
    need(_is_plain(x))
    need_fits(value, x.dtype)
    run_into((x,), "fill", x, value)
    return x


@handles("repeat_interleave.Tensor")
def _owners(repeats: Tensor, output_size: int | None = None) -> Tensor:
    need(as_index(repeats).ndim == 1)
    slices = torch.arange(len(repeats), dtype=repeats.dtype, device=repeats.device)
    return run("repeat_interleave", slices, repeats, 0, output_size)[0]
