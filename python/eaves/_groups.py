"""Process groups. `_core` and recorded graphs know them by their names."""

import functools
import sys
from typing import Any

from eaves._core import Group, Operator
from eaves._signatures import is_group


@functools.cache
def group_parameters(op: Operator) -> list[str]:
    return [p.name for p in op.parameters if is_group(p)]


def name_of(group: Any, operator: str, argument: str) -> Any:
    name = getattr(group, "group_name", group)
    if name is not None and not isinstance(name, str):
        expected = "a torch.distributed process group that this rank is in"
        raise TypeError(f"{operator}: {argument}: expected {expected}, got {group!r}")
    return name


def find(name: str) -> Group | None:
    """The empty name is the default group's. None is this process alone."""
    distributed = sys.modules.get("torch.distributed")
    if not name and not (
        distributed and distributed.is_available() and distributed.is_initialized()
    ):
        return None
    from eaves.torch.engine import group_named

    return group_named(name)
