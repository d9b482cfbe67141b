from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from eaves.spec.base import Arguments, Spec
from eaves.spec.common import moves, uncut

_ROWS = {"indices": lambda a: range(len(a["weight"]))}


def rising(x: Tensor) -> Tensor:
    """Offsets from 0 to three times one less than their number, with some empty ranges."""
    steps = 3 * torch.arange(len(x))
    steps[1:-1] += (2 * x[1:-1]).round().long().clamp(-2, 2)
    return steps.cummax(0).values.clamp(min=0) if len(x) else steps


def _embedding_bag(
    indices: Tensor,
    weight: Tensor,
    offsets: Any,
    mode: str,
    per_sample_weights: Any,
    include_last_offset: bool,
    padding_idx: Any,
) -> Tensor:
    """PyTorch's own has no JVP, so this pads the bags to one length."""
    places = torch.arange(indices.numel()).view(indices.shape)
    counts = torch.ones_like(indices, dtype=torch.bool)
    if offsets is not None:
        bounds = offsets if include_last_offset else F.pad(offsets, (0, 1), value=len(indices))
        places = bounds[:-1, None] + torch.arange(max(bounds.diff().tolist(), default=0))
        counts = places < bounds[1:, None]
        places = places.where(counts, 0)
    members = indices.flatten()[places]
    if padding_idx is not None:
        counts &= members != padding_idx % len(weight)
    rows, counts = F.embedding(members, weight), counts[..., None]
    if per_sample_weights is not None:
        rows = rows * per_sample_weights.flatten()[places][..., None]
    if mode == "max":
        padded = F.pad(rows.where(counts, -torch.inf), (0, 0, 0, 1), value=-torch.inf)
        return padded.max(1).values.where(counts.any(1), 0)
    return rows.where(counts, 0).sum(1) / (counts.sum(1).clamp(min=1) if mode == "mean" else 1)


def _members(a: Arguments) -> int:
    return int(a["indices"].numel())


SPECS = [
    moves(
        "embedding",
        F.embedding,
        ("int64[A,2], T[B,C]", "int32[A], T[3,C], -1", "int64[], T[B,C]"),
        indices=_ROWS,
        backward_reads={"weight": ["indices"]},
    ),
    Spec(
        "embedding_bag",
        _embedding_bag,
        (
            "int64[A,16], T[B,C], mode='sum'",
            "int32[3*A+2], T[B+1,C], int32[A+1], padding_idx=-1",
            "int64[3*A], T[B+1,C], int64[A+1], mode='sum', per_sample_weights=T[3*A],"
            " include_last_offset=True, padding_idx=0",
            "int64[3*A+1], T[B,C], int64[A+1], mode='max'",
        ),
        peer=F.embedding_bag,
        indices=_ROWS,
        domains={"offsets": rising},
        batched=uncut,
        gain=lambda a: 4 + (_members(a) / max(len(a["weight"]), 1)) ** 0.5,
        backward_reads={
            "weight": ["indices", "offsets", "per_sample_weights"],
            "per_sample_weights": ["indices", "offsets", "weight"],
        },
        reads=16,
        flops=lambda a: _members(a) * a["weight"].shape[1],
    ),
]
