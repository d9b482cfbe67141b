import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from eaves.spec.accuracy import Miss, compare
from eaves.spec.base import Arguments, Spec, all_but_along_dim

_LINES = ("T[A,B]", "T[A,B,C], 1, True", "T[A], 0, True", "T[], 0")
_ORDER: dict[str, Any] = {"batched": all_but_along_dim("x", "index"), "flops": 8}


def _sort(x: Tensor, dim: int, descending: bool, stable: bool, index: Any = None) -> Any:
    values, order = torch.sort(x, dim=dim, descending=descending, stable=True)
    return values, order if index is None else index.expand(x.shape).gather(dim, order)


def _topk(x: Tensor, k: int, dim: int, largest: bool, _: bool) -> tuple[Tensor, ...]:
    """torch.topk leaves the order of ties open."""
    return tuple(y.narrow(dim, 0, k) for y in _sort(x, dim, largest, True))


def _median(x: Tensor, dim: int | None, keepdim: bool) -> Any:
    return x.median().view([1] * x.ndim * keepdim) if dim is None else x.median(dim, keepdim)


def _any_ties(x: Tensor, dim: int, values: Tensor, indices: Tensor) -> Miss:
    """Whether the indices lead to the values, each by another way."""
    count = x.shape[dim] if x.ndim else 1
    if indices.shape != values.shape or indices.dtype != torch.int64:
        return Miss(math.inf, f"indices of {indices.dtype} and shape {list(indices.shape)}")
    ordered = torch.atleast_1d(indices).sort(dim).values
    if ((ordered < 0) | (ordered >= count)).any() or (ordered.diff(dim=dim) == 0).any():
        return Miss(math.inf, "an index is repeated or out of range")
    return compare(values, x.gather(dim, indices), 0)


def _judge_topk(a: Arguments, got: Sequence[Tensor]) -> Miss:
    values = got[0] if a["sorted"] else got[0].sort(a["dim"], a["largest"]).values
    return max(compare(values, _topk(*a.values())[0], 0), _any_ties(a["x"], a["dim"], *got))


def _judge_median(a: Arguments, got: Sequence[Tensor]) -> Miss:
    if a["dim"] is None:
        return compare(got[0], a["x"].median(), 0)
    kept = [y if a["keepdim"] or not a["x"].ndim else y.unsqueeze(a["dim"]) for y in got]
    return max(compare(got[0], _median(**a)[0], 0), _any_ties(a["x"], a["dim"], *kept))


def _quantile(x: Tensor, *args: Any, **options: Any) -> Tensor:
    """PyTorch has none for 16 bits."""
    return torch.quantile(x if x.element_size() > 2 else x.float(), *args, **options).to(x.dtype)


def _stable_quantile(x: Tensor, q: float, dim: int | None, keepdim: bool, **options: Any) -> Tensor:
    """torch.quantile gives a gradient to any of several ties, so here it only finds the rank."""
    ordered = (x.flatten() if dim is None else x).sort(dim=dim or 0, stable=True).values
    rank = torch.quantile(torch.arange(ordered.shape[dim or 0], dtype=x.dtype), q, **options)
    low, high = (ordered.narrow(dim or 0, int(i), 1) for i in (rank.floor(), rank.ceil()))
    y = torch.lerp(low, high, rank.frac())
    return y.view([1] * x.ndim * keepdim) if dim is None else y if keepdim else y.squeeze(dim)


SPECS = [
    Spec("sort", _sort, _LINES, ulps=0, integers=True, **_ORDER),
    Spec("argsort", lambda *a, **k: _sort(*a, **k)[1], _LINES, ulps=0, integers=True, **_ORDER),
    Spec(
        "topk",
        _topk,
        ("T[A,B], 1", "T[A,B+2], 3, -1, False", "T[A,B,C], (B+1)//2, 1", "T[A], A"),
        peer=torch.topk,
        judge=_judge_topk,
        open_ties=True,
        ulps=0,
        integers=True,
        **_ORDER,
    ),
    Spec(
        "median",
        _median,
        ("T[A,B], -1", "T[A,B,C], 1, True", "T[A,B]"),
        judge=_judge_median,
        open_ties=True,
        ulps=0,
        integers=True,
        **_ORDER,
    ),
    Spec(
        "quantile",
        _stable_quantile,
        (
            "T[A,B], 0.5, -1",
            "T[A,B,C], 0.3, 1, True",
            "T[A,B], 0.9",
            *(
                f"T[A,B], 0.5, 0, interpolation='{how}'"
                for how in ("lower", "higher", "midpoint", "nearest")
            ),
        ),
        peer=_quantile,
        open_ties=True,
        **_ORDER,
    ),
]
