"""Losses over an axis of classes."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from eaves.spec.base import Arguments, Spec, positive
from eaves.spec.common import uncut


def _axis(x: Tensor) -> int:
    return int(x.ndim > 1)


def _weighted(x: Tensor, weight: Tensor | None) -> Tensor:
    return x if weight is None else x * weight.view(-1, *[1] * (x.ndim - 2))


def _total(target: Tensor, weight: Tensor | None, ignore_index: int, like: Tensor) -> Tensor:
    kept = target != ignore_index
    if weight is None or not target.numel():
        return kept.sum().to(like.dtype)
    ones = kept.flatten().to(weight.dtype)
    counts = ones.new_zeros(len(weight)).index_add(0, (target * kept).flatten(), ones)
    return (weight * counts).sum()


# PyTorch does not differentiate the class weights, so these put them in themselves.
def _nll(x: Tensor, target: Tensor, weight: Any, ignore_index: int, reduction: str) -> Tensor:
    target = target.long()
    if weight is None or reduction != "mean":
        return F.nll_loss(_weighted(x, weight), target, None, None, ignore_index, None, reduction)
    return _nll(x, target, weight, ignore_index, "sum") / _total(target, weight, ignore_index, x)


def _cross_entropy(x: Tensor, target: Tensor, weight: Any, **options: Any) -> Any:
    if weight is None:
        return F.cross_entropy(x, target, **options)
    logs, share = _weighted(x.log_softmax(_axis(x)), weight), options["label_smoothing"]
    even = -logs.sum(_axis(x)) / max(len(weight), 1)
    if target.is_floating_point():
        terms = (1 - share) * -(logs * target).sum(_axis(x)) + share * even
        total: Any = terms.numel()
    else:
        ignored = options["ignore_index"]
        terms = (1 - share) * _nll(logs, target, None, ignored, "none")
        terms = terms + share * even * (target != ignored)
        total = _total(target, weight, ignored, x)
    if options["reduction"] == "none":
        return terms
    return terms.sum() / (total if options["reduction"] == "mean" else 1)


def _with_total(x: Tensor, target: Tensor, weight: Any, **options: Any) -> tuple[Tensor, Tensor]:
    return _nll(x, target, weight, **options), _total(target, weight, options["ignore_index"], x)


def _with_total_peer(x: Tensor, target: Tensor, weight: Any, **options: Any) -> Any:
    mode = F._Reduction.get_enum(options["reduction"])  # type: ignore[attr-defined]
    kernel = torch.ops.aten.nll_loss2d_forward if x.ndim == 4 else torch.ops.aten.nll_loss_forward
    return kernel(x, target, weight, mode, options["ignore_index"])


def _with_grad(x: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    loss, softmax = F.cross_entropy(x, target, reduction="none"), x.softmax(_axis(x))
    if not target.is_floating_point():
        target = torch.zeros_like(x).scatter(_axis(x), target.unsqueeze(_axis(x)), 1)
    return loss, softmax - target


def _with_grad_peer(x: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    axis = _axis(x)
    logs = x.log_softmax(axis)
    if target.is_floating_point():
        return -(logs * target).sum(axis), logs.exp_().sub_(target)
    index = target.unsqueeze(axis)
    loss = -logs.gather(axis, index).squeeze(axis)
    return loss, logs.exp_().scatter_add_(axis, index, x.new_full(index.shape, -1))


def _from_max_sum(x: Tensor, top: Tensor, total: Tensor, logit: Tensor) -> tuple[Tensor, Tensor]:
    return total.log() - logit, ((x - top[..., None]).exp() / total[..., None]).to(x.dtype)


def _all_from_max_sum(x: Tensor, top: Tensor, total: Tensor, logit: Tensor) -> tuple[Tensor, ...]:
    """Autograd refuses a result that does not depend on what is varied."""
    loss, softmax = _from_max_sum(x, top, total, logit)
    return loss + 0 * (x.sum(-1) + top), softmax + 0 * logit[..., None]


def _classes(a: Arguments) -> range:
    return range(a["x"].shape[_axis(a["x"])])


def _rows(a: Arguments) -> int:
    return max(math.prod(a["x"].shape) // max(len(_classes(a)), 1), 1)


def _gain(a: Arguments) -> float:
    """A reduction's tangent adds a term for each row, and those cancel. Probabilities are drawn
    with no regard to their sum, so a row of those has one for each class."""
    terms = max(len(_classes(a)), 1) ** 0.5 if a["target"].is_floating_point() else 1
    power = {"mean": -0.5, "sum": 0.5, "none": 0}[a.get("reduction", "none")]
    if power < 0 and a["weight"] is not None and not a["target"].is_floating_point():
        return 4.0  # A weight's gradient is the difference of two terms as large as the loss.
    return float(2 * terms * _rows(a) ** power)


_COMMON: dict[str, Any] = {
    "domains": {"target": torch.sigmoid, "weight": positive},
    "indices": {"target": _classes},
    "batched": uncut,
    "gain": _gain,
    "constants": ("target", "weight"),
    "shared": ("target", "weight"),
}
_NLL: dict[str, Any] = _COMMON | {
    "flops": lambda a: 2.0 * _rows(a),
    "backward_reads": {"x": ("target", "weight")},
}
_SOFTMAX: dict[str, Any] = _COMMON | {
    "flops": lambda a: 4.0 * a["x"].numel(),
    "transcendental": True,
}
_ONE_ROW: dict[str, Any] = _SOFTMAX | {"gain": lambda _: 1.0}

SPECS = [
    Spec(
        "cross_entropy",
        _cross_entropy,
        (
            "T[A,B], int64[A]",
            "T[A,B,C], int64[A,C], T[B], ignore_index=1, label_smoothing=0.1",
            "T[A,B], T[A,B], T[B], reduction='none', label_smoothing=0.2",
        ),
        peer=F.cross_entropy,
        **_SOFTMAX,
    ),
    Spec(
        "cross_entropy_with_log_probs",
        lambda x, *a, **k: (_cross_entropy(x, *a, **k), x.log_softmax(_axis(x))),
        ("T[A,B], int64[A], ignore_index=1, reduction='sum', label_smoothing=0.1",),
        peer=lambda x, *a, **k: (F.cross_entropy(x, *a, **k), x.log_softmax(_axis(x))),
        graded=None,
        **_SOFTMAX,
    ),
    Spec(
        "cross_entropy_with_grad",
        _with_grad,
        ("T[A,B], int64[A]", "T[A,B], T[A,B]"),
        peer=_with_grad_peer,
        has_derivatives=False,
        **_ONE_ROW,
    ),
    Spec(
        "cross_entropy_from_max_sum",
        _all_from_max_sum,
        ("T[A,B], wide[A], wide[A], wide[A]",),
        peer=_from_max_sum,
        domains={"row_max": positive, "sum_exp": lambda x: 1 + x.abs()},
        batched=lambda a: tuple(a) if a["x"].ndim > 1 else (),
        gain=lambda a: max(a["x"].shape[-1], 1) ** 0.5,
        graded=None,
        flops=lambda a: 3.0 * a["x"].numel(),
        transcendental=True,
    ),
    Spec(
        "nll_loss",
        _nll,
        ("T[A,B], int64[A]", "T[A,B,C], int64[A,C], T[B], ignore_index=1, reduction='none'"),
        peer=F.nll_loss,
        **_NLL,
    ),
    Spec(
        "nll_loss_with_total_weight",
        _with_total,
        ("T[A,B], int64[A], T[B], ignore_index=2",),
        peer=_with_total_peer,
        **_NLL,
    ),
]
