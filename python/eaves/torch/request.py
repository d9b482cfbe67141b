"""A Step and its values in the types that PyTorch's operators take: a text, tensors and sizes."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import SymBool, SymFloat, SymInt, Tensor

from eaves._lists import list_lengths, with_lists
from eaves._ops import OPERATORS
from eaves.torch.step import Step

#: A result's axes from the outermost in, and its dtype.
Form = tuple[list[int], str]


def _pack(x: Any, tensors: list[Tensor], places: dict[int, int], sizes: list[SymInt]) -> Any:
    """`places` gives each tensor's first position, by its id."""
    if isinstance(x, Tensor):
        if places.setdefault(id(x), len(tensors)) == len(tensors):
            tensors.append(x)
        return {"tensor": places[id(x)]}
    if isinstance(x, SymInt):
        sizes.append(x)
        return {"size": len(sizes) - 1}
    if isinstance(x, torch.dtype):
        return {"dtype": str(x).removeprefix("torch.")}
    if isinstance(x, list | tuple):
        return [_pack(item, tensors, places, sizes) for item in x]
    return bool(x) if isinstance(x, SymBool) else float(x) if isinstance(x, SymFloat) else x


@dataclasses.dataclass(frozen=True)
class Request:
    step: Step
    values: tuple[Any, ...]
    forms: Sequence[Form] = ()

    def packed(self, known: Sequence[Tensor] = ()) -> tuple[str, list[Tensor], list[SymInt]]:
        """Tensors that are `known` are left out of the list, and counted before it."""
        tensors = list(known)
        places = {id(x): i for i, x in reversed(list(enumerate(known)))}
        sizes: list[SymInt] = []
        step = self.step
        lengths = list_lengths(OPERATORS[step.op.name], step.op)
        head = [step.op.name, lengths, step.direction, step.chosen, step.results]
        text = json.dumps([*head, self.forms, _pack(self.values, tensors, places, sizes)])
        return text, tensors[len(known) :], sizes

    @staticmethod
    def unpacked(text: str, tensors: Sequence[Tensor], sizes: Sequence[Any]) -> "Request":
        def unpack(item: dict[str, Any]) -> Any:
            ((kind, key),) = item.items()
            return (
                getattr(torch, key)
                if kind == "dtype"
                else (tensors if kind == "tensor" else sizes)[key]
            )

        name, lengths, direction, chosen, results, forms, values = json.loads(
            text, object_hook=unpack
        )
        op = with_lists(OPERATORS[name], tuple(lengths)) if lengths else OPERATORS[name]
        return Request(Step(op, direction, tuple(chosen), results), tuple(values), forms)
