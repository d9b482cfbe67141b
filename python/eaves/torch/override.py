"""Puts the handlers of `aten` in place of PyTorch's kernels, and takes them out again.

They sit below autograd, so PyTorch's own derivative formulas keep working above them.
"""

import collections
import contextlib
import functools
import os
import re
import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.autograd import forward_ad

from eaves import _core
from eaves._enable import Log
from eaves.torch import aten
from eaves.torch.kind import is_traced
from eaves.torch.original import original
from eaves.torch.policy import objection_to

Kernel = Callable[..., Any]

_lock = threading.Lock()
_logs: tuple[Log, ...] = ()
_always = False
_library: Any = None
# Another thread may still be on its way into a kernel that has been taken out.
_retired: collections.deque[list[Any]] = collections.deque(maxlen=64)

# What eaves does not take goes to PyTorch, which then runs it or raises its own kind of error.
_DECLINED = (TypeError, ValueError, IndexError, NotImplementedError)


@functools.lru_cache(maxsize=256)
def _reason(message: str) -> str:
    """Without sizes, so that there are only a few."""
    return re.sub(r"\[[\d, ]*\]|\d+", "N", message.partition(", got")[0]) or "these arguments"


def _kernel(name: str, handler: aten.Handler, fallback: Kernel, key: str) -> Kernel:
    objection = objection_to(name.removeprefix("aten::"), key)
    random = name.removeprefix("aten::") in aten.RANDOM
    is_composite = name.removeprefix("aten::") in aten.COMPOSITES

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        if random and not any(log.random for log in _logs):
            reason: str | None = "it would change what a seed gives"
        elif _always or random or (is_composite and is_traced()):
            reason = None  # A tracer would take a test of a symbolic size for a constraint.
        else:
            reason = objection(args)
        if reason is None:
            try:
                result = handler(*args, **kwargs)
            except _DECLINED as error:
                if "partial overlap" in str(error):  # PyTorch misses some, and gives wrong numbers.
                    raise RuntimeError(str(error)) from None
                reason = _reason(str(error))
            else:
                for log in _logs:
                    log.served[name] += 1
                return result
        for log in _logs:
            log.passed[name] += 1
            log.reasons[name, reason] += 1
        return fallback(keys, *args, **kwargs)

    return kernel


def _in_forward_mode(name: str, handler: aten.Handler, fallback: Kernel) -> Kernel:
    """What it declines is not counted, since it goes on to kernels that do count it."""

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        if forward_ad._current_level >= 0:
            with contextlib.suppress(*_DECLINED):
                result = handler(*args, **kwargs)
                for log in _logs:
                    log.served[name] += 1
                return result
        return fallback(keys, *args, **kwargs)

    return kernel


def _device_keys() -> list[str]:
    module = os.environ.get("EAVES_CUDA_MODULE") or Path(_core.__file__).with_name(
        "libeaves_cuda.so"
    )
    has_cuda = torch.version.cuda is not None and Path(module).exists()
    return ["CPU"] * bool(_core.platforms()) + ["CUDA"] * has_cuda


@functools.cache
def _kernels() -> dict[tuple[str, str], Kernel]:
    kernels = {}
    for key in _device_keys():
        for name, handler in aten.handlers().items():
            full = f"aten::{name}"
            if torch._C._dispatch_has_computed_kernel_for_dispatch_key(full, key):
                kernels[name, key] = _kernel(full, handler, original(full, key), key)
        for name, handler in aten.COMPOSITES.items():
            for place in (key, f"Autograd{key}"):
                full = f"aten::{name}"
                kernels[name, place] = _kernel(full, handler, original(full, place), key)
    places = {f"Autograd{key}": aten.TANGENTS for key in _device_keys()}
    places["ZeroTensor"] = aten.ZEROS
    # torch.func takes this one apart before autograd sees it.
    places["FuncTorchDynamicLayerFrontMode"] = {"linear": aten.TANGENTS["linear"]}
    for place, table in places.items():
        for name, handler in table.items():
            full = f"aten::{name}"
            fallback = torch.library.get_kernel(full, place).call_boxed
            kernels[name, place] = _in_forward_mode(full, handler, fallback)
    if "CPU" in _device_keys():
        del kernels["_fused_rms_norm_backward", "CPU"]
    return kernels


@functools.cache
def _lasting_library() -> Any:
    """PyTorch has no CPU kernel for this backward, which may run after eaves is switched off."""

    def fallback(keys: Any, *args: Any) -> Any:
        from torch._decomp import decompositions

        return decompositions._fused_rms_norm_backward(*args)

    name = "_fused_rms_norm_backward"
    library = torch.library.Library("aten", "IMPL")
    kernel = _kernel(f"aten::{name}", aten.handlers()[name], fallback, "CPU")
    library.impl(name, kernel, "CPU", with_keyset=True)
    return library


def _install() -> Any:
    _lasting_library()
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        try:
            for (name, key), kernel in _kernels().items():
                library.impl(name, kernel, key, with_keyset=True)
        except RuntimeError:  # Such as when another library has replaced one from Python.
            library._destroy()
            raise
    return library


def _set_logs(logs: tuple[Log, ...]) -> None:
    global _logs, _always, _library
    if logs and _library is None:
        _library = _install()
    _logs, _always = logs, any(log.always for log in logs)
    if not logs and _library is not None:
        _retired.append(
            [torch.library.get_kernel(f"aten::{name}", key) for name, key in _kernels()]
        )
        _library._destroy()
        _library = None


def push(log: Log) -> None:
    with _lock:
        _set_logs((*_logs, log))


def pop(log: Log | None) -> None:
    """Removes `log`, or the latest one."""
    with _lock:
        _set_logs(_logs[:-1] if log is None else tuple(x for x in _logs if x is not log))
