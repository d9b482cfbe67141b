"""Second derivatives, from the first derivatives of simpler operators: see formulas/."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from eaves._core import Operator
from eaves._lists import gathered
from eaves._ops import OPERATORS, ops
from eaves.torch.formulas import BILINEAR, FLAT, FORMULAS, SLOPES

Tensors = dict[int, Tensor]
Arguments = tuple[Any, ...]


def _replaced(arguments: Arguments, changes: Mapping[int, Any]) -> Arguments:
    return tuple(changes.get(i, x) for i, x in enumerate(arguments))


def _pull(
    f: Callable[[Arguments], Tensors], at: Arguments, wanted: Sequence[int], seeds: Tensors
) -> Tensors:
    """The gradients of the sum of `seeds * f(at)`."""

    def seeded(varied: Tensors) -> Tensors:
        results = f(_replaced(at, varied))
        return {k: results[k] for k in seeds}

    results, pull = torch.func.vjp(seeded, {i: at[i] for i in wanted})[:2]
    found: Tensors = pull({k: _as(seeds[k], y.dtype) for k, y in results.items()})[0]
    return found


def _as(x: Any, dtype: torch.dtype) -> Any:
    differs = isinstance(x, Tensor) and x.is_floating_point() and x.dtype != dtype
    return ops.cast(x, dtype) if differs else x


def _evaluate(op: Operator, formula: Callable[..., Any], at: Arguments) -> Tensors:
    dtypes = [x.dtype for x in at if isinstance(x, Tensor) and x.is_floating_point()]
    wide = functools.reduce(torch.promote_types, dtypes, torch.float32)
    named = {p.name: _as(x, wide) for p, x in zip(op.parameters, at, strict=True)}
    given = gathered(named)  # An empty list has no items here, and is passed as None.
    results = formula(*(given.get(p.name) for p in OPERATORS[op.name].parameters))
    return dict(enumerate(results if isinstance(results, tuple) else [results]))


def pull_by_formula(op: Operator, at: Arguments, wanted: Sequence[int], grads: Tensors) -> Tensors:
    return _pull(functools.partial(_evaluate, op, FORMULAS[op.name]), at, wanted, grads)


def hessian(
    op: Operator,
    arguments: Arguments,
    grads: Tensors,
    tangents: Tensors,
    wanted: Sequence[int],
    pull_at: Callable[[Arguments, Tensors, int], Tensor],
) -> Tensors:
    """The `wanted` gradients of the sum of `grads` times the JVP along `tangents`. Zeros are left
    out. `pull_at` is the operator's own backward."""
    if op.name in FLAT:
        return {}
    if op.name in BILINEAR:
        first, second = BILINEAR[op.name]
        return {
            i: pull_at(_replaced(arguments, {other: tangents[other]}), grads, i)
            for i, other in ((first, second), (second, first))
            if i in wanted and other in tangents
        }

    def push(at: Arguments) -> Tensors:
        terms = [ops.mul(_evaluate(op, SLOPES[op.name][i], at)[0], t) for i, t in tangents.items()]
        return {0: functools.reduce(ops.add, terms).expand(grads[0].shape)}

    def pull(at: Arguments) -> Tensors:
        return pull_by_formula(op, at, list(tangents), grads)

    if op.name in SLOPES:
        return _pull(push, arguments, wanted, grads)
    if op.name in FORMULAS:
        return _pull(pull, arguments, wanted, tangents)
    raise NotImplementedError(f"{op.name}: no second derivative")
