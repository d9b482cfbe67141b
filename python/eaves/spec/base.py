"""The form of a spec."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch

from eaves.spec.accuracy import Miss

#: An operator's arguments by name, with defaults filled in.
Arguments = Mapping[str, Any]

#: Turns standard normal samples into values on which an operator is defined.
Domain = Callable[[torch.Tensor], torch.Tensor]


def positive(x: torch.Tensor) -> torch.Tensor:
    return x.abs() + 0.25


def nonzero(x: torch.Tensor) -> torch.Tensor:
    return x + torch.copysign(torch.tensor(0.5), x)


def wide(x: torch.Tensor) -> torch.Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def per_axis(given: Any, axes: int, default: int = 1) -> list[Any]:
    """A size for each axis, from that many, one or none."""
    listed = [given] if isinstance(given, int | torch.SymInt) else list(given or [default])
    return listed * axes if len(listed) == 1 else listed


def batch_of(name: str, rank: int, *others: str) -> Callable[[Arguments], Sequence[str]]:
    """For `Spec.batched`: these arguments, if the first has at least `rank` axes."""
    return lambda a: (name, *others) if a[name].ndim >= rank else ()


def all_but_along_dim(*names: str) -> Callable[[Arguments], Sequence[str]]:
    """For `Spec.batched`: these arguments, unless `dim` names axis 0, or every axis."""
    return lambda a: names if a["dim"] and a["dim"] % max(a[names[0]].ndim, 1) else ()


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

    loose_gain: Callable[[Arguments, torch.dtype, bool], torch.Tensor | float] = lambda *_: 1.0
    """Multiplies that in the loose tolerance, where the usual steps lose more. It is also given the
    result's dtype, and whether that is the gradient of a broadcast operand."""

    domains: Mapping[str, Domain] = dataclasses.field(default_factory=dict)
    """By argument name. The others are standard normal."""
    shaped: Mapping[str, Domain] = dataclasses.field(default_factory=dict)
    """The same, for what needs the whole tensor in its shape and dtype."""

    indices: Mapping[str, Callable[[Arguments], range]] = dataclasses.field(default_factory=dict)
    """The values of arguments that are indices or counts."""
    consistent: Callable[[Arguments], Arguments] = lambda _: {}
    """Replaces samples that have to agree with each other, such as counts with a total."""
    unit_rows: Sequence[str] = ()
    """Weights, which are scaled so that a product's results are as large as its inputs."""
    dense: bool = False
    """Whether results are sums of products. Their terms may be as large as the largest result,
    however small their own: a weight's gradient is a sum that cancels, times two activations."""
    steps: Callable[[Arguments, Sequence[torch.Tensor]], torch.Tensor | float] | None = None
    """For an operator that quantises, whose reference leaves the integers unrounded: how many of
    them a unit of the value before that spans. It is also given the reference's results."""
    exact: bool = False
    """Whether the forward reference takes the arguments in their own dtypes: it only moves them."""
    coupled: Callable[[Arguments], Sequence[int]] = lambda _: ()
    """The axes along which elements affect each other."""

    additive: bool = False
    """Whether results for parts of a coupled axis add up to that for the whole."""
    batched: Callable[[Arguments], Sequence[str]] | None = None
    """In place of `coupled`, where the arguments do not broadcast to the result: those that can be
    cut along axis 0 together with it."""
    shared: Sequence[str] = ()
    """Arguments that all rows share, such as weights. They do not line up with the batch axis."""

    sized_by: Sequence[str] = ()
    """Arguments whose values decide the results' sizes. The operator then takes `output_size`."""
    assumed_size: Callable[[Arguments], int] = lambda _: 0
    """The `output_size` to plan for without data: about the most that samples give."""
    shapes: Callable[[Arguments], Sequence[Sequence[Any]]] | None = None
    """The results' shapes from sizes that may be symbols, where the peer needs data."""
    waits: Callable[[Arguments], bool] = lambda _: False
    """Whether it waits for a GPU even when it knows the results' sizes."""

    integers: bool = False
    """Whether it also takes integer tensors."""

    backward_reads: Mapping[str, Sequence[str]] | None = None
    """The arguments that each argument's gradient depends on, if not all. It sets the bytes that
    a backward has to move."""

    reads: int | None = None
    """The most floating values that the forward has to read for each that it writes."""
    constants: Sequence[str] = ()
    """Arguments that models do not train. Timed backwards leave their gradients out."""
    has_derivatives: bool = True
    frozen: Callable[[Arguments], Collection[str]] = lambda _: ()
    """The floating arguments that have none in this call, such as scales."""
    has_slope: bool = True
    """False where a derivative is defined to be something other than the slope."""
    has_second_derivatives: bool = True
    near_ties: bool = False
    """Whether the reference rounds or ranks inexact values, with the functions of `ties.py`."""
    graded: int | None = 1
    """How many of the floating results get a grad in a backward; None for all."""
    judge: Callable[[Arguments, Sequence[torch.Tensor]], Miss] | None = None
    """Checks the peer's forward results, where PyTorch allows others than the reference's."""
    open_ties: bool = False
    """Whether the peer may give a derivative to any of several equal elements along `dim`."""
    uses_library: bool = False
    """Whether its bits may depend on the number of threads."""
    flops: float | Callable[[Arguments], float] = 1
    """The reference formula's operations: for each element, or as a function, in all."""

    transcendental: bool = False
    """Whether those include a transcendental function."""
