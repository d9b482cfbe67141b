"""Puts the handlers of `aten` in place of PyTorch's CPU kernels, and takes them out again.

They sit below autograd, so PyTorch's own derivative formulas keep working above them.
"""

import functools
import threading
import warnings
from collections.abc import Callable
from typing import Any

import torch

from eaves._enable import Log
from eaves.torch import aten

_lock = threading.Lock()
_logs: tuple[Log, ...] = ()
_library: Any = None

# What eaves does not take goes to PyTorch, which then runs it or raises its own kind of error.
_DECLINED = (TypeError, ValueError, IndexError, NotImplementedError)


_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32)
_WIDEST = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}


def _as_tensor(number: Any, name: str, args: tuple[Any, ...]) -> torch.Tensor:
    """A tensor that promotes as `number` does among `args`."""
    widest = torch.tensor(number, dtype=_WIDEST[type(number)], device="cpu")
    other = next((x for x in args if isinstance(x, torch.Tensor)), widest)
    dtype = torch.result_type(other, number)
    divides_integers = name.startswith("aten::div") and type(number) is int and dtype in _INTEGERS
    if dtype == torch.result_type(other, widest) or divides_integers:
        return widest
    return widest.to(dtype)


def _original(name: str) -> Callable[..., Any]:
    """PyTorch's own kernel. A number that stands for a tensor reaches Python as a plain number, and
    has to go back as a tensor."""
    kernel = torch.library.get_kernel(name, "CPU")
    base, _, overload = name.partition(".")
    parameters = torch._C._get_schema(base, overload).arguments
    slots = {i for i, p in enumerate(parameters) if str(p.type) in ("Tensor", "Optional[Tensor]")}

    def call(keys: Any, *args: Any, **kwargs: Any) -> Any:
        given = (
            _as_tensor(x, name, args) if i in slots and type(x) in _WIDEST else x
            for i, x in enumerate(args)
        )
        return kernel.call_boxed(keys, *given, **kwargs)

    return call


def _kernel(name: str, handler: aten.Handler, original: Callable[..., Any]) -> Callable[..., Any]:
    random = name.removeprefix("aten::") in aten.RANDOM

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            if random and not any(log.random for log in _logs):
                raise NotImplementedError
            result = handler(*args, **kwargs)
        except _DECLINED as error:
            if "partial overlap" in str(error):  # PyTorch misses some, and gives wrong numbers.
                raise RuntimeError(str(error)) from None
        else:
            for log in _logs:
                log.served[name] += 1
            return result
        for log in _logs:
            log.passed[name] += 1
        return original(keys, *args, **kwargs)

    return kernel


@functools.cache
def _kernels() -> dict[str, Callable[..., Any]]:
    return {
        name: _kernel(f"aten::{name}", f, _original(f"aten::{name}"))
        for name, f in aten.HANDLERS.items()
    }


@functools.cache
def _lasting_library() -> Any:
    """PyTorch has no CPU kernel for this backward, which may run after eaves is switched off."""

    def original(keys: Any, *args: Any) -> Any:
        from torch._decomp import decompositions

        return decompositions._fused_rms_norm_backward(*args)

    name = "_fused_rms_norm_backward"
    library = torch.library.Library("aten", "IMPL")
    kernel = _kernel(f"aten::{name}", aten.norm.rms_norm_backward, original)
    library.impl(name, kernel, "CPU", with_keyset=True)
    return library


def _install() -> Any:
    _lasting_library()
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for name, kernel in _kernels().items():
            library.impl(name, kernel, "CPU", with_keyset=True)
        for key in ("AutogradCPU", "CPU"):
            library.impl("rms_norm", aten.norm.rms_norm_by_fused, key)
    return library


def push(log: Log) -> None:
    global _logs, _library
    with _lock:
        if _library is None:
            _library = _install()
        _logs = (*_logs, log)


def pop(log: Log | None) -> None:
    """Removes `log`, or the latest one."""
    global _logs, _library
    with _lock:
        _logs = _logs[:-1] if log is None else tuple(x for x in _logs if x is not log)
        if not _logs and _library is not None:
            _library._destroy()
            _library = None
