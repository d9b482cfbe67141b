"""Connectionist temporal classification.

PyTorch has no shape functions for it, so for tensors without data the peers state the shapes.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake

from eaves.spec.base import Arguments, Spec, positive, wide
from eaves.spec.common import uncut


def _table(x: Tensor, *labels: Any) -> tuple[Tensor, Tensor]:
    """PyTorch has no 16-bit kernel."""
    targets, frames, lengths, blank, zero_infinity = labels
    found: tuple[Tensor, Tensor] = torch.ops.aten._ctc_loss(
        wide(x), targets, frames.tolist(), lengths.tolist(), blank, zero_infinity
    )
    return found


def _backward_peer(grad: Tensor, x: Tensor, *labels: Any) -> Tensor:
    if is_fake(x):
        return x.new_empty(x.shape)
    targets, frames, lengths, blank, zero_infinity = labels
    loss, table = _table(x, *labels)
    arguments = (targets, frames.tolist(), lengths.tolist(), loss, table, blank, zero_infinity)
    found: Tensor = torch.ops.aten._ctc_loss_backward(grad.to(loss.dtype), wide(x), *arguments)
    return found.to(x.dtype)


def _peer(x: Tensor, *arguments: Any) -> Tensor:
    if is_fake(x):
        return x.new_empty(x.shape[1:-1] if arguments[4] == "none" else ())
    return F.ctc_loss(wide(x), *arguments).to(x.dtype)


def _loss_and_slope(x: Tensor, *labels: Any) -> tuple[Tensor, Tensor, Tensor]:
    """And which frames count. The slope is PyTorch's gradient less `exp(x)`. A shift of each frame
    does not change it, and one that cancels the loss keeps PyTorch's logarithms small and exact."""
    frames, zero_infinity = labels[1], labels[-1]
    loss = _table(x, *labels)[0]
    finite = loss.where(loss.isfinite(), 0)
    counts = ((torch.arange(len(x))[:, None] < frames) & loss.isfinite())[..., None]
    shifted = x + (finite / frames.clamp(min=1))[:, None]
    slope = _backward_peer(torch.ones_like(loss), shifted, *labels) - shifted.exp() * counts
    return finite if zero_infinity else loss, slope, counts


def _backward(grad: Tensor, x: Tensor, *labels: Any) -> Tensor:
    _, slope, counts = _loss_and_slope(x, *labels)
    return (slope + x.exp() * counts) * grad[:, None]


def _ctc_loss(x: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, *options: Any) -> Tensor:
    """The loss as a linear function, since PyTorch's has no JVP and another gradient."""
    blank, reduction, zero_infinity = options
    loss, slope, _ = _loss_and_slope(x.detach(), targets, frames, lengths, blank, zero_infinity)
    loss = loss + (slope * (x - x.detach())).sum((0, 2))
    if reduction == "mean":
        return (loss / lengths.clamp(min=1)).mean()
    return loss.sum() if reduction == "sum" else loss


def _with_table(x: Tensor, *labels: Any) -> tuple[Tensor, Tensor]:
    """PyTorch's table is only as wide as the longest target needs, and its rest is not set."""
    targets, frames, lengths, _, zero_infinity = labels
    if is_fake(x):
        batch = x.shape[1:-1]
        return x.new_empty(batch), x.new_empty(*batch, x.shape[0], 2 * targets.shape[-1] + 1)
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
    "batched": uncut,
    # A loss has a term for each frame. PyTorch's gradient comes from differences of such sums.
    "gain": lambda a: float(len(a["x"])),
    "flops": lambda a: 20.0 * len(a["x"]) * a["targets"].numel(),
    "transcendental": True,
}
_SAMPLE = "T[E,D,F+2], int64[D,min(E,F)], int64[D], int64[D]"

SPECS = [
    Spec(
        "ctc_loss",
        _ctc_loss,
        (_SAMPLE, "T[E,D,4], int32[D,G], int32[D], int32[D], 3, 'none', True"),
        peer=_peer,
        **_COMMON,
    ),
    Spec("ctc_loss_with_table", _with_table, (_SAMPLE,), has_derivatives=False, **_COMMON),
    Spec(
        "ctc_loss_backward",
        _backward,
        (f"T[D], {_SAMPLE}, 0, True",),
        peer=_backward_peer,
        has_derivatives=False,
        **_COMMON,
    ),
]
