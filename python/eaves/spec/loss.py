"""Losses with a term for each element, and the chamfer distance."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from eaves.spec.base import Arguments, Spec, positive, wide
from eaves.spec.common import uncut


def reduced(terms: Tensor, reduction: str) -> Tensor:
    return terms if reduction == "none" else getattr(terms, reduction)()


def _masked_mse_loss(pred: Tensor, target: Tensor, mask: Tensor, per_sample: bool) -> Tensor:
    kept = (mask != 0).expand(pred.shape)
    squares = torch.where(kept, wide(pred) - target, 0).square()
    if per_sample:
        return squares.flatten(1).sum(1) / kept.flatten(1).sum(1).clamp(min=1)
    return squares.sum() / kept.sum().clamp(min=1)


def _broadcasting(loss: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, target, **options: loss(*torch.broadcast_tensors(x, target), **options)


def _kl_div(x: Tensor, target: Tensor, reduction: str, log_target: bool) -> Tensor:
    if reduction == "mean":  # PyTorch warns of it.
        return F.kl_div(x, target, reduction="none", log_target=log_target).mean()
    return F.kl_div(x, target, reduction=reduction, log_target=log_target)


# PyTorch does not differentiate the weights, so these two put them in themselves.
def _binary(x: Tensor, target: Tensor, weight: Any, reduction: str) -> Tensor:
    terms = F.binary_cross_entropy(x, target, reduction="none")
    return reduced(terms if weight is None else terms * weight, reduction)


def _with_logits(x: Tensor, target: Tensor, weight: Any, reduction: str, pos_weight: Any) -> Tensor:
    terms = F.binary_cross_entropy_with_logits(x, target, reduction="none")
    if pos_weight is not None:
        terms = terms - (pos_weight - 1) * target * F.logsigmoid(x)
    return reduced(terms if weight is None else terms * weight, reduction)


def _chamfer(x: Tensor, y: Tensor) -> tuple[Tensor, ...]:
    gaps = (x[:, :, None] - y[:, None]).square().sum(-1)
    from_x, from_y = gaps.min(2), gaps.min(1)
    return from_x.values, from_y.values, from_x.indices, from_y.indices


def _chamfer_backward(
    x_grad: Tensor, y_grad: Tensor, x: Tensor, y: Tensor, x_indices: Tensor, y_indices: Tensor
) -> tuple[Tensor, ...]:
    with torch.enable_grad():
        x, y = x.detach().requires_grad_(), y.detach().requires_grad_()
        distances = [
            (a - b.gather(1, at[..., None].expand_as(a))).square().sum(-1)
            for a, b, at in ((x, y, x_indices), (y, x, y_indices))
        ]
        return torch.autograd.grad(distances, (x, y), (x_grad, y_grad))


def _chamfer_backward_peer(*given: Tensor) -> tuple[Tensor, Tensor]:
    x_grad, y_grad, x, y, x_indices, y_indices = given
    to_y, to_x = x_indices[..., None].expand_as(x), y_indices[..., None].expand_as(y)
    of_x = 2 * x_grad[..., None] * (x - y.gather(1, to_y))
    of_y = 2 * y_grad[..., None] * (y - x.gather(1, to_x))
    return of_x.scatter_add(1, to_x, -of_y), of_y.scatter_add(1, to_y, -of_x)


def _probability(x: Tensor) -> Tensor:
    return 0.02 + 0.85 * x.sigmoid()


def _unless_reduced(a: Arguments) -> Sequence[str]:
    return ("x", "target") if a["reduction"] == "none" else ()


def _gain(a: Arguments) -> float:
    """A sum's tangent adds a term for each element, and those cancel."""
    x, reduction = a["x"], a["reduction"]
    count = {"mean": x.numel(), "batchmean": len(x) if x.ndim else 1}.get(reduction, 1)
    return 4.0 if reduction == "none" else max(x.numel(), 1) ** 0.5 / max(count, 1)


def _flops(each: float) -> Callable[[Arguments], float]:
    return lambda a: each * max(a["x"].numel(), a["target"].numel())


def _crowding(a: Arguments) -> float:
    """A point's gradient has a term for each point that it is the nearest to."""
    few, many = sorted((a["x"].shape[1], a["y"].shape[1]))
    return float(4 * (many / max(few, 1)) ** 0.5)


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
        batched=uncut,
        # A mean's terms, and its gradients, are as small as its elements are many.
        gain=lambda a: (
            (len(a["pred"]) if a["per_sample"] else 1) / max(a["pred"].numel(), 1) ** 0.5
        ),
        flops=lambda a: 3.0 * a["pred"].numel(),
    ),
    Spec(
        "mse_loss",
        _broadcasting(F.mse_loss),
        (
            "T[A,B], T[A,B]",
            "T[A,B], T[B], reduction='sum'",
            "T[A,1], float32[A,B], reduction='none'",
        ),
        batched=_unless_reduced,
        gain=lambda a: max(a["x"].numel(), 1) ** -0.5 if a["reduction"] == "mean" else 4.0,
        flops=_flops(3),
    ),
    Spec(
        "l1_loss",
        _broadcasting(F.l1_loss),
        ("T[A,B], T[A,B]", "T[A,B], T[B], reduction='none'"),
        batched=_unless_reduced,
        gain=_gain,
        flops=_flops(3),
    ),
    Spec(
        "smooth_l1_loss",
        _broadcasting(F.smooth_l1_loss),
        ("T[A,B], T[A,B]", "T[A], T[A], reduction='none', beta=0.5"),
        batched=_unless_reduced,
        gain=_gain,
        flops=_flops(6),
    ),
    Spec(
        "kl_div",
        _kl_div,
        (
            "T[A,B], T[A,B], reduction='batchmean'",
            "T[A], T[A], reduction='none', log_target=True",
        ),
        domains={"x": lambda x: -positive(x), "target": _probability},
        batched=_unless_reduced,
        gain=_gain,
        constants=("target",),
        flops=_flops(4),
        transcendental=True,
    ),
    Spec(
        "binary_cross_entropy",
        _binary,
        ("T[A,B], T[A,B]", "T[A,B], T[A,B], T[B], reduction='none'"),
        peer=F.binary_cross_entropy,
        domains={"x": _probability, "target": _probability, "weight": positive},
        batched=_unless_reduced,
        gain=_gain,
        constants=("target", "weight"),
        flops=_flops(9),
        transcendental=True,
    ),
    Spec(
        "binary_cross_entropy_with_logits",
        _with_logits,
        ("T[A,B], T[A,B]", "T[A,B], T[A,B], T[A,1], reduction='none', pos_weight=T[B]"),
        peer=F.binary_cross_entropy_with_logits,
        domains={"target": _probability, "weight": positive, "pos_weight": positive},
        batched=uncut,
        gain=_gain,
        constants=("target", "weight", "pos_weight"),
        flops=_flops(9),
        transcendental=True,
    ),
    Spec(
        "chamfer_distance",
        _chamfer,
        ("T[A,B,3], T[A,C,3]",),
        batched=lambda _: ("x", "y"),
        gain=_crowding,
        graded=None,
        flops=lambda a: 3.0 * a["x"].numel() * a["y"].shape[1],
    ),
    Spec(
        "chamfer_distance_backward",
        _chamfer_backward,
        ("T[D,E], T[D,F], T[D,E,3], T[D,F,3], int64[D,E], int64[D,F]",),
        peer=_chamfer_backward_peer,
        indices={
            "x_indices": lambda a: range(a["y"].shape[1]),
            "y_indices": lambda a: range(a["x"].shape[1]),
        },
        batched=lambda a: tuple(a),
        gain=_crowding,
        has_derivatives=False,
        flops=lambda a: 4.0 * (a["x"].numel() + a["y"].numel()),
    ),
]
