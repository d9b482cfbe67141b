"""Runs tests that are written for CPU tensors on the CUDA module: see `--device` in conftest.py.

Both ways wrap the methods through which Python calls any operator.
"""

import contextlib
import ctypes
import os
import threading

import torch
from eaves._core import Operator
from eaves.spec.devices import HOST, Mover
from eaves.torch import kind


def wrap_calls(around):
    def wrapped(method):
        def call(op, array_kind, *arguments):
            if not isinstance(array_kind, kind.TorchKind):
                return method(op, array_kind, *arguments)
            return around(lambda *given: method(op, *given), arguments)

        return call

    for name in ("call", "call_into", "jvp", "vjp"):
        setattr(Operator, name, wrapped(getattr(Operator, name)))
    Operator.call_plain = Operator.call_plain_lists = lambda *_: None


class Shuttle:
    """Takes each call's tensors to a real device, and brings them back with the results."""

    def __init__(self, device):
        self.device = torch.device(device)

    def call(self, method, arguments):
        mover = Mover(self.device)
        results = method(kind.TORCH, *mover(arguments))
        mover.copy_back()
        return Mover(HOST)(results)


class Counts(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_int64) for name in ("launches", "waits", "allocations", "stream", "device")
    )


class Emulator:
    """Makes CPU tensors pass for a GPU's. tests/emulation has the other half."""

    STREAM = 0x57EA
    DEVICE = 1

    def __init__(self):
        self.library = library = ctypes.CDLL(os.environ["EAVES_CUDA_MODULE"])
        library.emulation_counts.restype = ctypes.POINTER(Counts)
        library.emulation_finish.restype = library.emulation_replay.restype = ctypes.c_bool
        library.emulation_exchange_api.restype = ctypes.c_void_p
        library.emulation_place(self.DEVICE, None)
        self._disguise_tensors()
        self.counts = library.emulation_counts().contents
        self.allocated = []
        self._lock = threading.Lock()
        self.waits_at_once = True
        self._kind = kind.TorchKind()
        self._kind.stream_of = lambda _: self.STREAM
        self._kind.empty_on_gpu = self._empty

    def _disguise_tensors(self):
        get, make = ctypes.pythonapi.PyCapsule_GetPointer, ctypes.pythonapi.PyCapsule_New
        get.restype, make.restype = ctypes.c_void_p, ctypes.py_object
        self._name = b"dlpack_exchange_api"
        real = get(ctypes.py_object(torch.Tensor.__dlpack_c_exchange_api__), self._name)
        table = self.library.emulation_exchange_api(ctypes.c_void_p(real))
        torch.Tensor.__dlpack_c_exchange_api__ = make(ctypes.c_void_p(table), self._name, None)

    def _empty(self, shape, strides, dtype, gpu):
        """Full of NaN, and like a stream's memory kept until the work on it is done."""
        assert gpu == self.DEVICE
        x = torch.empty_strided(shape, strides, dtype=dtype)
        x.untyped_storage().fill_(255)
        self.allocated.append(x.untyped_storage())
        return x

    def finish(self):
        fine = self.library.emulation_finish(ctypes.c_void_p(self.STREAM))
        self.allocated.clear()
        if not fine:
            raise RuntimeError("device-side assert triggered")

    def call(self, method, arguments):
        with self._lock:
            return self._call(method, arguments)

    def _call(self, method, arguments):
        launches = self.counts.launches
        try:
            return method(self._kind, *arguments)
        finally:
            if self.counts.launches > launches:
                assert (self.counts.stream, self.counts.device) == (self.STREAM, self.DEVICE)
            if self.waits_at_once:
                self.finish()
            else:
                self.allocated.append(arguments)

    @contextlib.contextmanager
    def capture(self):
        """Records calls without running them. `replay` runs them, until the next `finish`."""
        self.waits_at_once = False
        self.library.emulation_capture(ctypes.c_void_p(self.STREAM), True)
        try:
            yield
        finally:
            self.library.emulation_capture(None, False)
            self.waits_at_once = True

    def replay(self):
        assert self.library.emulation_replay()

    @contextlib.contextmanager
    def on_host(self, x):
        self.library.emulation_place(self.DEVICE, ctypes.py_object(x))
        try:
            yield
        finally:
            self.library.emulation_place(self.DEVICE, None)


def install(name):
    device = Emulator() if name == "emulated" else Shuttle(name)
    wrap_calls(device.call)
    return device
