"""Turns one requirement into a workload's row."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import torch

from eaves._ops import OPERATORS
from eaves.qualify.costs import SPEC_ERRORS
from eaves.sheets import kinds, names
from eaves.sheets.layout import Entry
from eaves.sheets.recipes import Given, recipe_for
from eaves.sheets.sizes import Form, Group, Sizes
from eaves.sheets.symbols import Symbols
from eaves.sheets.text import is_filler
from eaves.spec import SPECS
from eaves.spec.calls import DTYPES, Call, CallError
from eaves.spec.samples import shapes_of
from eaves.spec.sizing import results_of

_ASSUMED_AXES = ["AD", "D", "AD", "BLD", "NCHW"]
_STRIDED = r"strided|non.?contiguous|(连续和)?非连续"
_MOST_CALLS = 200


def _literal(text: str, default: object) -> str:
    """An option's value in a call's notation."""
    if text.lower().rstrip("_") in ("true", "false", "none") and not isinstance(default, str):
        return text.rstrip("_").capitalize()
    return repr(text.removesuffix("_")) if re.match(r"[A-Za-z]", text) else text


def _symbols_of(form: Form) -> list[str]:
    return Call(f"f({','.join(form.axes)})").symbols


class _Reader:
    def __init__(self, entry: Entry, dtypes: list[str]) -> None:
        cells = [entry.cells[role] for role in ("shape", "ranges", "operator", "interfaces")]
        self.sizes = sizes = Sizes(*cells)
        smallest = min(DTYPES[name].itemsize for name in dtypes)
        self.symbols = Symbols(sizes.bindings, sizes.bytes and max(sizes.bytes[1] // smallest, 1))
        self.given = Given(cells, sizes, dtypes)
        self.groups = list(self._groups())
        self.calls: dict[str, bool] = {}
        """With the sheet's symbols, and whether each is timed."""
        self._results: list[tuple[str, Form]] = []

    def _groups(self) -> Iterator[Group]:
        """A form among the ranges counts if it has sizes, or if all around it is understood."""
        groups = self.sizes.groups
        forms = [form for group in groups for form in group.inputs]
        if self.symbols.defines("E") and not any("E" in _symbols_of(form) for form in forms):
            groups = [*groups, Group([Form(["E"])], is_main=False)]
        for group in groups:
            has_sizes = all(self.symbols.defines(n) for x in group.inputs for n in _symbols_of(x))
            is_clear = all(is_filler(form.label) for form in group.inputs)
            if group.is_main or is_clear or (has_sizes and any(map(_symbols_of, group.inputs))):
                yield group

    def _assumed_group(self, ranks: range) -> Group:
        """Where no form suits the operator: the symbols that the row defines, or made-up ones."""
        defined = list(
            dict.fromkeys(n for b in self.symbols.unused() for n in b.names if n[:1].isupper())
        )
        has_count = any(binding.names == ("",) for binding in self.symbols.unused())
        rank = min(max(1 if has_count else 2, ranks.start), ranks[-1])
        axes = (
            defined
            if len(defined) in ranks and defined and not self.groups
            else list(_ASSUMED_AXES[min(rank, 4)])
        )
        self.given.assumed.append(f"the shape [{','.join(axes)}]")
        return Group([Form(axes)])

    def _with_options(self, call: str) -> Iterator[str]:
        """With the first value of each option that the row sets, and then with each other one."""
        parsed = Call(call)
        case = parsed.case(torch.float32, dict.fromkeys(parsed.symbols, 64))
        options = {
            p.name: [_literal(text, p.default) for text in values]
            for p in OPERATORS[case.name].parameters[len(case.args) :]
            if p.name not in case.kwargs
            and "tensor" not in p.type
            and p.name not in ("dim", "dtype")
            if (values := self.given.option(p.name))
        }
        first = {name: values[0] for name, values in options.items()}
        for chosen in (
            first,
            *(first | {k: x} for k, values in options.items() for x in values[1:]),
        ):
            yield call[:-1] + "".join(f", {name}={value}" for name, value in chosen.items()) + ")"

    def _strided(self, call: str) -> Iterator[str]:
        """With the last tensor of values taken from a larger one."""
        found = list(re.finditer(r"\b(T|b?float\d+)\[([^\[\]]+)\](?!\.)", call))
        if found and self.given.says(_STRIDED):
            match = found[-1] if call.startswith("copy") else found[0]
            axes = re.split(r",(?![^(]*\))", match[2])
            steps = ("*".join(["2", *(f"({n})" for n in axes[i + 1 :])]) for i in range(len(axes)))
            tensor = f"{match[0]}.strides({','.join(steps)})"
            yield call[: match.start()] + tensor + call[match.end() :]

    def _read_group(self, name: str, group: Group, is_timed: bool) -> bool:
        """Whether some form suited the operator."""
        recipe, ranks = recipe_for(name)
        forms = [*group.leading, *group.inputs] if len(group.inputs) == 1 else [*group.inputs]
        suited = False
        while forms:
            self.given.start(group, forms)
            if len(self.given.x) not in ranks:
                continue
            try:
                made = [
                    c for text in recipe(self.given) for c in self._with_options(f"{name}({text})")
                ]
            except CallError:
                continue
            if not made:
                continue
            self.given.form.mark()
            self.given.take_operands_of(made[0])
            for call in (*made, *self._strided(made[0])):
                self.calls[call] = self.calls.get(call, False) or (is_timed and call == made[0])
            self._results += [(made[0], form) for form in group.results[-1:]]
            suited = True
        return suited

    def read(self, name: str) -> None:
        suited = False
        for group in self.groups:
            suited |= self._read_group(name, group, group.is_main or not suited)
        if not suited:
            self._read_group(name, self._assumed_group(recipe_for(name)[1]), True)

    def bound_calls(self) -> dict[str, bool]:
        """A definition that no call has chosen gets a call of its own."""
        symbols = self.symbols
        calls = dict(list(self.calls.items())[:_MOST_CALLS])
        if len(calls) < len(self.calls):
            self.given.assumed.append(f"the first {_MOST_CALLS} of {len(self.calls)} calls suffice")
        symbols.name_lone_range(calls)
        bound = {symbols.bound(call): is_timed for call, is_timed in calls.items()}
        for binding in symbols.unused()[:_MOST_CALLS]:
            for name in dict.fromkeys(call.partition("(")[0] for call in calls):
                own = [call for call in calls if call.startswith(f"{name}(")]
                best = max(own, key=lambda call: symbols.affinity(binding, call))
                if symbols.affinity(binding, best):
                    bound.setdefault(symbols.bound(best, binding), False)
        for call, form in self._results:
            self._check_result(call, form)
        return bound

    def _check_result(self, call: str, form: Form) -> None:
        """A result's form is understood if it is what the call gives."""
        if call not in self.calls or not set(_symbols_of(form)) <= set(Call(call).symbols):
            return
        text = self.symbols.bound(f"{call[:-1]}, _form=[{','.join(form.axes)}])")
        with contextlib.suppress(*SPEC_ERRORS):
            case = Call(text).case(DTYPES[self.given.dtypes[0]], self.symbols.sample())
            expected = case.kwargs.pop("_form")
            if list(results_of(SPECS[case.name], shapes_of(case))[0].shape) == expected:
                form.mark()


def read(entry: Entry) -> dict[str, Any]:
    """Every key but the id."""
    cells, assumed = entry.cells, []
    found = names.resolve(cells["operator"], cells["interfaces"])
    dtypes, lacking = kinds.dtypes(cells["dtypes"])
    directions = kinds.directions(cells["directions"])
    row: dict[str, Any] = {"title": cells["operator"].raw or cells["interfaces"].raw}
    row["interfaces"] = [cells["interfaces"].raw] * bool(cells["interfaces"].raw)
    row["lacking"] = list(dict.fromkeys(found.lacking + lacking))
    if found.operators and (dtypes or not lacking):
        assumed += ["float32"] * (not dtypes)
        if found.is_backward and "backward" not in directions:
            directions.append("backward")
            assumed.append("backward, since a gradient is named")
        assumed += ["forward"] * (not directions)
        reader = _Reader(entry, dtypes or ["float32"])
        for name in found.operators:
            reader.read(name)
        calls = reader.bound_calls()
        row |= {"dtypes": dtypes or ["float32"], "directions": directions or ["forward"]}
        row["calls"] = [call for call, is_timed in calls.items() if is_timed]
        row["checks"] = [call for call, is_timed in calls.items() if not is_timed]
        row |= {"skips_invalid": True, "symbols": reader.symbols.table}
        if reader.sizes.bytes:
            low, high, span = reader.sizes.bytes
            row["bytes"] = f"{low}..{high}"
            span.mark()
        assumed += reader.given.assumed + reader.symbols.assumed
        roles = ["operator", "interfaces", "shape", "ranges", "directions", "dtypes"]
    else:  # Nothing runs, so the sizes do not matter.
        roles = ["operator", "interfaces"]
    unread = [phrase for role in roles for phrase in cells[role].unread()] + entry.strays
    row |= {"assumed": list(dict.fromkeys(assumed)), "unread": list(dict.fromkeys(unread))}
    if not (row.get("calls") or row["lacking"]):
        row["lacking"] = [f"no operator {row['title']}"]
    return {key: value for key, value in row.items() if value}
