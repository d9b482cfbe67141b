"""An operator's derivatives, called directly: for any kind of array, and without autograd."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from eaves._core import Operator
from eaves._groups import group_parameters, name_of
from eaves._kinds import kind_of
from eaves._lists import flatten, gathered, list_name, spread
from eaves._ops import FUNCTIONS, OPERATORS, package

_signature = functools.cache(inspect.signature)


def bind(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """A value for each of the operator's parameters, in order."""
    bound = _signature(FUNCTIONS[name]).bind(*args, **kwargs)
    bound.apply_defaults()
    if bound.arguments.pop("out", None) is not None:
        raise TypeError(f"{name}: out: not taken here")
    return dict(bound.arguments)


def _operator(function: Callable[..., Any]) -> Operator:
    name = getattr(function, "__name__", "")
    if FUNCTIONS.get(name) is not function:
        raise TypeError(f"expected an eaves operator, such as eaves.gelu, got {function!r}")
    return OPERATORS[name]


def _bound(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Operator, tuple[Any, ...]]:
    op = _operator(function)
    given = bind(op.name, args, kwargs)
    given |= {k: name_of(given[k], op.name, k) for k in group_parameters(op)}
    return flatten(op, tuple(given.values()))


def _positions(op: Operator, names: Iterable[str]) -> list[int]:
    known = [p.name for p in op.parameters]
    chosen = list(names)
    if not set(chosen) <= set(known) or len(set(chosen)) < len(chosen):
        raise ValueError(f"{op.name}: expected distinct names from {known}, got {chosen}")
    return [known.index(name) for name in chosen]


def jvp(
    function: Callable[..., Any], tangents: Mapping[str, Any], /, *args: Any, **kwargs: Any
) -> tuple[Any, Any]:
    """`function(*args, **kwargs)` and its derivative along `tangents`, in one pass.

    `tangents` maps argument names to arrays, or lists: `y, dy = jvp(eaves.gelu, {"x": dx}, x)`.
    """
    tangents = spread(_operator(function), tangents)
    op, arguments = _bound(function, args, kwargs)
    everything = (*arguments, *tangents.values())
    kind = kind_of(op, everything)
    ready = kind.prepare(op, everything)
    count = len(arguments)
    values, changes = op.jvp(kind, ready[:count], _positions(op, tangents), ready[count:], True)
    return package(op, values), package(op, changes)


def vjp(
    function: Callable[..., Any], grad: Any, wrt: Sequence[str], /, *args: Any, **kwargs: Any
) -> tuple[Any, ...]:
    """The gradients of the arguments named in `wrt`, given `grad`, that of the result.

    `dx, dw = vjp(eaves.rms_norm, grad, ["x", "w"], x, w)`. For an operator with several results,
    `grad` is a tuple, with None for those that are unused. A gradient may be a view of `grad`.
    """
    op, arguments = _bound(function, args, kwargs)
    known = [p.name for p in op.parameters]
    names = [item for name in wrt for item in [k for k in known if list_name(k) == name] or [name]]
    everything = (*arguments, *(grad if isinstance(grad, tuple | list) else (grad,)))
    kind = kind_of(op, everything)
    ready = kind.prepare(op, everything)
    count = len(arguments)
    gradients = dict(
        zip(names, op.vjp(kind, ready[:count], _positions(op, names), ready[count:]), strict=True)
    )
    return tuple((gathered(gradients) | gradients)[name] for name in wrt)
