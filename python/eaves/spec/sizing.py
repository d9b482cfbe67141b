"""Results without data, also of operators whose sizes depend on data. Those take `output_size`."""

import torch
from torch import Tensor

from eaves._kinds import Shapes
from eaves._lists import flatten, gathered
from eaves._ops import FUNCTIONS, OPERATORS
from eaves.spec.base import Arguments, Spec
from eaves.spec.directions import Problem


def needs_data(spec: Spec, arguments: Arguments) -> bool:
    """Whether the results' sizes depend on the values of a tensor."""
    deciding = (isinstance(arguments[name], Tensor) for name in spec.sized_by)
    sizes = ("output_size", "padded_size", "capacity")
    return any(deciding) and all(arguments.get(k) is None for k in sizes)


def results_of(spec: Spec, arguments: Arguments) -> list[Tensor]:
    """Without data. If their sizes depend on data that the arguments lack, those are assumed."""
    tensors = {k: x for k, x in arguments.items() if isinstance(x, Tensor)}
    assumed = {}
    if needs_data(spec, arguments):
        if not any(x.is_meta for x in tensors.values()):
            op, values = flatten(OPERATORS[spec.name], tuple(gathered(arguments).values()))
            return [
                torch.empty_strided(shape, strides, dtype=getattr(torch, dtype), device="meta")
                for shape, strides, dtype in op.call(Shapes(), values)
            ]
        assumed["output_size"] = spec.assumed_size(arguments)
    described = {k: x.to("meta") for k, x in tensors.items()}
    return Problem(spec.name, "forward", arguments).call(FUNCTIONS[spec.name], described | assumed)
