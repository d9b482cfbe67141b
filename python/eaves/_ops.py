"""A Python function for each operator in the registry. The build writes this module's stub."""

from collections import namedtuple
from collections.abc import Callable, Sequence
from typing import Any

from eaves import _core
from eaves._kinds import kind_of
from eaves._signatures import parameter_list

OPERATORS = {op.name: op for op in _core.operators()}

# This module's own code cannot use the builtins that operators shadow, such as sum and max.
_TUPLES: dict[str, Any] = {
    op.result_type: namedtuple(op.result_type, op.results, module="eaves")
    for op in OPERATORS.values()
    if op.results
}


def package(op: _core.Operator, results: Sequence[Any]) -> Any:
    """One array, or the operator's named tuple of them."""
    return results[0] if len(results) == 1 else _TUPLES[op.result_type](*results)


def _call(op: _core.Operator, arguments: tuple[Any, ...], out: Any) -> Any:
    outs = () if out is None else tuple(out) if isinstance(out, tuple | list) else (out,)
    if out is not None and len(outs) != (len(op.results) or 1):
        raise TypeError(f"{op.name}: out: expected an array for each result, got {len(outs)}")
    return package(op, kind_of(op, arguments + outs).run(op, arguments, outs))


def _function(op: _core.Operator) -> Callable[..., Any]:
    # A real `def` has a real signature, and binds its arguments at the interpreter's speed.
    names = "".join(f"{p.name}, " for p in op.parameters)
    scope: dict[str, Any] = {"_call": _call, "_op": op, "__name__": "eaves"}
    exec(f"def {op.name}({parameter_list(op)}): return _call(_op, ({names}), out)", scope)
    function: Callable[..., Any] = scope[op.name]
    function.__doc__ = op.doc
    return function


FUNCTIONS = {name: _function(op) for name, op in OPERATORS.items()}
globals().update(FUNCTIONS, **_TUPLES)
__all__ = [*FUNCTIONS, *_TUPLES]
