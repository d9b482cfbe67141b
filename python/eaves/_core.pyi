from collections.abc import Sequence
from typing import Any

from eaves._kinds import Kind

class Parameter:
    name: str
    type: str
    default: Any
    required: bool
    keyword_only: bool
    changed: bool
    takes_one: bool

class Operator:
    name: str
    family: str
    doc: str
    parameters: list[Parameter]
    result_type: str
    results: list[str]
    def with_lists(self, lengths: Sequence[int], /) -> Operator: ...
    def call(self, kind: Kind, arguments: tuple[Any, ...], /) -> list[Any]: ...
    def call_plain(self, arguments: tuple[Any, ...], /) -> Any: ...
    def call_plain_lists(self, arguments: tuple[Any, ...], out: Any, /) -> Sequence[Any] | None: ...
    def call_into(
        self, kind: Kind, arguments: tuple[Any, ...], outs: tuple[Any, ...], /
    ) -> None: ...
    def jvp(
        self,
        kind: Kind,
        arguments: tuple[Any, ...],
        chosen: Sequence[int],
        tangents: tuple[Any, ...],
        values: bool,
        /,
    ) -> tuple[list[Any], list[Any]]: ...
    def vjp(
        self,
        kind: Kind,
        arguments: tuple[Any, ...],
        chosen: Sequence[int],
        grads: tuple[Any, ...],
        /,
    ) -> list[Any]: ...

class Group:
    rank: int
    size: int
    def __init__(self, engine: Any, /) -> None: ...

def operators() -> list[Operator]: ...
def are_plain(values: tuple[Any, ...]) -> bool: ...
def add_plain_type(array_type: type, kind: Kind, /) -> None: ...
def version() -> str: ...
def platform() -> str: ...
def platforms() -> list[str]: ...
def cache_bytes() -> int: ...
