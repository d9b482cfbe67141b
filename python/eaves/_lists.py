"""Lists of arrays as separate arguments, so that nothing else has to know about lists."""

import functools
from collections.abc import Mapping
from typing import Any

from eaves._core import Operator, Parameter


@functools.cache
def _lists(op: Operator) -> dict[int, Parameter]:
    return {i: p for i, p in enumerate(op.parameters) if p.type == "tensors"}


def _as_list(parameter: Parameter, value: Any) -> Any:
    is_one = parameter.takes_one and not (value is None or isinstance(value, list | tuple))
    return [value] if is_one else value


def takes_lists(op: Operator) -> bool:
    return bool(_lists(op))


@functools.lru_cache(maxsize=128)
def with_lists(op: Operator, lengths: tuple[int, ...]) -> Operator:
    return op.with_lists(lengths)


def flatten(op: Operator, arguments: tuple[Any, ...]) -> tuple[Operator, tuple[Any, ...]]:
    """An operator with a parameter such as "tensors[2]" for each item, and its arguments."""
    lists = _lists(op)
    if not lists:
        return op, arguments
    flat: list[Any] = []
    lengths = []
    for i, value in enumerate(arguments):
        if i not in lists:
            flat.append(value)
            continue
        name, required = lists[i].name, lists[i].required
        items = () if value is None and not required else _as_list(lists[i], value)
        if not isinstance(items, list | tuple):
            raise TypeError(
                f"{op.name}: {name}: expected a list of arrays, got {type(value).__name__}"
            )
        flat += items
        lengths.append(len(items))
    return with_lists(op, tuple(lengths)), tuple(flat)


def list_lengths(op: Operator, flat: Operator) -> list[int]:
    """Those for which `with_lists` made `flat` from `op`."""
    items = [list_name(p.name) for p in flat.parameters]
    return [items.count(p.name) for p in _lists(op).values()]


def list_name(name: str) -> str:
    """ "tensors" for "tensors[2]"; any other name as it is."""
    return name.partition("[")[0]


def spread(op: Operator, values: Mapping[str, Any]) -> dict[str, Any]:
    """`values` with each item of a list argument under its own name."""
    lists = {p.name: p for p in _lists(op).values()}
    flat: dict[str, Any] = {}
    for name, value in values.items():
        items = _as_list(lists[name], value) if name in lists else None
        if isinstance(items, list | tuple) and items:
            flat |= {f"{name}[{i}]": item for i, item in enumerate(items)}
        else:
            flat[name] = value
    return flat


def gathered(values: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse of `spread`."""
    grouped: dict[str, Any] = {}
    for name, value in values.items():
        if "[" in name:
            grouped.setdefault(list_name(name), []).append(value)
        else:
            grouped[name] = value
    return grouped
