"""One direction of one operator: what autograd, vmap and the compiler each see as a unit."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

from eaves._core import Operator
from eaves._kinds import Kind


@dataclasses.dataclass(frozen=True)
class Step:
    """Its values are the operator's arguments and then the seeds.

    A backward has a grad or None for each result, and gives the `chosen` arguments' gradients.
    A JVP has a tangent for each of those, and gives the tangents of the floating results.
    """

    op: Operator
    direction: Literal["forward", "backward", "jvp"] = "forward"
    chosen: tuple[int, ...] = ()
    results: int = 1
    """How many the operator gives."""

    def split(self, values: Sequence[Any]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        seeds = {"forward": 0, "backward": self.results, "jvp": len(self.chosen)}[self.direction]
        count = len(values) - seeds
        return tuple(values[:count]), tuple(values[count:])

    def compute(self, kind: Kind, values: tuple[Any, ...]) -> list[Any]:
        if self.direction == "forward":
            return self.op.call(kind, values)
        arguments, seeds = self.split(values)
        if self.direction == "backward":
            return self.op.vjp(kind, arguments, self.chosen, seeds)
        tangents = self.op.jvp(kind, arguments, self.chosen, seeds, False)[1]
        return [y for y in tangents if y is not None]
