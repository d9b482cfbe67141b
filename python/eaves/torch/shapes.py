"""Results' shapes and layouts for tensors without data, whose sizes may be symbols."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import SymFloat, SymInt, Tensor
from torch._guards import detect_fake_mode

from eaves._core import Operator
from eaves.torch.kind import Shapes
from eaves.torch.request import Form
from eaves.torch.step import Step


def _example(size: Any) -> Any:
    """The value that a symbol has now. Asking for it this way does not fix it."""
    return int(size) if size.node.hint is None else size.node.hint


def _describe(x: Any, value_of: Callable[[Any], Any]) -> Any:
    if isinstance(x, Tensor):
        shape = [int(n) if isinstance(n, Tensor) else n for n in x.shape]  # As torch.jit has it.
        return tuple(_describe(shape, value_of)), tuple(_describe(x.stride(), value_of)), x.dtype
    if isinstance(x, SymInt | SymFloat):
        return value_of(x) if isinstance(x, SymInt) else float(x)
    return [_describe(item, value_of) for item in x] if isinstance(x, list | tuple) else x


def _described(op: Operator, arguments: Sequence[Any], value_of: Callable[[Any], Any]) -> Any:
    def describe(name: str, x: Any) -> Any:
        if name == "repeats" and type(x) is Tensor and x.is_cpu:  # A shape depends on their data.
            return x
        return 0 if name == "seed" else _describe(x, value_of)

    return tuple(describe(p.name, x) for p, x in zip(op.parameters, arguments, strict=True))


def _outermost_first(strides: Sequence[int]) -> list[int]:
    if 0 in strides:
        return list(range(len(strides)))
    return sorted(range(len(strides)), key=lambda axis: -strides[axis])


def forms_of(step: Step, values: Sequence[Any]) -> list[Form]:
    """It also checks the arguments."""
    described = _described(step.op, step.split(values)[0], _example)
    if step.direction == "backward":
        chosen = [described[i] for i in step.chosen]
        found = [(x.shape, x.stride(), x.dtype) if isinstance(x, Tensor) else x for x in chosen]
    else:
        found = step.op.call(Shapes(), described)
    forms = [
        (_outermost_first(strides), str(dtype).removeprefix("torch."))
        for _, strides, dtype in found
    ]
    return [form for form in forms if step.direction != "jvp" or "float" in form[1]]


def shapes_of(step: Step, values: Sequence[Any]) -> list[Sequence[Any]]:
    """eaves works out shapes in plain integers, so symbols go through the operator's reference.
    Where that fails, they become constants, and other sizes are compiled anew."""
    op, arguments = step.op, step.split(values)[0]
    if step.direction == "backward":
        return [arguments[i].shape for i in step.chosen]
    symbols: list[SymInt] = []
    described = _described(op, arguments, lambda size: (symbols.append(size), _example(size))[1])  # type: ignore[func-returns-value]
    shapes = [tuple(shape) for shape, _, _ in op.call(Shapes(), described)]
    if not symbols:
        return list(shapes)
    symbolic = _by_reference(op, arguments)
    examples = [tuple(_example(n) if isinstance(n, SymInt) else n for n in s) for s in symbolic]
    if examples == shapes:
        return symbolic
    return [shape for shape, _, _ in op.call(Shapes(), _described(op, arguments, int))]


def _by_reference(op: Operator, arguments: Sequence[Any]) -> list[Sequence[Any]]:
    if op.family == "random":
        return [arguments[0].shape]
    from eaves.spec import SPECS
    from eaves.spec.directions import Problem

    spec = SPECS[op.name]
    named = {p.name: x for p, x in zip(op.parameters, arguments, strict=True)}
    named |= {k: int(x) for k, x in named.items() if k == "dim" and isinstance(x, SymInt)}
    try:
        # A reference may hold tensors whose sizes depend on data.
        with detect_fake_mode(arguments).shape_env.ignore_fresh_unbacked_symbols():  # type: ignore[union-attr]
            results = Problem(op.name, "forward", named).call(spec.peer or spec.reference)
    except (RuntimeError, TypeError, ValueError):
        return []
    return [y.shape for y in results]
