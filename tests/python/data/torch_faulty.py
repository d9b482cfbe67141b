"""A PyTorch plug-in for a device named `faulty`. It computes on the host, and some of its kernels
are broken, each in its own way."""

import ctypes
import os
import signal
import time
import warnings

import torch
from torch.utils._pytree import tree_map, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("faulty")
torch.faulty.synchronize = lambda device: None
HOST, DEVICE = torch.device("cpu"), torch.device("faulty", 0)
CPU_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
VIEWS = ("as_strided", "view", "_reshape_alias", "unfold", "set_")


def alias(x, device):
    """A tensor of `device` over the memory of `x`."""
    old = x.untyped_storage()
    new = torch._C._construct_storage_from_data_pointer(old.data_ptr(), device, old.nbytes())
    new.owner = old
    y = torch.empty(0, dtype=x.dtype)
    if device == DEVICE:
        y = torch._C._acc.create_empty_tensor((0,), x.dtype)
    layout = x.storage_offset(), x.shape, x.stride()
    return torch.ops.aten.set_.source_Storage_storage_offset.redispatch(CPU_KERNEL, y, new, *layout)


def drop_the_tail(y):
    y.view(-1)[y.numel() // 64 * 64 :] *= y.numel() < 1000


def run_out_of_memory(y):
    if y.numel() > 1000:
        raise torch.OutOfMemoryError("the faulty device is full")


def crash(y):
    os.write(2, b"illegal address in a vector core\n")
    ctypes.string_at(0)


def refuse(y):
    raise RuntimeError(f"erf does not support {y.dtype}")


def fail_from_now_on(y):
    FAULTS.update(dict.fromkeys(("_to_copy", "copy_", "_copy_from"), fail_from_now_on))
    raise RuntimeError("device-side assert triggered")


#: Each is called with its operator's result.
FAULTS = {
    "tanh": lambda y: y.mul_(1.001),
    "log": drop_the_tail,
    "gelu_backward": lambda y: y.neg_(),
    "sigmoid": crash,
    "exp": lambda y: time.sleep(3600),
    "silu": run_out_of_memory,
    "sqrt": lambda y: os.kill(os.getpid(), signal.SIGKILL),
    "erf": refuse,
    "sin": lambda y: warnings.warn("sin will fall back to run on the CPU", stacklevel=1),
    "cos": fail_from_now_on,
}


def kernel(op, *args, **kwargs):
    if op._opname in VIEWS:
        return op.redispatch(CPU_KERNEL, *args, **kwargs)
    if op._opname == "resize_":
        return args[0].set_(args[0].new_empty(args[1]))
    given = {}

    def on_host(x):
        if isinstance(x, torch.Tensor) and x.device == DEVICE:
            y = alias(x, HOST)
            given[id(y)] = x, y
            return y
        return HOST if isinstance(x, torch.device) else x

    args, kwargs = tree_map(on_host, (args, kwargs))
    result = args[1].copy_(args[0]) if op._opname == "_copy_from" else op(*args, **kwargs)
    FAULTS.get(op._opname, id)(result)

    def on_device(y):
        if id(y) not in given:
            return y if op._opname == "_copy_from" else alias(y, DEVICE)
        x, _ = given[id(y)]
        return x if x.shape == y.shape else x.set_(alias(y, DEVICE))

    return tree_map_only(torch.Tensor, on_device, result)


library = torch.library.Library("_", "IMPL")
library.fallback(kernel, "PrivateUse1")
