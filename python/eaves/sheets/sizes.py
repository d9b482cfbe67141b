"""Shape forms, and the values of their symbols. Text is matched and rebuilt, never evaluated."""

import contextlib
import dataclasses
import functools
import itertools
import keyword
import math
import re
from collections.abc import Iterator

from eaves.qualify.errors import InputError
from eaves.qualify.workload import MOST
from eaves.sheets.text import Span, Text
from eaves.spec.calls import RESERVED

_NAME = r"[A-Za-z][A-Za-z0-9_]*"
_GROUPED = r"\d{1,3}(?:,\d{3})+(?!\d)"
_FACTOR = (
    rf"(?:\d+\s*(?:\^|\*\*)\s*\d+|\d+\.\d+(?:[eE]-?\d+)?|\d+[eE][-+]?\d+|{_GROUPED}|\d*{_NAME}|\d+)"
)
_TERM = rf"-?{_FACTOR}(?:\s*\*\s*{_FACTOR}){{0,4}}"
_TO = r"\s*(?:~|\.{2,3}|-|to\b|到|至)\s*"
_ITEM = rf"{_TERM}(?:{_TO}{_TERM})?"
_END = r"(?![A-Za-z0-9_^*%万亿]|\s*[~=]|[-.]\d|\.\.|,\d{3})"
_OR = r"\s*(?:[/、,|或]|or\b)\s*"
_SERIES = rf"{_ITEM}(?:{_OR}(?=-?\d){_ITEM})*{_END}"
_VALUES = rf"\{{[^{{}}]*\}}|\[[^\[\]]*\]|{_SERIES}|'\w+'|\"\w+\""
_WORDS = {"复制因子": "factor", "因子": "factor", "倍数": "factor", "维度": "dim"}
_NAMES = rf"(?<![A-Za-z0-9_.])(?:{_NAME}|{'|'.join(_WORDS)})(?:\s*[/,]\s*{_NAME}){{0,5}}"
_IS = r"\s*(?:=|:|∈|\bin\b)\s*"

_CHAIN = r"(?:\b[A-Z]\s*=\s*(?=[A-Z]\s*=)){0,5}"  # H=W=224

_BINDING = re.compile(rf"({_CHAIN}{_NAMES})({_IS})({_VALUES})", re.ASCII)
_PAIRING = re.compile(
    rf"[(\[]({_NAMES})[)\]]{_IS}\{{?((?:\s*[(\[][\d\s,^]+[)\]](?:{_OR})?)+)\s*\}}?", re.ASCII
)
_TUPLE = re.compile(rf"\((?:\s*(?:{_NAME}\s*=\s*)?\d+(?:/\d+)*\s*(?:,|(?=\)))){{2,6}}\)", re.ASCII)
_BOUNDS = re.compile(
    rf"(?<![\w.^])(?:({_TERM})\s*(<=?)\s*)?({_NAME})\s*([<>]=?)\s*({_TERM}){_END}", re.ASCII
)
_INCLUDED = re.compile(
    rf"[,\s(]*(?:包含|包括|incl\w*\.?)\s*(?:基准)?(\d+(?:(?:{_OR}|\s*and\s*|[和与])\d+)*){_END}",
    re.ASCII,
)
_COUNT = re.compile(
    rf"(?<![\w.^~])(\d+(?:{_TO}\d+)?)\s*(?:[份个](?:张量|tensor)|tensors|inputs)", re.ASCII
)
_LONE_RANGE = re.compile(rf"(?<![\w.^~=])(?=\d){_TERM}{_TO}(?=\d){_TERM}{_END}", re.ASCII)
_UNIT = r"(\d+(?:\.\d+)?)\s*([KMGT]i?)?B(?![A-Za-z])"
_BYTES = re.compile(
    rf"(?:输出总量|总量|实际搬运)?(?<![\w.])(?:{_UNIT}{_TO}|<=\s*|up to\s*)"
    r"(\d+(?:\.\d+)?)\s*([KMGT]i?)B",
    re.ASCII,
)

_AXIS = re.compile(r"\d*[A-Za-z]\w*|\d+(?:\^\d+)?|[-+*/]", re.ASCII)
_BRACKETS = r"\[(?:[^\[\]]|\[[^\[\]]*\])*\]"
_SIDE = r"(?:\d+|[A-Z]\w?)"
_ANY_FORM = re.compile(
    rf"{_BRACKETS}|\([^()]*,[^()]*\)|(?<![\w=~^])(?:{_SIDE}(?:\s*[x*]\s*{_SIDE})+|[BN][A-Z]{{2,4}})(?!\w)|^[\d,\s]+$",
    re.ASCII,
)
_LAYOUT = re.compile(r"(?!.*(.).*\1)[BN][CDHLNSTW]{2,4}")
_MOST_OPTIONS = 256
_MOST_BINDINGS = 100


def symbol(name: str) -> str:
    """Its name in a call, where T is a dtype."""
    return f"{name}_" if name in RESERVED or name == "min" or keyword.iskeyword(name) else name


@dataclasses.dataclass(eq=False)
class Binding:
    """The values of one name, or of several that go together."""

    names: tuple[str, ...]
    """The name is empty for a range that stands alone."""
    spans: list[Span]
    options: list[tuple[str, ...]] = dataclasses.field(default_factory=list)
    ends: tuple[str, str] | None = None
    """Of a range, in place of `options`. The upper one may be a product of symbols."""

    @property
    def literals(self) -> list[str]:
        return list(self.ends or (option[0] for option in self.options))

    @functools.cached_property
    def clause(self) -> tuple[Text, int]:
        cell, start = self.spans[0].cell, self.spans[0].start
        return cell, len(re.findall(r"[;。\n]|\.\s", cell.text[:start]))

    def mark(self) -> None:
        for span in self.spans:
            span.mark()


def _is_one_number(text: str, ends_range: bool) -> bool:
    """Whether its commas mark thousands, beyond doubt. 128,256 is a vocabulary, or two widths."""
    groups = text.split(",")
    if any(group.startswith("0") for group in groups[1:]) or int("".join(groups)) % 1024 == 0:
        return True
    return ends_range and not all(int(group).bit_count() == 1 for group in groups)


def _factor(text: str, cell: Text, ends_range: bool = False) -> str:
    if re.fullmatch(_GROUPED, text):
        if not _is_one_number(text, ends_range):
            raise cell.ambiguous(text, f"write {text.replace(',', '')}, or {{{text}}} for several")
        text = text.replace(",", "")
    if re.fullmatch(r"0\d\d", text):
        raise cell.ambiguous(f"the size {text}", "leave thousands separators out of lists")
    if power := re.fullmatch(r"(\d+)\s*(?:\^|\*\*)\s*(\d+)", text):
        return str(min(int(power[1][:20]) ** min(int(power[2][:20]), 64), MOST))
    if text.isdigit():
        return str(min(int(text[:20]), MOST))
    if re.fullmatch(r"\d+(\.\d+)?[eE]\+?\d", text) and float(text).is_integer():
        return str(min(int(float(text)), MOST))
    if product := re.fullmatch(rf"(\d*)({_NAME})", text):
        if re.fullmatch(r"\d+[eE]\d+", text):
            return text
        return f"{int(product[1][:20])}*{symbol(product[2])}" if product[1] else symbol(text)
    return text


def _term(text: str, cell: Text, ends_range: bool = False) -> str:
    factors = [_factor(f, cell, ends_range) for f in re.findall(_FACTOR, text, re.ASCII)]
    is_number = all(map(str.isdigit, factors))
    return "-" * text.startswith("-") + (
        str(min(math.prod(map(int, factors)), MOST)) if is_number else "*".join(factors)
    )


def _bindings(name: str, values: str, spans: list[Span], is_member: bool = False) -> list[Binding]:
    """One for the single values, and one for each range. None if some value is not understood."""
    cell, inner = spans[0].cell, values.strip("{}[] ")
    if values[0] in "'\"":
        return [Binding((name,), spans, [(values[1:-1],)])]
    if values[0] in "{[":
        # Commas mark thousands only where something else parts the items.
        is_spaced = re.search(r",\s|[、;]", inner) and re.search(r"\d,\d{3}\b", inner)
        items = re.split(r"\s*(?:,\s+|[、;])\s*" if is_spaced else rf"{_OR}|\s*;\s*", inner)
    else:
        items = re.findall(rf"(?:^|{_OR})({_ITEM})", inner, re.ASCII)
    if values[0] == "[" and len(items) == 2 and all(re.fullmatch(r"[\d^,]+", x) for x in items):
        if not is_member:
            raise cell.ambiguous(
                f"{name}={values}", "write a~b for a range, or {a,b} for two sizes"
            )
        items = ["~".join(items)]
    found = [Binding((name,), spans)]
    for item in items[:_MOST_OPTIONS]:
        if re.fullmatch(_TERM, item, re.ASCII):
            found[0].options.append((_term(item, cell),))
        elif ends := re.fullmatch(rf"({_TERM}){_TO}({_TERM})", item, re.ASCII):
            low, high = (_term(end, cell, True) for end in ends.groups())
            if low.isdigit() and high.isdigit() and int(low) > int(high):
                raise cell.ambiguous(f"the range {item}", "write its smaller end first")
            found.append(Binding((name,), spans, ends=(low, high)))
        else:
            return []
    return [b for b in found if b.literals] if len(items) <= _MOST_OPTIONS else []


class Sizes:
    """All that a row's cells say in numbers."""

    def __init__(self, shape: Text, ranges: Text, *others: Text) -> None:
        self.bindings: list[Binding] = []
        self.bytes: tuple[int, int, Span] | None = None
        self.groups: list[Group] = []
        self._taken: dict[Text, list[range]] = {}
        self._unnamed = 0
        for cell in (ranges, shape, *others):
            self._read_bytes(cell)
            self._read_pairings(cell, cell is not shape)
            self._read_bindings(cell, cell is shape)
            self._read_bounds(cell)
        self._read_forms(shape, _ANY_FORM, True)
        self._read_forms(ranges, re.compile(_BRACKETS), False)
        for cell in (ranges,) if self.groups else (ranges, shape):
            for match in self._free(cell, _LONE_RANGE):
                with contextlib.suppress(InputError):  # It may be a date, or anything else.
                    self.bindings += _bindings("", match[0], [Span(cell, *match.span())])
        if len(self.bindings) > _MOST_BINDINGS:
            place = self.bindings[_MOST_BINDINGS].spans[0].cell.place
            raise InputError(f"{place}: expected at most {_MOST_BINDINGS} ranges and sets in a row")

    def _free(self, cell: Text, pattern: re.Pattern[str]) -> Iterator[re.Match[str]]:
        """Matches in what nothing else has taken."""
        text = list(cell.text)
        for taken in self._taken.get(cell, ()):
            text[taken.start : taken.stop] = "\0" * len(taken)
        return pattern.finditer("".join(text))

    def _take(self, cell: Text, start: int, end: int) -> Span:
        self._taken.setdefault(cell, []).append(range(start, end))
        return Span(cell, start, end)

    def _read_bytes(self, cell: Text) -> None:
        for match in itertools.islice(self._free(cell, _BYTES), self.bytes is None):
            low, high = (
                min(
                    int(float((number or "0")[:20]) * 1024 ** " KMGT".index((unit or " ")[0])), MOST
                )
                for number, unit in (match.group(1, 2), match.group(3, 4))
            )
            if low <= high:
                self.bytes = low, high, self._take(cell, *match.span())

    def _read_pairings(self, cell: Text, has_tuples: bool) -> None:
        for match in self._free(cell, _PAIRING):
            names = tuple(map(symbol, re.findall(_NAME, match[1])))
            tuples = re.findall(r"[(\[]([^)\]]*)", match[2])
            options = [tuple(_term(x.strip(), cell) for x in t.split(",")) for t in tuples]
            if len({*names}) == len(names) and all(len(o) == len(names) for o in options):
                self.bindings.append(Binding(names, [self._take(cell, *match.span())], options))
        # As in (V=10,D=512/1024); (2304,1024): the first names the places of those that follow.
        paired = None
        for match in self._free(cell, _TUPLE) if has_tuples else ():
            items = [item.rpartition("=") for item in match[0][1:-1].split(",")]
            names = tuple(symbol(name.strip()) for name, _, _ in items)
            if (
                all(names)
                and len({*names}) == len(names)
                and (paired is None or paired.names != names)
            ):
                self.bindings.append(paired := Binding(names, []))
            if (
                paired
                and len(names) == len(paired.names)
                and all(a in ("", b) for a, b in zip(names, paired.names, strict=True))
            ):
                sets = (
                    [_term(x.strip(), cell) for x in values.split("/")] for _, _, values in items
                )
                paired.options += itertools.islice(itertools.product(*sets), _MOST_OPTIONS)
                paired.spans.append(self._take(cell, *match.span()))

    def _read_bindings(self, cell: Text, has_forms: bool) -> None:
        for match in self._free(cell, _BINDING):
            names, link, values = match.groups()
            is_form = values[0] == "[" and (
                has_forms or re.search("[A-Za-z]", values) or "shape" in names.lower()
            )
            is_label = link.strip() != "=" and re.match(r"[A-Za-z]", values)
            if is_form or is_label or re.search(r"\[[^\]]*$", cell.text[: match.start()]):
                continue
            shared = [Span(cell, match.end(1), match.end())]
            included = _INCLUDED.match(cell.text, match.end())
            for name in re.finditer(r"[^\s/,=]+", names):
                spans = [Span(cell, *(match.start() + at for at in name.span())), *shared]
                own = _WORDS.get(name[0]) or symbol(name[0])
                self.bindings += _bindings(own, values, spans, link.strip() in ("∈", "in"))
                if included:
                    more = ", ".join(re.findall(r"\d+", included[1]))
                    self.bindings += _bindings(
                        own, f"{{{more}}}", [Span(cell, included.start() + 1, included.end())]
                    )
            self._take(cell, *match.span())
        for match in self._free(cell, _COUNT):
            self.bindings += _bindings("tensors", match[1], [self._take(cell, *match.span())])

    def _read_bounds(self, cell: Text) -> None:
        """An inequality narrows a range, or makes one."""
        for match in self._free(cell, _BOUNDS):
            before, first, name, second, after = match.groups()
            bounds = [(second, _term(after, cell, True))]
            bounds += [(first.replace("<", ">"), _term(before, cell, True))] if before else []
            given = [b for b in self.bindings if b.names == (symbol(name),)]
            ends = given[-1].ends if given else ("1", str(MOST))
            if not (ends and all(x.isdigit() for x in (*ends, *(value for _, value in bounds)))):
                continue
            low = max(
                [int(ends[0])] + [int(n) + (sign == ">") for sign, n in bounds if ">" in sign]
            )
            high = min(
                [int(ends[1])] + [int(n) - (sign == "<") for sign, n in bounds if "<" in sign]
            )
            if low <= high < MOST:
                if not given:
                    self.bindings += (given := [Binding((symbol(name),), [])])
                given[-1].ends = str(low), str(high)
                given[-1].spans = [*given[-1].spans, self._take(cell, *match.span())]

    def _axis(self, text: str, span: Span) -> str | None:
        """An expression in a call's notation. A range or a set in its place gains a symbol."""
        name, _, values = text.rpartition("=")
        is_open = text in ("-1", "?", "*", "...", "None")
        if name or is_open or re.fullmatch(rf"\{{.*\}}|\d[\d^]*{_TO}\d[\d^]*", text):
            if not name:
                self._unnamed += 1
                name = f"S{self._unnamed}"
            if not re.fullmatch(_NAME, name := name.strip()) or not values.strip():
                return None
            found = [] if is_open else _bindings(symbol(name), values.strip(), [span])
            self.bindings += found
            return symbol(name) if found or is_open else None
        tokens = _AXIS.findall(text)
        is_sound = "".join(tokens) == text.replace(" ", "") and len(tokens) % 2 and len(tokens) < 16
        if not (is_sound and all((x in "+-*/") == bool(i % 2) for i, x in enumerate(tokens))):
            return None
        return "".join(
            x.replace("/", "//") if i % 2 else _factor(x, span.cell) for i, x in enumerate(tokens)
        )

    def _form(self, span: Span) -> "Form | None":
        text = span.text
        if text[0] in "[(":
            inner = text[1:-1].strip().removesuffix(",")
            items = re.split(r"[,、](?![^{]*\})", inner) if inner else []
            if len(items) == 1 and re.fullmatch(r"\d+(\s*x\s*\d+)+", inner):
                items = inner.split("x")
        elif text.isalpha() and "x" not in text:
            items = list(text) if _LAYOUT.fullmatch(text) else ["!"]
        else:
            items = re.split(r"[x*,]", text)
        axes = [self._axis(item.strip(), span) for item in items]
        return None if None in axes or len(axes) > 12 else Form([x for x in axes if x], span)

    def _read_forms(self, cell: Text, pattern: re.Pattern[str], is_shape_column: bool) -> None:
        group: Group | None = None
        end, parting = 0, "[→↔]" if is_shape_column else "[;。=]"
        for match in self._free(cell, pattern):
            form = self._form(Span(cell, *match.span()))
            between, end = cell.text[end : match.start()], match.end()
            if form is None:
                continue
            form.label = (
                re.split(r"[;,、。]", between)[-1] + re.split(r"[;,、。\[]", cell.text[end:])[0]
            )
            is_other = re.search(r"或|、|\bor\b|\n|^\s*/\s*$", between, re.ASCII)
            if group and re.search(r"[→↔][^;,]*$", between):
                group.results.append(form)
                group.goes_back = "↔" in between
            elif group and not (group.results or is_other or re.search(parting, between)):
                group.inputs.append(form)
            else:
                # In "x[B,D]; m[B,1] or [1,D]", only the last operand has a choice.
                kept = group.inputs[:-1] if group and is_other and is_shape_column else []
                self.groups.append(group := Group([form], kept, is_shape_column))


@dataclasses.dataclass(eq=False)
class Form:
    axes: list[str]
    span: Span | None = None
    label: str = ""
    """The words on either side."""

    def mark(self) -> None:
        if self.span:
            self.span.mark()


@dataclasses.dataclass
class Group:
    """Forms that stand together: one call's operands, or several calls'."""

    inputs: list[Form]
    leading: list[Form] = dataclasses.field(default_factory=list)
    """The operands that a lone form shares with the group before."""
    is_main: bool = True
    results: list[Form] = dataclasses.field(default_factory=list)
    goes_back: bool = False
    """Whether the arrow to its results has two heads."""
