"""The form of a spec."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

#: An operator's arguments by name, with defaults filled in.
Arguments = Mapping[str, Any]

#: Turns standard normal samples into values on which an operator is defined.
Domain = Callable[[torch.Tensor], torch.Tensor]


def positive(x: torch.Tensor) -> torch.Tensor:
    return x.abs() + 0.25


def nonzero(x: torch.Tensor) -> torch.Tensor:
    return x + torch.copysign(torch.tensor(0.5), x)


def along_dim(a: Arguments) -> Sequence[int]:
    """The axes that a `dim` argument names; all of them if it names none."""
    dim = a["dim"]
    return [dim] if isinstance(dim, int) else dim or range(max(a["x"].ndim, 1))


@dataclasses.dataclass(frozen=True)
class Spec:
    name: str

    reference: Callable[..., Any]
    """Plain PyTorch with the operator's signature. It is given float64 tensors."""

    calls: Sequence[str] = ("T[A,B]", "T[]")
    """Sample argument lists, in the notation of `calls.py`. Tests choose sizes for the symbols."""

    peer: Callable[..., Any] | None = None
    """What a PyTorch user would call, if not `reference`. It sets the speed and dtypes to match."""

    ulps: float | Callable[[Arguments], float | None] | None = None
    """The largest error of a float32 result, in units in the last place. None where terms may
    cancel: the error is then measured against their size. See `accuracy.py`."""

    gain: Callable[[Arguments], torch.Tensor | float] = lambda _: 1.0
    """About how much a result moves when `x` moves by one."""

    domains: Mapping[str, Domain] = dataclasses.field(default_factory=dict)
    """By argument name. The others are standard normal."""

    coupled: Callable[[Arguments], Sequence[int]] = lambda _: ()
    """The axes along which elements affect each other."""

    shared: Sequence[str] = ()
    """Arguments that all rows share, such as weights. They do not line up with the batch axis."""

    integers: bool = False
    """Whether it also takes integer tensors."""

    backward_reads: Mapping[str, Sequence[str]] | None = None
    """The arguments that each argument's gradient depends on, if not all. It sets the bytes that
    a backward has to move."""

    flops: float = 1
    """The reference formula's operations for each element."""

    transcendental: bool = False
    """Whether those include a transcendental function."""
