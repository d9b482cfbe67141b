"""Layout, indexing and order. PyTorch refuses some arguments that eaves takes, and so do these."""

from typing import Any

import torch
from torch import Tensor

from eaves._ops import OPERATORS
from eaves.torch.aten.base import HANDLERS, gradients, handles, is_floating, need, run
from eaves.torch.kind import TORCH


def _is_plain(x: Any) -> bool:
    """Copies are the operators that see lazily negated and zero tensors."""
    return isinstance(x, Tensor) and x.is_cpu and not (x.is_neg() or x._is_zerotensor())


def _index(index: Tensor) -> Tensor:
    need(index.dtype in (torch.int32, torch.int64))
    return index


def _first(name: str) -> Any:
    return lambda *args: run(name, *args)[0]


for _name in ("cat", "stack", "repeat", "pixel_shuffle", "pixel_unshuffle"):
    HANDLERS[_name] = _first(_name)


@handles("copy_")
def _copy(dst: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
    need(_is_plain(dst) and _is_plain(src))
    need(dst.dtype == src.dtype or (is_floating(dst) and is_floating(src)))
    try:
        run("copy", dst, src)
    except ValueError:  # Some overlaps are harmless, as in `x[:] = x[0]`, and PyTorch takes them.
        raise NotImplementedError from None
    return dst


@handles("repeat_interleave.Tensor")
def _owners(repeats: Tensor, output_size: int | None = None) -> Tensor:
    need(_index(repeats).ndim == 1)
    slices = torch.arange(len(repeats), dtype=repeats.dtype, device="cpu")
    return run("repeat_interleave", slices, repeats, 0, output_size)[0]


@handles("embedding")
def _embedding(weight: Tensor, indices: Tensor, *backward_options: Any) -> Tensor:
    return run("embedding", _index(indices), weight)[0]


@handles("embedding_dense_backward")
def _embedding_backward(
    grad: Tensor, indices: Tensor, rows: int, padding: int, by_frequency: bool
) -> Any:
    need(not by_frequency)
    weight = grad.new_empty(()).expand(rows, grad.shape[-1])  # Only its shape matters.
    return gradients(
        "embedding", grad, [False, True], indices, weight, None if padding < 0 else padding
    )[1]


HANDLERS["index_select"] = lambda x, dim, index: run("index_select", x, dim, _index(index))[0]
HANDLERS["gather"] = lambda x, dim, index, sparse_grad=False: run("gather", x, dim, _index(index))[
    0
]


def _serve_update(name: str, adapt: Any) -> None:
    def mutating(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        OPERATORS[name].call_into(TORCH, (x, *adapt(*args, **kwargs)), (x,))
        return x

    HANDLERS[name] = lambda x, *args, **kwargs: run(name, x, *adapt(*args, **kwargs))[0]
    HANDLERS[f"{name}_"] = mutating


_serve_update("index_add", lambda dim, index, source, alpha=1: (dim, _index(index), source, alpha))
_serve_update("scatter_add", lambda dim, index, src: (dim, _index(index), src))
_serve_update("masked_scatter", lambda mask, source: (mask, source))


@handles("cumsum")
def _cumsum(x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    need(dtype in (None, x.dtype))
    return run("cumsum", x, dim, dtype)[0]


@handles("sort.stable")
def _sort(x: Tensor, stable: Any, dim: int = -1, descending: bool = False) -> tuple[Tensor, ...]:
    return tuple(run("sort", x, dim, descending))


def _chooses(name: str) -> Any:
    def handler(x: Tensor, *args: Any) -> Any:
        need(x.dtype != torch.bool)
        results = run(name, x, *args)
        return results[0] if len(results) == 1 else tuple(results)

    return handler


HANDLERS["topk"] = _chooses("topk")
HANDLERS["median"] = HANDLERS["median.dim"] = _chooses("median")


def _spread(name: str) -> Any:
    def handler(
        x: Tensor, dim: Any = None, correction: Any = None, keepdim: bool = False
    ) -> Tensor:
        return run(name, x, dim, None, keepdim, correction)[0]

    return handler


HANDLERS["std.correction"] = _spread("std")
HANDLERS["var.correction"] = _spread("var")
