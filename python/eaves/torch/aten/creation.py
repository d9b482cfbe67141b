"""New tensors."""

from typing import Any

import torch
from torch import Tensor

from eaves.torch.aten.base import COMPOSITES, handles, need, need_constant, run


def _create(name: str, arguments: tuple[Any, ...], dtype: torch.dtype, options: Any) -> Tensor:
    need(options.get("layout") in (None, torch.strided) and not options.get("pin_memory"))
    like = torch.empty((), dtype=torch.float32, device=options.get("device") or "cpu")
    return run(name, *arguments, dtype, like)[0]


def _need_wide(dtype: torch.dtype) -> None:
    need(dtype in (torch.float32, torch.float64), "PyTorch rounds its own way in this dtype")


@handles("arange", "arange.start", "arange.start_step")
def _arange(*numbers: Any, dtype: Any = None, **options: Any) -> Tensor:
    start, end, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    are_whole = all(type(x) is int for x in numbers)
    need(all(type(x) in (int, float) for x in numbers))
    dtype = dtype or (torch.int64 if are_whole else torch.get_default_dtype())
    if not (are_whole and dtype in (torch.int32, torch.int64)):
        _need_wide(dtype)
    return _create("arange", (start, end, step), dtype, options)


@handles("linspace")
def _linspace(start: Any, end: Any, steps: int, dtype: Any = None, **options: Any) -> Tensor:
    need(all(type(x) in (int, float) for x in (start, end)))
    _need_wide(dtype := dtype or torch.get_default_dtype())
    return _create("linspace", (start, end, steps), dtype, options)


@handles("eye", "eye.m")
def _eye(n: int, m: int | None = None, dtype: Any = None, **options: Any) -> Tensor:
    return _create("eye", (n, m), dtype or torch.get_default_dtype(), options)


@handles("one_hot", table=COMPOSITES)
def _one_hot(x: Tensor, num_classes: int = -1) -> Tensor:
    need_constant(x)
    need(x.dtype == torch.int64)
    return run("one_hot", x, num_classes)[0]
