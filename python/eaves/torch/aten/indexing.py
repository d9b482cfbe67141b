"""Indexing. PyTorch refuses some arguments that eaves takes, and so do these."""

import itertools
from collections.abc import Callable, Sequence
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
from eaves.torch.kind import is_alias


def _need_apart(x: Tensor, others: Sequence[Any]) -> None:
    need(not any(isinstance(y, Tensor) and is_alias(x, y) for y in others), "shared memory")


serve_any("embedding", "embedding", lambda weight, indices, *_: (as_index(indices), weight))
serve_any("index_select", "index_select", lambda x, dim, index: (x, dim, as_index(index)))
serve_any("gather", "gather", lambda x, dim, index, sparse_grad=False: (x, dim, as_index(index)))


@handles("embedding_dense_backward")
def _embedding_backward(
    grad: Tensor, indices: Tensor, rows: int, padding: int, by_frequency: bool
) -> Any:
    weight = grad.new_empty(()).expand(rows, grad.shape[-1])  # Only its shape matters.
    arguments = indices, weight, None if padding < 0 else padding, by_frequency
    return gradients("embedding", grad, [False, True], *arguments)[1]


@handles("_embedding_bag", "_embedding_bag_forward_only")
def _embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    by_frequency: bool = False,
    mode: int = 0,
    sparse: bool = False,
    weights: Any = None,
    has_end: bool = False,
    padding: int = -1,
) -> Any:
    """Sums and means, with what PyTorch's backward needs: each index's bag, and the bags' sizes."""
    need(mode in (0, 1) and padding < 0 and weight.is_cpu, "a maximum, padding, or a GPU")
    need(as_index(indices).dtype == offsets.dtype and indices.numel() > 0)
    options = ("sum", "mean")[mode], weights, has_end
    (bags,) = run("embedding_bag", indices, weight, offsets, *options)
    sizes = offsets.diff(append=None if has_end else offsets.new_full((1,), len(indices)))
    # PyTorch leaves the bags of a plain sum for its backward to work out.
    is_dense = weight.stride(1) == 1 and (weights is None or weights.stride(0) == 1)
    is_plain = mode == 0 and is_dense and weight.dtype != torch.float64
    owners = (
        offsets.new_empty(0)
        if is_plain
        else torch.repeat_interleave(sizes, output_size=len(indices))
    )
    return bags, owners, sizes, torch.zeros_like(sizes)


def _serve_update(aten_name: str, name: str, adapt: Callable[..., tuple[Any, ...]]) -> None:
    """Unless it is named as such, the in-place form comes with it."""
    base, dot, overload = aten_name.partition(".")

    @handles(f"{base.removesuffix('_')}_{dot}{overload}")
    def in_place(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        _need_apart(x, args)
        run_into((x,), name, *adapt(x, *args, **kwargs))
        return x

    if not base.endswith("_"):
        serve_any(aten_name, name, adapt)


def _slices(x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any = 1) -> Any:
    return x, dim, as_index(index), source, alpha


def _elements(x: Tensor, dim: int, index: Tensor, src: Any) -> Any:
    need_fits(src, x.dtype)
    return x, dim, as_index(index), src


def _reduced(
    x: Tensor, dim: int, index: Tensor, src: Any, how: str, include_self: bool = True
) -> Any:
    need(how != "mean" or is_floating(x), "PyTorch's sums of integers wrap around")
    return *_elements(x, dim, index, src), how, include_self


def _legacy_reduced(x: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str) -> Any:
    need(reduce in ("add", "multiply"))
    return _reduced(x, dim, index, src, "sum" if reduce == "add" else "prod")


def _filled(x: Tensor, dim: int, index: Tensor, value: Any) -> Any:
    need(index.dtype == torch.int64)
    return _elements(x, dim, index, value)


_serve_update("index_add", "index_add", _slices)
_serve_update("masked_scatter", "masked_scatter", lambda x, mask, source: (x, mask, source))
_serve_update("scatter_add", "scatter_add", _elements)
_serve_update("scatter.src", "scatter", _elements)
_serve_update("scatter.value", "scatter", _elements)
_serve_update("scatter.reduce", "scatter_reduce", _legacy_reduced)
_serve_update("scatter_reduce.two", "scatter_reduce", _reduced)
_serve_update("index_fill_.int_Scalar", "index_fill", _filled)


def _neighbours(x: Tensor, indices: Sequence[Any]) -> tuple[list[Tensor], int]:
    """Integer indices of neighbouring axes, and the first of those axes."""
    axes = [i for i, index in enumerate(indices) if index is not None]
    need(axes and axes[-1] - axes[0] == len(axes) - 1, "indexed axes that are not neighbours")
    need(len(indices) <= x.ndim)
    return [as_index(indices[i]) for i in axes], axes[0]


def _is_one_axis(x: Tensor, first: int, count: int) -> bool:
    """Whether these axes can be viewed as one, which spares a copy of all of `x`."""
    axes = [i for i in range(first, first + count) if x.shape[i] > 1]
    return all(x.stride(i) == x.stride(j) * x.shape[j] for i, j in itertools.pairwise(axes))


def _picked(x: Tensor, indices: Sequence[Any]) -> Any:
    given, first = _neighbours(x, indices)
    is_contiguous = all(y.is_contiguous() for y in (x, *given))
    need(is_contiguous, "PyTorch's result would follow the arguments' layout")
    return x, given, first


serve_any("index.Tensor", "index", _picked)


@handles("_index_put_impl_")
def _index_put(
    x: Tensor, indices: list[Any], values: Tensor, adds: bool = False, *_: Any
) -> Tensor:
    given, first = _neighbours(x, indices)
    _need_apart(x, [values, *given])
    # PyTorch's 16-bit sums stall, so those are worth a copy.
    is_unsound = adds and x.dtype in (torch.bfloat16, torch.float16)
    need(is_unsound or _is_one_axis(x, first, len(given)), "gaps between the indexed axes")
    run_into((x,), "index_put", x, given, values, adds, first)
    return x


def _segments(
    x: Tensor,
    reduce: str,
    lengths: Any = None,
    indices: Any = None,
    offsets: Any = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: Any = None,
) -> Any:
    need(indices is None and axis in (0, -x.ndim) and (initial is None or reduce != "mean"))
    need((lengths is None) != (offsets is None))
    as_index(offsets if lengths is None else lengths)
    return x, reduce, lengths, None, offsets, axis, initial


serve("segment_reduce", "segment_reduce", _segments)
