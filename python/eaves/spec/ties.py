"""Rounding and ranking in references. Where float32 is too coarse to tell which way one should go,
either is right, so a result that misses is held against the reference nudged both ways."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from eaves.spec.accuracy import SLACK

_NUDGE = ContextVar("nudge", default=0.0)


def rounded(x: Tensor) -> Tensor:
    if _NUDGE.get() and x.numel():
        x = x + _NUDGE.get() * x.abs().amax(-1, True).nan_to_num(0, 0)
    return x.round()


def best(scores: Tensor, count: int) -> Tensor:
    """The places of the highest along the last axis, the earliest of equals first."""
    if _NUDGE.get():
        scores = scores * (1 + 4 * _NUDGE.get() * torch.arange(scores.shape[-1]).mul(2.4).sin())
    return scores.sort(dim=-1, descending=True, stable=True).indices[..., :count]


def either_way(prepare: Callable[..., Any], reference: Callable[..., Any]) -> list[list[Tensor]]:
    found = []
    for sign in (-1, 1):
        token = _NUDGE.set(sign * SLACK[torch.float32])
        try:
            found.append(prepare(reference)())
        finally:
            _NUDGE.reset(token)
    return found


def excused(got: Tensor, reference: Tensor, others: list[Tensor]) -> Tensor:
    """`got`, with the reference's value wherever a near tie accounts for the difference. Several
    in one sum may each go their own way, so a row's floating values share their largest change."""
    if not got.is_floating_point():
        return got.where((got != others[0]) & (got != others[1]), reference)
    change = sum((y - reference).abs().nan_to_num(0, 0) for y in others)
    leeway = 2 * torch.as_tensor(change).amax(-1, True)
    return got.where((got - reference).abs() > leeway, reference.to(got.dtype)).where(
        ~got.isnan(), got
    )
