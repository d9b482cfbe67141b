"""Runs an implementation of an operator forward, backward, or along tangents."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

import eaves
from eaves._lists import gathered, list_name
from eaves._ops import FUNCTIONS, OPERATORS
from eaves.spec.base import Arguments, Spec
from eaves.spec.devices import HOST, Mover

DIRECTIONS = ("forward", "backward", "jvp")

Function = Callable[..., Any]
Run = Callable[[], list[Tensor]]


@functools.cache
def _keyword_only(name: str) -> frozenset[str]:
    return frozenset(p.name for p in OPERATORS[name].parameters if p.keyword_only)


@functools.cache
def changed(name: str) -> frozenset[str]:
    """The parameters that an operator changes in place."""
    return frozenset(p.name for p in OPERATORS[name].parameters if p.changed)


def _own(x: Tensor) -> Tensor:
    like = {"dtype": x.dtype, "device": x.device, "pin_memory": x.is_cpu and x.is_pinned()}
    return torch.empty_strided(x.shape, x.stride(), **like).copy_(x)  # type: ignore[arg-type]


def _as_list(results: Any) -> list[Tensor]:
    return list(results) if isinstance(results, tuple) else [results]


@dataclasses.dataclass(frozen=True)
class Problem:
    """One operator call in one direction."""

    name: str
    direction: str
    arguments: Arguments
    varied: Sequence[str] = ()
    """The arguments that are differentiated."""

    seeds: Sequence[Tensor] = ()
    """The grads of the first floating results, or a tangent for each varied argument."""

    def to(self, device: torch.device, on_host: Sequence[str] = ()) -> "Problem":
        """The same on a device. The tensors that stay `on_host` are pinned, where that exists."""
        if device == HOST:
            return self
        move, keep = Mover(device), Mover(HOST, pinned=device.type == "cuda")
        arguments = {k: keep(x) if k in on_host else move(x) for k, x in self.arguments.items()}
        return dataclasses.replace(self, arguments=arguments, seeds=move(list(self.seeds)))

    def targets(self) -> list[str]:
        """The tensors that are changed in place. They count as the results."""
        names = changed(self.name)
        return [k for k, x in self.arguments.items() if list_name(k) in names and x is not None]

    def bound(self, replaced: Mapping[str, Any] | None = None) -> tuple[list[Any], dict[str, Any]]:
        """The positional and the keyword arguments."""
        values = gathered({**self.arguments, **(replaced or {})})
        keywords = {k: values.pop(k) for k in _keyword_only(self.name)}
        return list(values.values()), keywords

    def _ready(self, function: Function, replaced: Mapping[str, Any]) -> Run:
        """With all but the call itself done, which matters to a tiny call's time."""
        args, keywords = self.bound(replaced)
        call = functools.partial(function, *args, **keywords)
        if not changed(self.name):
            return lambda: _as_list(call())
        targets = [replaced.get(k, self.arguments[k]) for k in self.targets()]
        return lambda: (call(), targets)[1]

    def call(self, function: Function, replaced: Mapping[str, Any] | None = None) -> list[Tensor]:
        return self._ready(function, replaced or {})()

    def inputs(self, spec: Spec) -> list[Tensor]:
        """The tensors that any implementation has to read."""
        tensors = {k: x for k, x in self.arguments.items() if isinstance(x, Tensor)}
        if self.direction == "backward" and spec.backward_reads is not None:
            needed = {k for name in self.varied for k in spec.backward_reads.get(name, ())}
            tensors = {k: x for k, x in tensors.items() if k in needed}
        return [*tensors.values(), *self.seeds]

    def prepare(self, function: Function) -> Run:
        """What to time. A backward's forward pass happens here, and a JVP gives the floating
        results followed by their tangents."""
        if self.direction == "forward":
            return self._ready(function, {k: _own(self.arguments[k]) for k in self.targets()})
        if self.direction == "backward":
            leaves = {k: self.arguments[k].detach().requires_grad_() for k in self.varied}
            results = [y for y in self.call(function, leaves) if y.is_floating_point()]
            # Some results may not depend on what is varied.
            moved = [k for k in range(len(self.seeds)) if results[k].requires_grad] or [0]
            graded, seeds = [results[k] for k in moved], [self.seeds[k] for k in moved]
            inputs = list(leaves.values())
            options: Any = {"retain_graph": True, "materialize_grads": True}
            return lambda: list(torch.autograd.grad(graded, inputs, seeds, **options))
        if function is FUNCTIONS[self.name]:
            return self._fused_jvp
        return functools.partial(self._dual_jvp, function)

    def _fused_jvp(self) -> list[Tensor]:
        tangents = dict(zip(self.varied, self.seeds, strict=True))
        values, changes = eaves.jvp(FUNCTIONS[self.name], tangents, **gathered(self.arguments))
        both = _as_list(values) + _as_list(changes)
        return [y for y in both if y is not None and y.is_floating_point()]

    def _dual_jvp(self, function: Function) -> list[Tensor]:
        def floating(*inputs: Tensor) -> list[Tensor]:
            results = self.call(function, dict(zip(self.varied, inputs, strict=True)))
            return [y for y in results if y.is_floating_point()]

        primals = tuple(self.arguments[k] for k in self.varied)
        values, changes = torch.func.jvp(floating, primals, tuple(self.seeds))[:2]
        return [*values, *changes]
