"""Connectionist temporal classification."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from eaves.spec.base import Arguments, Spec, positive


def _table(x: Tensor, *labels: Any) -> tuple[Tensor, Tensor]:
    """PyTorch has no 16-bit kernel."""
    targets, frames, lengths, blank, zero_infinity = labels
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    found: tuple[Tensor, Tensor] = torch.ops.aten._ctc_loss(
        wide, targets, frames.tolist(), lengths.tolist(), blank, zero_infinity
    )
    return found


def _backward(grad: Tensor, x: Tensor, *labels: Any) -> Tensor:
    targets, frames, lengths, blank, zero_infinity = labels
    loss, table = _table(x, *labels)
    arguments = (targets, frames.tolist(), lengths.tolist(), loss, table, blank, zero_infinity)
    found: Tensor = torch.ops.aten._ctc_loss_backward(
        grad.to(loss.dtype), x.to(loss.dtype), *arguments
    )
    return found.to(x.dtype)


def _peer(x: Tensor, *arguments: Any) -> Tensor:
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return F.ctc_loss(wide, *arguments).to(x.dtype)


def _exact(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, *options: Any) -> Tensor:
    """PyTorch's loss, with its gradient less `exp(x)` as the slope. It has no JVP of its own."""
    blank, reduction, zero_infinity = options
    fixed, labels = x.detach(), (targets, frames, lengths, blank, zero_infinity)
    loss = _table(fixed, *labels)[0]
    counts = (torch.arange(len(x))[:, None] < frames) & loss.isfinite()
    slope = _backward(torch.ones_like(loss), fixed, *labels) - fixed.exp() * counts[..., None]
    loss = loss.where(loss.isfinite(), 0) if zero_infinity else loss
    loss = loss + (slope * (x - fixed)).sum((0, 2))
    if reduction == "mean":
        return (loss / lengths.clamp(min=1)).mean()
    return loss.sum() if reduction == "sum" else loss


def _with_table(x: Tensor, *labels: Any) -> tuple[Tensor, Tensor]:
    """PyTorch's table is only as wide as the longest target needs, and its rest is not set."""
    targets, frames, lengths, _, zero_infinity = labels
    loss, table = _table(x, *labels)
    table = F.pad(table, (0, 2 * targets.shape[1] + 1 - table.shape[2]))
    times, states = (torch.arange(n, device=x.device) for n in table.shape[1:])
    unset = (times >= frames[:, None])[..., None] | (states > 2 * lengths[:, None])[:, None]
    loss = loss.where(loss.isfinite(), 0) if zero_infinity else loss
    return loss.to(x.dtype), table.masked_fill(unset, -torch.inf).to(x.dtype)


def _labels(a: Arguments) -> range:
    classes = a["x"].shape[-1]
    return range(1, classes) if a["blank"] == 0 else range(a["blank"])


def _frames(a: Arguments) -> range:
    return range(len(a["x"]) - len(a["x"]) // 4, len(a["x"]) + 1)


def _lengths(a: Arguments) -> range:
    """Unless its loss would count as zero, a target can be aligned even if its labels repeat."""
    most = a["targets"].shape[-1]
    return range(1 + (most if a["zero_infinity"] else min(most, (_frames(a).start + 1) // 2)))


_COMMON: dict[str, Any] = {
    "domains": {"x": lambda x: -positive(x)},
    "indices": {"targets": _labels, "input_lengths": _frames, "target_lengths": _lengths},
    "batched": lambda _: (),
    # A loss has a term for each frame. PyTorch's gradient comes from differences of such sums.
    "gain": lambda a: float(len(a["x"])),
    "flops": lambda a: 20.0 * len(a["x"]) * a["targets"].numel(),
    "transcendental": True,
}
_SAMPLE = "T[E,D,F+1], int64[D,min(E,G)], int64[D], int64[D]"

SPECS = [
    Spec(
        "ctc_loss",
        _exact,
        (_SAMPLE, "T[E,D,4], int32[D,G], int32[D], int32[D], 3, 'none', True"),
        peer=_peer,
        **_COMMON,
    ),
    Spec("ctc_loss_with_table", _with_table, (_SAMPLE,), has_derivatives=False, **_COMMON),
    Spec(
        "ctc_loss_backward",
        _backward,
        (f"T[D], {_SAMPLE}, 0, True",),
        has_derivatives=False,
        **_COMMON,
    ),
]
