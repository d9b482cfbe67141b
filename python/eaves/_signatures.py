"""The registry as Python text: parameter lists, and the stub of `eaves._ops`.

The build runs this file as a script, beside the new `_core`, so it imports nothing from eaves.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from eaves._core import Operator, Parameter

_ANNOTATIONS = {
    "tensor": "Array | float",
    "dtype": "object",
    "dims": "int | Sequence[int]",
    "ints": "int | Sequence[int]",
    "floats": "float | Sequence[float]",
    "tensors": "Sequence[Array]",
}

_STUB_HEAD = """\
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from eaves._core import Operator
from eaves._kinds import DLPackArray

Array = TypeVar("Array", bound=DLPackArray)

OPERATORS: dict[str, Operator]
FUNCTIONS: dict[str, Callable[..., Any]]
def package(op: Operator, results: Sequence[Any]) -> Any: ...
"""


def is_group(parameter: Parameter) -> bool:
    """Whether it takes a process group, which the registry knows by its name."""
    return parameter.type == "str" and parameter.name.endswith("group")


def _parameter(parameter: Parameter, annotated: bool) -> str:
    text = parameter.name
    if annotated:
        usual = _ANNOTATIONS.get(parameter.type, parameter.type)
        text += ": " + ("object" if is_group(parameter) else usual)
        if parameter.takes_one:
            text += " | Sequence[float] | Array | float"
        if not parameter.required and parameter.default is None:
            text += " | None"
    if not parameter.required:
        text += (" = " if annotated else "=") + repr(parameter.default)
    return text


def parameter_list(op: Operator, annotated: bool = False) -> str:
    """As in `x, w=None, eps=1e-06, *, offset=0.0, bias=None, out=None`."""
    positional = [_parameter(p, annotated) for p in op.parameters if not p.keyword_only]
    keywords = [_parameter(p, annotated) for p in op.parameters if p.keyword_only]
    if not any(p.changed for p in op.parameters):
        out = "Sequence[Array]" if op.results or op.result_type == "Tensors" else "Array"
        keywords.append(f"out: {out} | None = None" if annotated else "out=None")
    return ", ".join([*positional, "*", *keywords] if keywords else positional)


def stub(operators: Iterable[Operator]) -> str:
    tuples = {op.result_type: op.results for op in operators if op.results}
    parts = [_STUB_HEAD, f"__all__ = {[*(op.name for op in operators), *tuples]}\n"]
    for name, fields in tuples.items():
        members = "".join(f"    {field}: Array\n" for field in fields)
        parts.append(f"class {name}(NamedTuple, Generic[Array]):\n{members}")
    for op in operators:
        result = f"{op.result_type}[Array]" if op.results else "Array"
        result = {"void": "None", "Tensors": "tuple[Array, ...]"}.get(op.result_type, result)
        parts.append(f"def {op.name}({parameter_list(op, True)}) -> {result}:\n    {op.doc!r}\n")
    return "\n".join(parts)


if __name__ == "__main__":
    target = Path(sys.argv[1])
    sys.path.insert(0, str(target.parent))
    target.write_text(stub(importlib.import_module("_core").operators()))
