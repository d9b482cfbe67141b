"""Indexing."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from eaves._ops import ops as e
from eaves.torch.formulas.base import BILINEAR, flat, formula

#: Gives a tensor plus terms at fixed indices.
Sum = Callable[[Tensor, Tensor], Any]


def reduced(add: Sum, x: Tensor, terms: Tensor, reduce: Any, with_x: bool = True) -> Any:
    """The sum stands for all but the product: like theirs, its second derivatives are zero."""
    if reduce != "prod":
        return add(x, terms)
    kept = x if with_x else e.where(e.eq(add(e.fill(x, 0), e.fill(terms, 1)), 0), x, 1.0)

    def total(f: Callable[[Any], Any]) -> Any:
        return add(f(kept), f(terms))

    size = e.exp(total(lambda v: e.log(e.abs(e.where(e.eq(v, 0), 1.0, v)))))
    negatives = e.cast(total(lambda v: e.cast(e.lt(v, 0), v.dtype)), torch.int64)
    sign = e.cast(e.pow(-1, negatives), x.dtype)
    # The product of up to three zeros, from the sums of their powers. More have no derivatives
    # up to the third.
    count = total(lambda v: e.cast(e.eq(v, 0), v.dtype))
    one = total(lambda v: e.where(e.eq(v, 0), v, 0.0))
    two = total(lambda v: e.square(e.where(e.eq(v, 0), v, 0.0)))
    three = total(lambda v: e.mul(e.square(v), e.where(e.eq(v, 0), v, 0.0)))
    pair = e.div(e.sub(e.square(one), two), 2)
    triple = e.div(e.add(e.mul(one, e.sub(pair, two)), three), 3)
    zeros: Any = 0.0
    for n, product in enumerate((1.0, one, pair, triple)):
        zeros = e.where(e.eq(count, n), product, zeros)
    return e.mul(e.mul(sign, size), zeros)


def scatter_reduce(
    x: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, include_self: bool, wrap: bool
) -> Any:
    def add(x: Tensor, terms: Tensor) -> Any:
        places = e.cast(index, torch.int64)
        if wrap:
            places = e.where(e.lt(places, 0), e.add(places, x.shape[dim] if x.ndim else 1), places)
        return e.scatter_add(x, dim, places, terms)

    return reduced(add, x, src, reduce, include_self)


def scatter_nd(x: Tensor, index: Tensor, updates: Any, reduce: Any) -> Any:
    terms = updates if isinstance(updates, Tensor) else e.fill(e.sum(x), updates)
    return reduced(lambda x, terms: e.index_put(x, index.unbind(-1), terms, True), x, terms, reduce)


def segment_reduce(x: Tensor, reduce: str, *options: Any) -> Any:
    lengths, indices, offsets, axis, initial, count, _ = options
    if indices is None:
        lengths = e.sub(offsets[1:], offsets[:-1]) if lengths is None else lengths
        count = len(lengths)
        numbers = e.sub(e.cumsum(e.fill(lengths, 1), 0), 1)
        indices = e.repeat_interleave(numbers, lengths, output_size=x.shape[axis])
    shape = list(x.shape)
    shape[axis] = count
    start = e.fill(x.new_empty(shape), 1 if initial is None else initial)
    return reduced(lambda x, terms: e.index_add(x, axis, indices, terms), start, x, reduce)


def deformable_attention(
    value: Tensor, heights: Any, widths: Any, locations: Tensor, weights: Tensor
) -> Any:
    def sides(position: Tensor, size: int) -> list[tuple[Any, Any]]:
        """Both neighbours on one axis, and their shares: none outside."""
        at = e.sub(e.mul(position, size), 0.5)
        low = e.sub(e.cast(e.add(e.clamp(at, -2, size), 2), torch.int64), 2)
        pairs = ((low, e.sub(e.add(low, 1), at)), (e.add(low, 1), e.sub(at, low)))
        inside = [(e.clamp(i, 0, size - 1), i, share) for i, share in pairs]
        return [(near, e.where(e.eq(near, i), share, 0.0)) for near, i, share in inside]

    def listed(sizes: Any) -> Sequence[int]:
        return [sizes] if isinstance(sizes, int) else sizes

    terms, start = [], 0
    for level, (height, width) in enumerate(zip(listed(heights), listed(widths), strict=True)):
        x, y = locations[:, :, :, level].transpose(1, 2).unbind(-1)
        for row, down in sides(y, height):
            for column, across in sides(x, width):
                pixel = e.add(e.add(column, row, alpha=width), start)
                by = e.mul(e.mul(down, across), weights[:, :, :, level].transpose(1, 2))
                taps = e.gather_slices(value.transpose(1, 2), 2, pixel, 2)
                terms.append(e.sum(e.mul(taps, by[..., None]), -2))
        start += height * width
    return e.permute(functools.reduce(e.add, terms), (0, 2, 1, 3)).flatten(2)


flat("embedding index_select gather gather_tile gather_slices gather_nd index")
flat("scatter scatter_add index_fill index_put sparse_to_dense masked_scatter tensor_scatter")
BILINEAR["index_add"] = (3, 4)
BILINEAR["embedding_bag"] = (1, 4)
formula("scatter_reduce", scatter_reduce)
formula("scatter_nd", scatter_nd)
formula("segment_reduce", segment_reduce)
formula("multi_scale_deformable_attention", deformable_attention)
