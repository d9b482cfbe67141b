"""Results' shapes and layouts for tensors without data, whose sizes may be symbols."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import SymFloat, SymInt, Tensor
from torch._guards import detect_fake_mode
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from eaves._core import Operator
from eaves._kinds import Shapes
from eaves.torch.request import Form
from eaves.torch.step import Step

#: Stands for a size that depends on data, while shapes are worked out.
_UNKNOWN_SIZE = 11


def _example(size: Any) -> Any:
    """The value that a symbol has now. Asking for it this way does not fix it."""
    node = size.node
    if node.hint is not None:
        return node.hint
    env = node.shape_env
    known = env.backed_var_to_val if hasattr(env, "backed_var_to_val") else env.var_to_val
    return int(node.expr.xreplace({s: known.get(s, _UNKNOWN_SIZE) for s in node.expr.free_symbols}))


def _describe(x: Any, value_of: Callable[[Any], Any]) -> Any:
    if isinstance(x, Tensor):
        shape = [int(n) if isinstance(n, Tensor) else n for n in x.shape]  # As torch.jit has it.
        return tuple(_describe(shape, value_of)), tuple(_describe(x.stride(), value_of)), x.dtype
    if isinstance(x, SymInt | SymFloat):
        return value_of(x) if isinstance(x, SymInt) else float(x)
    return [_describe(item, value_of) for item in x] if isinstance(x, list | tuple) else x


def _described(op: Operator, arguments: Sequence[Any], value_of: Callable[[Any], Any]) -> Any:
    pairs = zip(op.parameters, arguments, strict=True)
    return tuple(0 if p.name == "seed" else _describe(x, value_of) for p, x in pairs)


def _named(op: Operator, arguments: Sequence[Any]) -> dict[str, Any]:
    return {p.name: x for p, x in zip(op.parameters, arguments, strict=True)}


def _needs_data(op: Operator, arguments: Sequence[Any]) -> bool:
    named = _named(op, arguments)
    if named.get("output_size", 0) is not None:
        return False
    from eaves.spec import SPECS
    from eaves.spec.sizing import needs_data

    return needs_data(SPECS[op.name], named)


def _with_size(op: Operator, arguments: Sequence[Any], size: Any) -> tuple[Any, ...]:
    return tuple((_named(op, arguments) | {"output_size": size}).values())


def _outermost_first(strides: Sequence[int]) -> list[int]:
    if 0 in strides:
        return list(range(len(strides)))
    return sorted(range(len(strides)), key=lambda axis: -strides[axis])


def forms_of(step: Step, values: Sequence[Any]) -> list[Form]:
    """It also checks the arguments."""
    arguments = step.split(values)[0]
    if _needs_data(step.op, arguments):
        arguments = _with_size(step.op, arguments, _UNKNOWN_SIZE)
    described = _described(step.op, arguments, _example)
    if step.direction == "backward":
        chosen = [described[i] for i in step.chosen]
        found = [(x.shape, x.stride(), x.dtype) if isinstance(x, Tensor) else x for x in chosen]
    else:
        found = step.op.call(Shapes(), described)
    forms = [
        (_outermost_first(strides), str(dtype).removeprefix("torch."))
        for _, strides, dtype in found
    ]
    has_tangent = ("float", "bfloat", "complex")
    return [form for form in forms if step.direction != "jvp" or form[1].startswith(has_tangent)]


def shapes_of(step: Step, values: Sequence[Any]) -> list[Sequence[Any]]:
    """A size that depends on data becomes a new symbol: in a list, one for each result."""
    op, arguments = step.op, step.split(values)[0]
    if step.direction == "backward":
        return [arguments[i].shape for i in step.chosen]
    if not _needs_data(op, arguments):
        return _shapes(op, arguments)

    def with_new_symbol() -> list[Sequence[Any]]:
        return _shapes(op, _with_size(op, arguments, torch.library.get_ctx().new_dynamic_size()))

    first, *others = with_new_symbol()
    if op.result_type == "Tensors":
        others = [
            with_new_symbol()[i + 1] if free_unbacked_symbols(shape) else shape
            for i, shape in enumerate(others)
        ]
    return [first, *others]


def _shapes(op: Operator, arguments: Sequence[Any]) -> list[Sequence[Any]]:
    """eaves works out shapes in plain integers, so symbols go through the operator's spec. Where
    that fails, they become constants, and other sizes are compiled anew."""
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
    if op.family == "random" and op.name.endswith("_like"):
        return [arguments[0].shape]
    from eaves.spec import SPECS
    from eaves.spec.directions import Problem

    spec, named = SPECS[op.name], _named(op, arguments)
    named |= {k: int(x) for k, x in named.items() if k == "dim" and isinstance(x, SymInt)}
    if spec.shapes is not None:
        return list(spec.shapes(named))
    try:
        # A reference may hold tensors whose sizes depend on data.
        with detect_fake_mode(arguments).shape_env.ignore_fresh_unbacked_symbols():  # type: ignore[union-attr]
            results = Problem(op.name, "forward", named).call(spec.peer or spec.reference)
    except (RuntimeError, TypeError, ValueError):
        return []
    return [y.shape for y in results]
