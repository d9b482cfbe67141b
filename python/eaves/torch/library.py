"""eaves as two operators of PyTorch's dispatcher, for torch.compile and other tracers.

`eaves::call` gives new dense tensors, in the layouts that its request names. `eaves::change` writes
to its targets. Plain eager calls use neither.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from eaves._core import Operator
from eaves.torch.autograd import Apply, floating_results
from eaves.torch.kind import TORCH, has_derivatives
from eaves.torch.request import Request
from eaves.torch.shapes import forms_of, shapes_of
from eaves.torch.step import Step

_library = torch.library.Library("eaves", "DEF")
_TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides)
_library.define("call(str request, Tensor[] tensors, SymInt[] sizes) -> Tensor[]", tags=_TAGS)
_library.define(
    "change(Tensor(a!)[] targets, str request, Tensor[] tensors, SymInt[] sizes) -> ()", tags=_TAGS
)


def packed(step: Step, values: tuple[Any, ...]) -> tuple[Any, ...]:
    """The arguments of `eaves::call`."""
    return Request(step, values, forms_of(step, values)).packed()


def call(step: Step, values: tuple[Any, ...]) -> list[Tensor]:
    return list(torch.ops.eaves.call(*packed(step, values)))


def change(op: Operator, arguments: tuple[Any, ...], targets: Sequence[Tensor]) -> None:
    """`targets` are among the arguments, or are what `out` gave."""
    torch.ops.eaves.change(list(targets), *Request(Step(op), arguments).packed(targets))


def _ready(request: Request) -> tuple[Any, ...]:
    op, values = request.step.op, list(request.values)
    for i, p in enumerate(op.parameters):
        if p.name == "seed" and isinstance(values[i], Tensor):
            values[i] = int(values[i])
    return TORCH.prepare(op, tuple(values))


def _memory(x: Tensor) -> int:
    return int(x.untyped_storage()._cdata)


def _call(text: str, tensors: list[Tensor], sizes: list[int]) -> list[Tensor]:
    request = Request.unpacked(text, tensors, sizes)
    taken = set(map(_memory, tensors))
    results = []
    for y, (order, _) in zip(
        request.step.compute(TORCH, _ready(request)), request.forms, strict=True
    ):
        if _memory(y) in taken or y.storage_offset() or not y.permute(order).is_contiguous():
            y = torch.empty_permuted(y.shape, order, dtype=y.dtype, device=y.device).copy_(y)
        taken.add(_memory(y))
        results.append(y)
    return results


def _change(targets: list[Tensor], text: str, tensors: list[Tensor], sizes: list[int]) -> None:
    request = Request.unpacked(text, targets + tensors, sizes)
    op = request.step.op
    if any(p.changed for p in op.parameters):
        op.call(TORCH, _ready(request))
    else:
        op.call_into(TORCH, _ready(request), tuple(targets))
    torch.autograd.graph.increment_version(targets)


def _fake_call(text: str, tensors: list[Tensor], sizes: list[Any]) -> list[Tensor]:
    request = Request.unpacked(text, tensors, sizes)
    device = next((x.device for x in tensors if not x.is_cpu), torch.device("cpu"))
    step = request.step
    shapes = shapes_of(step, request.values)
    if step.direction == "jvp":
        places = floating_results(step, step.split(request.values)[0], len(request.forms))
        shapes = [shapes[k] for k in places]
    pairs = zip(shapes, request.forms, strict=True)
    return [
        torch.empty_permuted(shape, order, dtype=getattr(torch, dtype), device=device)
        for shape, (order, dtype) in pairs
    ]


def _tracked_call(keys: Any, text: str, tensors: list[Tensor], sizes: list[Any]) -> Any:
    """For a recorded graph that is run with derivatives."""
    if has_derivatives(tensors):
        request = Request.unpacked(text, tensors, sizes)
        return list(Apply.apply(request.step, *request.values))
    with torch._C._AutoDispatchBelowAutograd():
        below = keys & torch._C._after_autograd_keyset
        return torch.ops.eaves.call.default.redispatch(below, text, tensors, sizes)


_library.impl("call", _call, "CompositeExplicitAutograd")
_library.impl("call", _tracked_call, "Autograd", with_keyset=True)
_library.impl("change", _change, "CompositeExplicitAutograd")
torch.library.register_fake("eaves::call", _fake_call, lib=_library)
torch.library.register_fake("eaves::change", lambda *_: None, lib=_library)
