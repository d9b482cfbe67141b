"""PyTorch's own kernels, as they were before eaves replaced them."""

import functools
from collections.abc import Callable
from typing import Any

import torch

_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32)
_WIDEST = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}
_ARITHMETIC = ("add", "sub", "mul", "div")


def _widest(number: Any) -> torch.Tensor:
    with torch.inference_mode(False):  # It may be kept for later calls.
        return torch.tensor(number, dtype=_WIDEST[type(number)], device="cpu")


@functools.lru_cache(maxsize=1024)
def _stand_in(number: Any, divides: bool, beside: torch.dtype, has_axes: bool, *_: Any) -> Any:
    """A tensor that promotes as `number` does beside one of this dtype."""
    widest, other = _widest(number), torch.empty([0] * has_axes, dtype=beside, device="cpu")
    dtype = torch.result_type(other, number)
    divides_integers = divides and type(number) is int and dtype in _INTEGERS
    # Narrower kernels read the number at its full width. For float32, PyTorch would cast it.
    if divides_integers or torch.float32 != dtype == torch.result_type(other, widest):
        return widest
    return widest.to(dtype)


def _operands(divides: bool, x: Any, y: Any) -> tuple[Any, Any]:
    if type(x) in _WIDEST and type(y) in _WIDEST:
        x = _widest(x).to(torch.result_type(x, y))
    number, other = (x, y) if type(x) in _WIDEST else (y, x)
    # Equal numbers may differ in type or in the sign of zero.
    extra = repr(number), torch.get_default_dtype()
    found = _stand_in(number, divides, other.dtype, other.ndim > 0, *extra)
    return (found, y) if other is y else (x, found)


def schema_of(name: str) -> Any:
    base, _, overload = name.partition(".")
    return torch._C._get_schema(base, overload)


def original(name: str, key: str) -> Callable[..., Any]:
    """It takes the dispatch keys first. A number that stands for a tensor reaches Python as a plain
    number, and has to go back as a tensor."""
    kernel: Callable[..., Any] = torch.library.get_kernel(name, key).call_boxed
    parameters = schema_of(name).arguments[:3]
    slots = [i for i, p in enumerate(parameters) if str(p.type) in ("Tensor", "Optional[Tensor]")]
    base = name.removeprefix("aten::").partition(".")[0].removesuffix("_")

    def arithmetic(keys: Any, x: Any, y: Any, **kwargs: Any) -> Any:
        if type(x) in _WIDEST or type(y) in _WIDEST:
            x, y = _operands(base == "div" and not kwargs.get("rounding_mode"), x, y)
        return kernel(keys, x, y, **kwargs)

    def call(keys: Any, *args: Any, **kwargs: Any) -> Any:
        for i in slots:
            if i < len(args) and type(args[i]) in _WIDEST:
                args = (*args[:i], _beside_tensors(args[i], base, args), *args[i + 1 :])
        return kernel(keys, *args, **kwargs)

    return arithmetic if base in _ARITHMETIC else call


def _beside_tensors(number: Any, base: str, args: tuple[Any, ...]) -> Any:
    tensors = [x for x in args if isinstance(x, torch.Tensor)]
    if not tensors or base == "copy":
        return _widest(number)
    return _operands(False, tensors[-1], number)[1]
