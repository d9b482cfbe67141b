"""Losses and optimiser steps."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.optim.adamw import adamw

from eaves.spec.base import Spec, positive, wide


def _masked_mse_loss(pred: Tensor, target: Tensor, mask: Tensor, per_sample: bool) -> Tensor:
    kept = (mask != 0).expand(pred.shape)
    squares = torch.where(kept, wide(pred) - target, 0).square()
    if per_sample:
        return squares.flatten(1).sum(1) / kept.flatten(1).sum(1).clamp(min=1)
    return squares.sum() / kept.sum().clamp(min=1)


def _adamw(
    params: Any,
    grads: Any,
    first: Any,
    second: Any,
    step: int,
    *rates: float,
    fused: bool = False,
    **options: Any,
) -> None:
    """PyTorch wants one dtype, so 16-bit parameters go by way of wide copies, as users' do."""
    weights = options["masters"] or [p.to(m.dtype) for p, m in zip(params, first, strict=True)]
    grads = [g.to(m.dtype) for g, m in zip(grads, first, strict=True)]
    if options["grad_scale"] != 1:
        grads = [g * options["grad_scale"] for g in grads]
    peaks = options["max_exp_avg_sqs"] or []
    steps = [torch.full((), step - 1.0, device=p.device) for p in params]
    named: dict[str, Any] = dict(
        zip(("lr", "beta1", "beta2", "eps", "weight_decay"), rates, strict=True)
    )
    adamw(
        weights,
        grads,
        first,
        second,
        peaks,
        steps,
        fused=fused,
        foreach=False,
        amsgrad=bool(peaks),
        maximize=False,
        **named,
    )
    for p, weight in zip(params, weights, strict=True):
        if weight is not p:
            p.copy_(weight)


def _mse_loss(x: Tensor, target: Tensor, reduction: str) -> Tensor:
    x, target = torch.broadcast_tensors(x, target)
    return F.mse_loss(x, target, reduction=reduction)


SPECS = [
    Spec(
        "masked_mse_loss",
        _masked_mse_loss,
        (
            "T[A,B,C], T[A,B,C], bool[A,B,1]",
            "T[A,B,C], float32[A,B,C], bool[A,1,C], True",
            "T[A,B], T[A,B], bool[A,B]",
            "T[A,B], T[A,B], uint8[B], True",
        ),
        batched=lambda _: (),
        # A mean's terms, and its gradients, are as small as its elements are many.
        gain=lambda a: (
            (len(a["pred"]) if a["per_sample"] else 1) / max(a["pred"].numel(), 1) ** 0.5
        ),
        flops=lambda a: 3.0 * a["pred"].numel(),
    ),
    Spec(
        "adamw_step",
        _adamw,
        (
            "[T[A]], [T[A]], [float64[A]], [float64[A]], 1",
            "[T[A,B], T[C]], " * 2 + "[wide[A,B], wide[C]], " * 2 + "7, 0.1, 0.8, 0.9",
            "[T[A]], [wide[A]], [wide[A]], [wide[A]], 3, grad_scale=0.5, masters=[wide[A]]",
            "[T[A]], [T[A]], [wide[A]], [wide[A]], 3, 0.1, max_exp_avg_sqs=[wide[A]]",
        ),
        peer=lambda *a, **k: _adamw(*a, fused=True, **k),
        domains={"exp_avg_sqs": positive, "max_exp_avg_sqs": positive},
        batched=lambda a: (
            ()
            if "params[1]" in a
            else ("params", "grads", "exp_avgs", "exp_avg_sqs", "masters", "max_exp_avg_sqs")
        ),
        has_derivatives=False,
        flops=14,
    ),
    Spec(
        "mse_loss",
        _mse_loss,
        (
            "T[A,B], T[A,B]",
            "T[A,B], T[B], reduction='sum'",
            "T[A,1], float32[A,B], reduction='none'",
        ),
        batched=lambda a: ("x", "target") if a["reduction"] == "none" else (),
        gain=lambda a: max(a["x"].numel(), 1) ** -0.5 if a["reduction"] == "mean" else 4.0,
        flops=lambda a: 3.0 * max(a["x"].numel(), a["target"].numel()),
    ),
]
