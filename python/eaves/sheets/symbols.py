"""Gives the symbols in a row's calls their sizes. A row may define one several times."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from eaves.qualify.workload import MOST
from eaves.sheets.sizes import Binding
from eaves.spec.calls import Call

_ASSUMED_FLAT = 1 << 24
_ASSUMED = 1024
_SUFFIXES = {"K": 1 << 10, "k": 1 << 10, "M": 1 << 20}


def _renamed(text: str, names: Mapping[str, str]) -> str:
    return re.sub(r"(?<![\w.'])[A-Za-z]\w*\b(?![=(\['])", lambda m: names.get(m[0], m[0]), text)


class Symbols:
    def __init__(self, bindings: list[Binding], flat_most: int | None) -> None:
        """`flat_most` bounds a flat tensor that has no range of its own."""
        self.table: dict[str, Any] = {}
        """As in a workload."""
        self.assumed: list[str] = []
        self._all, self._flat_most = bindings, flat_most or _ASSUMED_FLAT
        self._names: dict[Binding, dict[str, str]] = {}
        self._read_suffixes()
        self._bindings = [b for b in bindings if self._is_size(b)]

    def _read_suffixes(self) -> None:
        """4K is 4096, unless K is a symbol."""
        free = _SUFFIXES.keys() - {name for binding in self._all for name in binding.names}

        def read(text: str) -> str:
            match = re.fullmatch(r"(\d+)\*(\w)", text)
            if not (match and match[2] in free):
                return text
            self.assumed.append(f"{match[2]} stands for {_SUFFIXES[match[2]]}")
            return str(min(int(match[1]) * _SUFFIXES[match[2]], MOST))

        for binding in self._all:
            binding.options = [tuple(map(read, option)) for option in binding.options]
            binding.ends = binding.ends and (read(binding.ends[0]), read(binding.ends[1]))

    def _largest(self, product: str) -> int | None:
        """Of a product of numbers and of symbols whose own sizes are numbers."""
        factors = []
        for factor in product.split("*"):
            given = [x for b in self._all if b.names == (factor,) for x in b.literals] or [factor]
            if not all(map(str.isdigit, given)):
                return None
            factors.append(max(map(int, given)))
        return min(math.prod(factors), MOST)

    def _is_size(self, binding: Binding) -> bool:
        if binding.ends:
            low, high = binding.ends[0], self._largest(binding.ends[1])
            return low.isdigit() and high is not None and int(low) <= high
        return all(x.isdigit() for option in binding.options for x in option)

    def defines(self, name: str) -> bool:
        return any(name in binding.names for binding in self._bindings)

    def name_lone_range(self, calls: Iterable[str]) -> None:
        """If one range has no symbol, and one symbol no range, they belong together."""
        lone = [binding for binding in self._bindings if binding.names == ("",)]
        free = {name for call in calls for name in Call(call).symbols if not self.defines(name)}
        if len(lone) == len(free) == 1:
            lone[0].names = (free.pop(),)
            self.assumed.append(f"{lone[0].spans[0].text} is the range of {lone[0].names[0]}")

    def unused(self) -> list[Binding]:
        return [binding for binding in self._bindings if binding not in self._names]

    def affinity(self, binding: Binding, call: str) -> float:
        """How alike the call's symbols are to those that are defined beside `binding`."""
        beside = {name for b in self._bindings if b.clause == binding.clause for name in b.names}
        own = set(Call(call).symbols)
        return len(beside & own) / len(beside | own) if own & set(binding.names) else 0

    def _enter(self, binding: Binding) -> dict[str, str]:
        """Its names in the table."""
        if binding not in self._names:
            taken = {name for key in self.table for name in key.split(",")}
            names, number = dict(zip(binding.names, binding.names, strict=True)), 1
            while taken & {*names.values()}:
                number += 1
                names = {name: f"{name.rstrip('_')}_{number}" for name in names}
            self._names[binding] = names
            options = list(dict.fromkeys(tuple(map(int, option)) for option in binding.options))
            self.table[",".join(names.values())] = (
                f"{binding.ends[0]}..{self._largest(binding.ends[1])}"
                if binding.ends
                else [list(option) if len(names) > 1 else option[0] for option in options]
            )
            binding.mark()
        return self._names[binding]

    def _assume(self, name: str, call: str) -> str:
        is_flat = re.search(rf"^\w+\(\W*\w+\[{name}\]", call)
        if name not in self.table:
            self.table[name] = f"1..{self._flat_most if is_flat else _ASSUMED}"
            self.assumed.append(f"{name} = {self.table[name]}")
        return name

    def bound(self, call: str, forced: Binding | None = None) -> str:
        """The call with the table's names. K=1~L becomes min(K,L)."""

        def named(name: str) -> str:
            found = [binding for binding in self._bindings if name in binding.names]
            if not found:
                return self._assume(name, call)
            binding = max(found, key=lambda b: (b is forced, self.affinity(b, call)))
            own, high = self._enter(binding)[name], binding.ends[1] if binding.ends else "0"
            factors = (x if x.isdigit() else named(x) for x in high.split("*"))
            return own if high.isdigit() else f"min({own},{'*'.join(factors)})"

        text = _renamed(call, {name: named(name) for name in Call(call).symbols})
        return re.sub(r"min\(min\((\w+),(\w+)\),\2\)", r"min(\1,\2)", text)

    def sample(self) -> dict[str, int]:
        """The largest of each, which tells shapes apart better than the smallest would."""
        sizes: dict[str, int] = {}
        for key, value in self.table.items():
            last = int(value.partition("..")[2]) if isinstance(value, str) else value[-1]
            sizes |= dict(
                zip(key.split(","), last if isinstance(last, list) else [last], strict=True)
            )
        return sizes
