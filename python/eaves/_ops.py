"""A Python function for each operator in the registry. The build writes this module's stub."""

import functools
import math
import sys
from collections import namedtuple
from collections.abc import Callable, Sequence
from typing import Any

from eaves import _core
from eaves._groups import group_parameters, name_of
from eaves._kinds import kind_of, model_of
from eaves._lists import flatten, takes_lists
from eaves._signatures import parameter_list

OPERATORS = {op.name: op for op in _core.operators()}

# This module's own code cannot use the builtins that operators shadow, such as sum and max.
_TUPLES: dict[str, Any] = {
    op.result_type: namedtuple(op.result_type, op.results, module="eaves")
    for op in OPERATORS.values()
    if op.results
}


def _named(result_type: str, results: Sequence[Any]) -> Any:
    """A plain tuple, if these arguments did not call for the last results."""
    kind = _TUPLES[result_type]
    return kind(*results) if len(results) == len(kind._fields) else tuple(results)


def package(op: _core.Operator, results: Sequence[Any]) -> Any:
    """One array, a tuple for a list, or the operator's named tuple."""
    if op.result_type == "Tensors":
        return tuple(results)
    return results[0] if len(results) == 1 else _named(op.result_type, results)


def _call(op: _core.Operator, arguments: tuple[Any, ...], out: Any) -> Any:
    outs = () if out is None else tuple(out) if isinstance(out, tuple | list) else (out,)
    if out is not None and not outs:
        raise TypeError(f"{op.name}: out: expected an array for each result, got none")
    return package(op, kind_of(op, arguments + outs).run(op, arguments, outs))


def _call_with_lists(op: _core.Operator, arguments: tuple[Any, ...], out: Any) -> Any:
    if (results := op.call_plain_lists(arguments, out)) is not None:
        return package(op, results)
    return _call(*flatten(op, arguments), out)


@functools.cache
def _places(op: _core.Operator) -> dict[str, int]:
    return {p.name: i for i, p in enumerate(op.parameters)}


def _draw(op: _core.Operator, arguments: tuple[Any, ...], out: Any) -> Any:
    """For an operator with a seed. One that also takes a dtype makes new values, which no
    derivative reaches."""
    kind, places, values = kind_of(op, arguments), _places(op), list(arguments)
    if op.family == "random" and "dtype" in places:
        values = [kind.constant(x) if hasattr(type(x), "__dlpack__") else x for x in values]
    if values[places["seed"]] is None:
        draws = "dropout_p" not in places or values[places["dropout_p"]] != 0
        values[places["seed"]] = kind.seed() if draws else 0
    return _call_with_lists(op, tuple(values), out)


def _create(op: _core.Operator, arguments: tuple[Any, ...], out: Any) -> Any:
    """For an operator that takes no array but the option `like`, beside a `dtype`."""
    at = _places(op)["like"]
    like = model_of(op, arguments[at], out, arguments[_places(op)["dtype"]])
    return _call_with_lists(op, (*arguments[:at], like, *arguments[at + 1 :]), out)


@functools.lru_cache(maxsize=128)
def _changed(op: _core.Operator) -> list[int]:
    return [i for i, p in enumerate(op.parameters) if p.changed]


def _change(op: _core.Operator, arguments: tuple[Any, ...], out: None) -> Any:
    if op.result_type == "void" and op.call_plain_lists(arguments, None) is not None:
        return None
    op, arguments = flatten(op, arguments)
    targets = tuple(x for i in _changed(op) if (x := arguments[i]) is not None)
    for i in _changed(op):
        if arguments[i] is None and op.parameters[i].required:
            raise TypeError(f"{op.name}: {op.parameters[i].name}: expected an array, got None")
    if targets:
        kind_of(op, arguments).change(op, arguments, targets)
    return None if op.result_type == "void" else targets[0]


def _batch_norm(op: _core.Operator, arguments: tuple[Any, ...], out: Any) -> Any:
    """Training has a derivative and also changes the running statistics, so it is two calls."""
    x, mean, var, weight, bias, training, momentum, eps = arguments
    if training is not True or (mean is None and var is None):
        return _call_with_lists(op, arguments, out)
    if mean is None or var is None:
        raise TypeError("batch_norm: running_mean and running_var: expected both or neither")
    if out is not None:
        raise ValueError("batch_norm: out: cannot be given when running statistics are updated")
    y, *stats = call_by_name("batch_norm_training", (x, weight, bias, eps), None)
    if math.prod(y.shape):
        constants = map(kind_of(op, arguments).constant, stats)
        count = math.prod(y.shape) // y.shape[1]
        call_by_name("batch_norm_update", (mean, var, *constants, count, momentum), None)
    return y


def _lookup_or_insert(op: _core.Operator, arguments: tuple[Any, ...], out: Any) -> Any:
    """The same. Its backward must not need the index, which the next call changes."""
    kind, (values, index, keys) = kind_of(op, arguments), arguments
    if kind.tracks((index,)):  # Under a transform nothing can be told of a change.
        return _call(op, arguments, out)
    if not (kind.tracks(arguments) or kind.is_traced()):
        found = _call(op, arguments, out)
        kind.mark_changed([index])
        return found
    # A lookup of no keys checks the table before anything is inserted.
    call_by_name("hash_table_lookup", (kind.constant(values), index, keys.new_empty(0)), None)
    call_by_name("hash_table_insert", (index, keys), None)
    return ops.embedding(ops.hash_table_find(index, keys), values, out=out)


_IN_PARTS = {"batch_norm": _batch_norm, "hash_table_lookup_or_insert": _lookup_or_insert}


def _caller(op: _core.Operator) -> Callable[..., Any]:
    if op.name in _IN_PARTS:
        return _IN_PARTS[op.name]
    if "seed" in _places(op) and not _changed(op):
        return _draw
    if "like" in _places(op):
        return _create
    has_lists = takes_lists(op) or op.result_type == "Tensors"
    return _change if _changed(op) else _call_with_lists if has_lists else _call


def call_by_name(name: str, arguments: tuple[Any, ...], out: Any) -> Any:
    return _caller(OPERATORS[name])(OPERATORS[name], arguments, out)


def _is_compiling() -> bool:
    return sys.modules["torch"].compiler.is_dynamo_compiling()  # type: ignore[no-any-return]


def _record(name: str, result_type: str, arguments: tuple[Any, ...], out: Any) -> Any:
    from eaves.torch.compiled import call

    results = call(name, arguments, out)
    if result_type == "Tensors":
        return tuple(results)
    return _named(result_type, results) if isinstance(results, list) else results


_BODY = """def {op.name}({parameters}):
{groups}    if "torch._dynamo" in _sys.modules and _is_compiling():
        return _record({op.name!r}, {op.result_type!r}, ({names}), {out})
{shortcut}    return _call(_op, ({names}), {out})
"""

_SHORTCUT = """    if out is None and (_y := _op.call_plain(({names}))) is not None:
        return {result}
"""


def _function(op: _core.Operator) -> Callable[..., Any]:
    # A real `def` has a real signature, and binds its arguments at the interpreter's speed.
    names = "".join(f"{p.name}, " for p in op.parameters)
    out = None if _changed(op) else "out"
    result = "_new(_Tuple, _y) if _y.__class__ is list else _y" if op.results else "_y"
    shortcut = _SHORTCUT.format(names=names, result=result) if _caller(op) is _call else ""
    scope: dict[str, Any] = {
        "_sys": sys,
        "_new": tuple.__new__,
        "_Tuple": _TUPLES.get(op.result_type),
        "_call": _caller(op),
        "_op": op,
        "_is_compiling": _is_compiling,
        "_record": _record,
        "_name_of": name_of,
    }
    parameters = parameter_list(op)
    groups = "".join(f"    {k} = _name_of({k}, {op.name!r}, {k!r})\n" for k in group_parameters(op))
    pieces = {"names": names, "out": out, "shortcut": shortcut, "groups": groups}
    exec(_BODY.format(op=op, parameters=parameters, **pieces), scope)
    function: Callable[..., Any] = scope[op.name]
    function.__doc__, function.__module__ = op.doc, "eaves"
    return function


FUNCTIONS = {name: _function(op) for name, op in OPERATORS.items()}
globals().update(FUNCTIONS, **_TUPLES)
__all__ = [*FUNCTIONS, *_TUPLES]

#: The functions as attributes, for the package's own code, which is checked without the stub.
ops: Any = sys.modules[__name__]
