"""How ATen operators are written in terms of eaves operators.

A handler has its operator's schema. It declines a call by raising, as eaves does for bad input.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from eaves._lists import flatten
from eaves._ops import OPERATORS
from eaves.torch.kind import TORCH

Handler = Callable[..., Any]
HANDLERS: dict[str, Handler] = {}
#: Those that would change what a seed gives. They are served only on request.
RANDOM = ("normal_", "uniform_")

FLOATING = (torch.bfloat16, torch.float32, torch.float16, torch.float64)
_DEFAULTS = {name: tuple(p.default for p in op.parameters) for name, op in OPERATORS.items()}


def need(condition: object) -> None:
    if not condition:
        raise NotImplementedError


def with_defaults(name: str, given: tuple[Any, ...]) -> tuple[Any, ...]:
    return given + _DEFAULTS[name][len(given) :]


def run(name: str, *arguments: Any) -> list[Tensor]:
    op, flat = flatten(OPERATORS[name], with_defaults(name, arguments))
    return op.call(TORCH, flat)


def gradients(name: str, grad: Tensor, wanted: Sequence[bool], *arguments: Any) -> list[Any]:
    """The gradients of the leading arguments; None where not `wanted`."""
    chosen = [i for i, flag in enumerate(wanted) if flag and arguments[i] is not None]
    found = iter(OPERATORS[name].vjp(TORCH, with_defaults(name, arguments), chosen, (grad,)))
    return [next(found) if i in chosen else None for i in range(len(wanted))]


def is_floating(x: Any) -> bool:
    return isinstance(x, Tensor) and x.dtype in FLOATING


def serve(
    aten_names: str, name: str, adapt: Callable[..., tuple[Any, ...]], in_place: bool = False
) -> None:
    """Serves operators whose arguments `adapt` turns into those of eaves' operator `name`.

    Only floating arithmetic is served: integer rules differ, as does the default dtype.
    """
    op = OPERATORS[name]

    def functional(*args: Any, **kwargs: Any) -> Any:
        arguments = adapt(*args, **kwargs)
        need(any(map(is_floating, arguments[:3])))
        results = run(name, *arguments)
        return results[0] if len(results) == 1 else tuple(results)

    def mutating(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        need(is_floating(x))
        op.call_into(TORCH, with_defaults(name, adapt(x, *args, **kwargs)), (x,))
        return x

    for aten_name in aten_names.split():
        HANDLERS[aten_name] = functional
        if in_place:
            base, dot, overload = aten_name.partition(".")
            HANDLERS[f"{base}_{dot}{overload}"] = mutating


def handles(*aten_names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(aten_names, handler))
        return handler

    return register


def same(*args: Any) -> tuple[Any, ...]:
    return args
