"""Chooses the cases for a call: the corners of its ranges, an awkward shape and a typical one."""

import bisect
import dataclasses
import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence

import torch

from eaves.qualify.costs import Cost, cost_of
from eaves.qualify.workload import Choice, Range, Symbols
from eaves.spec import SPECS
from eaves.spec.calls import Call, CallError, Case

# Corners and awkward shapes test indexing, which does not need the whole budget.
_CORNER_SHARE = 64
_AWKWARD_BYTES = 600_000

_MOST_VALUES = 1 << 16

Sizes = dict[str, int]
Fits = Callable[[Cost], bool]


@dataclasses.dataclass(frozen=True)
class Pick:
    kind: str
    """"corner", "awkward", "typical" or "limit". The typical case is the one that is timed."""

    case: Case


def _values(items: Iterable[object]) -> Iterator[object]:
    for item in items:
        yield from _values(item) if isinstance(item, list) else [item]


def case_of(call: Call, dtype: torch.dtype, sizes: Sizes) -> Case:
    """One that is small enough to plan and to print, which a short call does not ensure."""
    try:
        case = call.case(dtype, sizes)
        values = _values([*case.args, *case.kwargs.values()])
        if any(True for _ in itertools.islice(values, _MOST_VALUES, None)):
            raise CallError(f"in {call.text!r}: expected at most {_MOST_VALUES:,} values, got more")
        str(case)
    except CallError:
        raise
    except (ValueError, RecursionError):
        raise CallError(f"in {call.text!r}: a number or a list is too large to print") from None
    return case


def _within(budget: int) -> Fits:
    return lambda cost: cost.size <= budget


def _at(group: Symbols, position: float, tidy: Callable[[int], int] = int) -> Sizes:
    """The sizes `position` of the way from the smallest to the largest, on a logarithmic scale."""
    if isinstance(group, Choice):
        options = sorted(group.options, key=math.prod)
        return dict(zip(group.names, options[round(position * (len(options) - 1))], strict=True))
    low = max(group.low, 1)
    size = tidy(round(low * (max(group.high, 1) / low) ** position))
    size = group.low if position == 0 else group.high if position == 1 else size
    return {group.names[0]: min(max(size, group.low), group.high)}


def _round(size: int) -> int:
    """Keeps five leading bits, and the factor of 8 or 64 that sizes in models tend to have."""
    unit = max(1 << max(size.bit_length() - 5, 0), 64 if size >= 256 else 8 if size >= 16 else 1)
    return size - size % unit


def _odd(size: int) -> int:
    return size | 1


def _awkward_option(group: Choice) -> Sizes:
    """The option with the fewest factors of two."""
    best = min(group.options, key=lambda option: (sum(n & -n for n in option), math.prod(option)))
    return dict(zip(group.names, best, strict=True))


def _groups_of(call: Call, symbols: Sequence[Symbols]) -> list[Symbols]:
    used = set(call.symbols)
    return [group for group in symbols if used.intersection(group.names)]


def most_picks(call: Call, symbols: Sequence[Symbols]) -> int:
    groups = _groups_of(call, symbols)
    return 3 + sum(len(group.options) if isinstance(group, Choice) else 1 for group in groups)


class _Picker:
    def __init__(self, call: Call, symbols: Sequence[Symbols], dtype: torch.dtype) -> None:
        self.call, self.dtype = call, dtype
        self.groups = _groups_of(call, symbols)
        self.smallest = {k: n for group in self.groups for k, n in _at(group, 0).items()}

    def case(self, sizes: Sizes) -> Case:
        return case_of(self.call, self.dtype, self.smallest | sizes)

    def grow(
        self, groups: Sequence[Symbols], fixed: Sizes, fits: Fits, tidy: Callable[[int], int]
    ) -> Case:
        """Moves `groups` up together for as long as the case fits."""

        def case_at(position: float) -> Case:
            return self.case(
                fixed | {k: n for g in groups for k, n in _at(g, position, tidy).items()}
            )

        low, high = 0.0, 1.0
        if fits(cost_of(case_at(high))):
            return case_at(high)
        for _ in range(12):
            middle = (low + high) / 2
            low, high = (middle, high) if fits(cost_of(case_at(middle))) else (low, middle)
        return case_at(low)

    def picks(self, budget: int, timed: bool) -> Iterator[Pick]:
        ranges = [group for group in self.groups if isinstance(group, Range)]
        choices = [group for group in self.groups if isinstance(group, Choice)]
        yield Pick("corner", self.case({}))
        for ranged in ranges:
            yield Pick("corner", self.grow([ranged], {}, _within(budget // _CORNER_SHARE), int))
        for choice in choices:
            for option in choice.options:
                yield Pick("corner", self.case(dict(zip(choice.names, option, strict=True))))
        awkward = {k: n for group in choices for k, n in _awkward_option(group).items()}
        yield Pick(
            "awkward", self.grow(ranges, awkward, _within(min(budget, _AWKWARD_BYTES)), _odd)
        )
        if timed:
            middle = {k: n for group in choices for k, n in _at(group, 0.5).items()}
            typical = self.grow(ranges, middle, _within(budget), _round)
            if not budget / 2 < cost_of(typical).size <= budget:
                others = [typical, self.grow(self.groups, {}, _within(budget), _round)]
                others.append(self.grow(ranges, {}, _within(budget), _round))
                typical = max(
                    others, key=lambda case: (size := cost_of(case).size) * (size <= budget)
                )
            yield Pick("typical", typical)


def pick(
    call: Call, symbols: Sequence[Symbols], dtype: torch.dtype, budget: int, timed: bool
) -> list[Pick]:
    """Distinct cases. Ranges are cut to fit `budget` bytes a tensor; listed sizes may exceed it."""
    return list(
        {str(p.case): p for p in _Picker(call, symbols, dtype).picks(budget, timed)}.values()
    )


def at_least(
    call: Call, symbols: Sequence[Symbols], dtype: torch.dtype, least: int
) -> list[Symbols]:
    """With the widest range cut short, so that no case's largest tensor is under `least` bytes."""
    picker = _Picker(call, symbols, dtype)
    ranges = [group for group in picker.groups if isinstance(group, Range)]
    if not (least and ranges):
        return list(symbols)
    widest = max(ranges, key=lambda group: group.high / max(group.low, 1))
    sizes = range(widest.low, widest.high)
    short = bisect.bisect_left(
        sizes, least, key=lambda size: cost_of(picker.case({widest.names[0]: size})).largest
    )
    cut = dataclasses.replace(widest, low=widest.low + short)
    return [cut if group is widest else group for group in symbols]


def limit(call: Call, symbols: Sequence[Symbols], dtype: torch.dtype, fits: Fits) -> Pick:
    """The far corner of all ranges, or the largest case on the way there that fits."""
    picker = _Picker(call, symbols, dtype)
    # Odd sizes leave tails, and carry a case just past a power of two rather than just short of it.
    return Pick("limit", picker.grow(picker.groups, {}, fits, _odd))


def thin(call: Call, symbols: Sequence[Symbols], dtype: torch.dtype, budget: int) -> list[Case]:
    """For each symbol, the largest case that fits with that one at its smallest."""
    picker = _Picker(call, symbols, dtype)
    others = ([g for g in picker.groups if g is not group] or [group] for group in picker.groups)
    cases = (picker.grow(groups, {}, _within(budget), _odd) for groups in others)
    return list({str(case): case for case in cases}.values())


def anywhere(
    call: Call, symbols: Sequence[Symbols], dtype: torch.dtype, budget: int, rng: random.Random
) -> Case:
    """A random case of about `budget` bytes a tensor, or as near as the ranges come to that. Half
    of them have odd sizes."""
    picker, fits = _Picker(call, symbols, dtype), _within(budget)
    tidy, reads = rng.choice((_odd, _round)), SPECS[call.name].reads

    def draw() -> Case:
        # Two ranges grow until the case fits no more. The other symbols stand anywhere.
        groups = rng.sample(picker.groups, len(picker.groups))
        grown = [group for group in groups if isinstance(group, Range)][:2]
        fixed = {k: n for group in groups for k, n in _at(group, rng.random(), tidy).items()}
        return picker.grow(grown, fixed, fits, tidy)

    def distance(case: Case) -> float:
        cost = cost_of(case)  # A lookup reads only as much of its table as it writes.
        size = min(cost.size, reads * cost.results) if reads else cost.size
        return abs(math.log(max(size, 1) / budget))

    found = [picker.grow(picker.groups, {}, fits, tidy)]
    for _ in range(6):
        found.append(draw())
        if distance(found[-1]) < math.log(1.5):
            return found[-1]
    return min(found, key=distance)
