"""Filters of logits, and draws from what they keep."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from eaves.spec.accuracy import Miss, compare
from eaves.spec.base import Arguments, Spec

_DOUBT = 1e-5


def _column(value: Any, otherwise: float, x: Tensor) -> Tensor:
    """One for each row, in the dtype of `x`."""
    if isinstance(value, Tensor):
        return value.to(x.dtype).expand(x.shape[:-1])[..., None]
    return x.new_full((*x.shape[:-1], 1), otherwise if value is None else value)


def _k_of(k: Any, x: Tensor) -> Tensor:
    counts = _column(k, 0, x).long()
    return torch.where(counts < 1, x.shape[-1], counts.clamp(max=x.shape[-1]))


def _filter(wide: torch.dtype, x: Tensor, k: Any, p: Any, min_p: Any, order: Any) -> Tensor:
    """As vLLM has it, from the least probable up."""
    if order is None:
        x, order = (y.flip(-1) for y in x.sort(dim=-1, descending=True, stable=True))
    s = x.to(wide)
    s = s.masked_fill(s < s.gather(-1, s.shape[-1] - _k_of(k, s)), -math.inf)
    chances = s.softmax(-1)
    rejected = chances.cumsum(-1) <= 1 - _column(p, 1, s)
    if min_p is not None:
        rejected |= chances < _column(min_p, 0, s) * chances[..., -1:]
    rejected &= torch.arange(x.shape[-1], device=x.device) < x.shape[-1] - 1
    kept = s.masked_fill(rejected, -math.inf).to(x.dtype)
    return x.new_empty(x.shape).scatter(-1, order.long(), kept)


def _sample(wide: torch.dtype, x: Tensor, noise: Tensor, k: Any, p: Any, **options: Any) -> Any:
    if wide != torch.float64 and isinstance(k, int) and 0 < k < x.shape[-1]:
        values, order = x.topk(k)  # It leaves ties open, so the reference cannot use it.
    else:
        values, order = x.sort(dim=-1, descending=True, stable=True)
    s = values.to(wide)
    kept = torch.arange(s.shape[-1], device=x.device) < _k_of(k, s)
    chances = s.masked_fill(~kept, -math.inf).softmax(-1)
    if p is not None:
        kept &= chances.cumsum(-1) - chances <= _column(p, 1, s)
    if options["min_p"] is not None:
        kept &= chances >= _column(options["min_p"], 0, s) * chances[..., :1]
    scores = chances * kept / (noise.gather(-1, order).to(wide) + options["eps"])
    indices = order.gather(-1, scores.argmax(-1, keepdim=True))[..., 0].contiguous()
    if not options["return_logits"]:
        return indices
    rejected = x.new_full(x.shape, -math.inf)
    return indices, rejected.scatter(-1, order, values.masked_fill(~kept, -math.inf))


def _moved(a: Arguments, sign: int) -> dict[str, Any]:
    """With filters that keep a little more or less: a stack may add probabilities in float32."""
    steps = {"p": sign * _DOUBT, "min_p": -sign * _DOUBT}
    return {k: x + steps[k] if k in steps and x is not None else x for k, x in a.items()}


def _judge_filter(a: Arguments, got: Sequence[Tensor]) -> Miss:
    fewest, most = (_filter(torch.float64, **_moved(a, sign)) for sign in (-1, 1))
    return compare(got[0], torch.where(got[0] == -math.inf, fewest, most), 0)


def _judge_sample(a: Arguments, got: Sequence[Tensor]) -> Miss:
    """Of logits that tie at a filter's edge, any may stay."""
    x = a["x"].double()
    with_logits = {**a, "return_logits": True}
    kept = (_sample(torch.float64, **_moved(with_logits, sign))[1] for sign in (-1, 1))
    high, low = (y.masked_fill(y == -math.inf, math.inf).amin(-1, True) for y in kept)
    scores = x - (a["noise"].double() + a["eps"]).log()
    best = scores.masked_fill(x <= high, -math.inf).amax(-1, True)
    is_right = ((x >= low) & (scores >= best - _DOUBT)).gather(-1, got[0][..., None]).all()
    if a["return_logits"]:
        is_right &= torch.where(got[1] == -math.inf, x <= high, (got[1] == x) & (x >= low)).all()
    return Miss() if is_right else Miss(math.inf, "a draw or a logit that the filters rule out")


def _sorted_logits(a: Arguments) -> dict[str, Tensor]:
    if a["order"] is None:
        return {}
    values, order = a["x"].sort(dim=-1, stable=True)
    return {"x": values, "order": order.to(a["order"].dtype)}


def _by_rows(a: Arguments) -> Sequence[str]:
    filters = [k for k in ("k", "p", "min_p") if getattr(a[k], "ndim", 0) == a["x"].ndim - 1]
    return ["x", "noise", "order", *filters] if a["x"].ndim > 1 else []


_SAMPLING: dict[str, Any] = {
    "exact": True,
    "ulps": 0,
    "has_derivatives": False,
    "transcendental": True,
    "batched": _by_rows,
    "flops": lambda a: 8 * a["x"].numel(),
    "indices": {"k": lambda _: range(1, 1025)},
    "domains": {
        "x": lambda x: 3 * x,
        "p": lambda x: 0.05 + 0.9 * torch.special.ndtr(x),
        "min_p": lambda x: torch.special.ndtr(x) / 8,
        "noise": lambda x: -torch.special.log_ndtr(x),
    },
}

SPECS = [
    Spec(
        "top_k_top_p",
        lambda *a, **k: _filter(torch.float64, *a, **k),
        (
            "T[A,B], int32[A], float32[A], order=int32[A,B]",
            "T[A,B], 5, 0.93",
            "T[A,B,C], None, 0.97, min_p=float32[B]",
        ),
        peer=lambda *a, **k: _filter(torch.float32, *a, **k),
        judge=_judge_filter,
        consistent=_sorted_logits,
        shapes=lambda a: [a["x"].shape],
        **_SAMPLING,
    ),
    Spec(
        "top_k_top_p_sample",
        lambda *a, **k: _sample(torch.float64, *a, **k),
        (
            "T[A,B], float32[A,B], 50, 0.93",
            "T[A,B], float32[A,B], int32[A], float32[A], min_p=float32[A], return_logits=True",
            "T[A], T[A]",
        ),
        peer=lambda *a, **k: _sample(torch.float32, *a, **k),
        judge=_judge_sample,
        shapes=lambda a: [a["x"].shape[:-1], a["x"].shape][: 1 + a["return_logits"]],
        **_SAMPLING,
    ),
]
