"""What the specs of several families share."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import forward_ad

from eaves.spec.base import Arguments, Spec

Results = tuple[Tensor, ...]


def uncut(_: Arguments) -> Sequence[str]:
    """For `Spec.batched`: nothing can be cut, so the reference takes the whole call at once."""
    return ()


def layout(
    name: str, reference: Any, calls: Sequence[str], batched: Any = uncut, **options: Any
) -> Spec:
    """For an operator that only moves elements."""
    options = {"backward_reads": {}, "exact": True, "integers": True, **options}
    return Spec(name, reference, calls, ulps=0, batched=batched, flops=0, **options)


def moves(name: str, reference: Any, calls: Sequence[str], **options: Any) -> Spec:
    """The same, for gathers and scatters."""
    options = {"batched": uncut, "reads": 1, **options}
    return Spec(name, reference, calls, ulps=0, exact=True, integers=True, flops=0, **options)


def dense(x: Tensor) -> Tensor:
    return x.clone(memory_format=torch.contiguous_format)


def as_dtype(dtype: Any) -> Any:
    return getattr(torch, dtype) if isinstance(dtype, str) else dtype


def swish(x: Tensor, beta: float) -> Tensor:
    return F.silu(x) if beta == 1 else x * torch.sigmoid(beta * x)


def in_forward_mode() -> bool:
    """Many of PyTorch's kernels have no tangents, so references then take another way."""
    return forward_ad._current_level >= 0


def is_tracked(x: Tensor) -> bool:
    """Whether a backward or a transform of torch.func follows it."""
    return x.requires_grad or torch._C._are_functorch_transforms_active()
