"""The catalogue: the names that operators go by in vendors' libraries, and the calls they mean.

Each family has a TOML file here. A table's key is one or more names, and it has:

    call      a call in the notation of spec/calls.py, or a list of them, the main one first.
              An operator's bare name stands for its spec's first call. Tests run every one.
    fixed     the parameters whose values in that call make the variant; the rest are samples
    backward  for the name of a gradient: the arguments whose gradients `eaves.vjp` gives
    out       for a form that works in place: what to pass as `out`
    reading   where nothing public says what the name means: this project's own reading
    note      what else a user must know
"""

import ast
import dataclasses
import functools
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path

from eaves._ops import OPERATORS


@dataclasses.dataclass(frozen=True)
class Variant:
    names: Sequence[str]
    family: str
    calls: Sequence[str]
    fixed: Sequence[str] = ()
    backward: Sequence[str] = ()
    out: str = ""
    reading: str = ""
    note: str = ""

    @property
    def operator(self) -> str:
        return operator_of(self.calls[0])

    def options(self) -> dict[str, ast.expr]:
        """The fixed arguments of the main call."""
        return {k: x for k, x in _arguments(self.calls[0]).items() if k in self.fixed}

    def in_python(self) -> list[str]:
        """How to call it."""
        return list(dict.fromkeys(map(self._in_python, self.calls)))

    def _in_python(self, call: str) -> str:
        name, given = operator_of(call), _arguments(call)
        words, by_position = [], True
        for p in OPERATORS[name].parameters:
            value = ast.unparse(given[p.name]) if p.name in given else None
            is_given = p.required or value not in (None, "None")
            is_fixed = is_given and p.name in self.fixed
            by_position &= is_given and not p.keyword_only and not is_fixed
            if is_given:
                shown = value if is_fixed else p.name
                words.append(p.name if by_position else f"{p.name}={shown}")
        if self.backward:
            return f"eaves.vjp(eaves.{name}, grad, {list(self.backward)}, {', '.join(words)})"
        return f"eaves.{name}({', '.join(words + [f'out={self.out}'] * bool(self.out))})"


def operator_of(call: str) -> str:
    return call.partition("(")[0]


def parse(call: str) -> ast.expr:
    """Python has no empty subscript, which calls use for a tensor without axes."""
    return ast.parse(re.sub(r"(?<=\w)\[\s*\]", "[()]", call.strip()), mode="eval").body


def _arguments(call: str) -> dict[str, ast.expr]:
    tree = parse(call)
    if not isinstance(tree, ast.Call):
        return {}
    names = (p.name for p in OPERATORS[operator_of(call)].parameters)
    return dict(zip(names, tree.args, strict=False)) | {k.arg or "": k.value for k in tree.keywords}


@functools.cache
def variants() -> list[Variant]:
    found = []
    for path in sorted(Path(__file__).parent.glob("*.toml")):
        for names, table in tomllib.loads(path.read_text()).items():
            call = table.pop("call")
            calls = [call] if isinstance(call, str) else call
            found.append(Variant(names.split(), path.stem, calls, **table))
    return found


@functools.cache
def by_name() -> dict[str, Variant]:
    return {name: variant for variant in variants() for name in variant.names}


def names_of(operator: str) -> list[str]:
    return [name for name, variant in by_name().items() if variant.operator == operator]
