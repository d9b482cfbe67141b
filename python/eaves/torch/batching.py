"""`torch.func.vmap`: one call where the batch can be a leading axis, and otherwise one a sample."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from eaves._core import Operator
from eaves.torch.step import Step

Run = Callable[[Step, tuple[Any, ...]], Sequence[Tensor]]

#: Operators whose first few arguments may all take more leading axes.
_LEADING = {
    **dict.fromkeys(["rms_norm", "rms_norm_with_stats", "layer_norm", "layer_norm_with_stats"], 1),
    **dict.fromkeys(["linear", "swiglu_ffn", "gelu_ffn", "rope"], 1),
    "rms_norm_gated": 2,
    **dict.fromkeys(["linear_attention", "quadratic_attention"], 3),
}


def _is_elementwise(op: Operator, samples: Sequence[Any]) -> bool:
    """Whether all its arguments just broadcast."""
    named = {p.name: x for p, x in zip(op.parameters, samples, strict=True)}
    if op.name == "swiglu":
        return named["up"] is not None and named["group_counts"] is None
    has_axis = "dim" in named or op.name in ("masked_fill", "where_rows")
    return op.family in ("math", "activation") and not has_axis


def _batched_arguments(op: Operator, samples: Sequence[Any]) -> int:
    """How many leading arguments can carry the batch."""
    if _is_elementwise(op, samples):
        # With a batch axis, a tensor that had none would promote differently.
        has_axes = all(x.ndim > 0 for x in samples if isinstance(x, Tensor))
        return len(samples) if has_axes else 0
    if "dim" in (names := [p.name for p in op.parameters]) and op.name in ("softmax", "l2norm"):
        return int(samples[0].ndim > 0 and -samples[0].ndim <= samples[names.index("dim")] < 0)
    return _LEADING.get(op.name, 0)


def _one_by_one(run: Run, step: Step, values: list[Any], batched: list[bool], size: int) -> Any:
    def sample(i: int) -> tuple[Any, ...]:
        pairs = zip(values, batched, strict=True)
        return tuple((x[i] if size else x.new_zeros(x.shape[1:])) if b else x for x, b in pairs)

    results = [run(step, sample(i)) for i in range(max(size, 1))]
    return tuple(torch.stack(column)[:size] for column in zip(*results, strict=True))


def batch(
    run: Run, step: Step, given: Sequence[Any], axes: Sequence[int | None], size: int
) -> tuple[Tensor, ...]:
    """The results of `step` for each index along the `axes` of its values, along axis 0."""
    batched = [axis is not None for axis in axes]
    values = [
        x if axis is None else x.movedim(axis, 0) for x, axis in zip(given, axes, strict=True)
    ]
    if size == 0:
        return tuple(_one_by_one(run, step, values, batched, size))
    samples = step.split([x[0] if b else x for x, b in zip(values, batched, strict=True)])[0]
    count = _batched_arguments(step.op, samples)
    if count == 0 or any(batched[count : len(samples)]) or max(step.chosen, default=0) >= count:
        return tuple(_one_by_one(run, step, values, batched, size))

    run(step, tuple(map(_shape_of, values, batched)))  # Checks a sample.
    rank = max(x.ndim for x in samples[:count] if isinstance(x, Tensor))

    def with_batch(i: int, x: Any) -> Any:
        if not isinstance(x, Tensor) or count <= i < len(samples):
            return x
        x = x if batched[i] else x.expand(size, *x.shape)
        return x[(slice(None), *[None] * (rank + 1 - x.ndim))]

    results = run(step, tuple(with_batch(i, x) for i, x in enumerate(values)))
    if step.direction != "backward":
        return tuple(results)
    pairs = zip(step.chosen, results, strict=True)
    return tuple(y.reshape(size, *samples[i].shape) for i, y in pairs)


def _shape_of(x: Any, batched: bool) -> Any:
    if not isinstance(x, Tensor):
        return x
    return torch.empty(x.shape[batched:], dtype=x.dtype, device="meta")
