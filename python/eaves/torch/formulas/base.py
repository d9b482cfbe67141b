"""The tables of formulas, by operator."""

from collections.abc import Callable
from typing import Any

Formula = Callable[..., Any]

#: Linear, or linear in pieces.
FLAT: set[str] = set()
#: Linear, but for the product of two arguments.
BILINEAR: dict[str, tuple[int, int]] = {}
#: Elementwise operators: the slope along each argument.
SLOPES: dict[str, tuple[Formula, ...]] = {}
#: The other operators, in terms of simpler ones.
FORMULAS: dict[str, Formula] = {}
#: Their kernels have a backward for the first result alone, so the others' is the formula's.
STATISTICS: set[str] = set()


def flat(names: str) -> None:
    FLAT.update(names.split())


def formula(names: str, function: Formula) -> None:
    FORMULAS.update(dict.fromkeys(names.split(), function))
