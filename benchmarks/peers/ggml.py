"""llama.cpp's products with quantised weights as peers, through ggml's C API.

GGML_LIBRARY is the path of a libggml-cpu.so. It should be compiled for this CPU: conda-forge's
uses no AVX.
"""

import ctypes
import functools
import os
from collections.abc import Callable
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

import torch
from torch import Tensor

# The values of the library's enum, by the bits of a weight. Both formats have groups of 32.
_FLOAT32, _FORMATS = 0, {4: 2, 8: 8}


class _Settings(ctypes.Structure):
    _fields_ = (("bytes", c_size_t), ("memory", c_void_p), ("has_no_data", c_bool))


def is_there() -> bool:
    return "GGML_LIBRARY" in os.environ


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(os.environ["GGML_LIBRARY"])


def _call(name: str, *arguments: Any) -> c_void_p:
    function = getattr(_library(), f"ggml_{name}")
    function.restype = c_void_p
    return c_void_p(function(*arguments))


def _repacking_buffer() -> c_void_p:
    """The kind of buffer in which llama.cpp interleaves rows for its fastest kernels."""
    registry = _call("backend_cpu_reg")
    name = c_char_p(b"ggml_backend_dev_get_extra_bufts")
    kinds = ctypes.CFUNCTYPE(ctypes.POINTER(c_void_p), c_void_p)(
        _call("backend_reg_get_proc_address", registry, name).value
    )
    return c_void_p(kinds(_call("backend_reg_dev_get", registry, c_size_t(0)))[0])


def product(x: Tensor, outputs: int, bits: int) -> Callable[[], Any]:
    """A row times random weights. Like llama.cpp, it first quantises the row to int8."""
    groups = x.numel() // 32
    blocks = torch.randint(256, (outputs, groups, 2 + 4 * bits), dtype=torch.uint8)
    blocks[..., :2] = torch.rand(outputs, groups, 1).half().view(torch.uint8)
    plain = _call("backend_cpu_buffer_type")

    def placed(data: Tensor, dtype: int, rows: int, buffer: c_void_p) -> c_void_p:
        context = _call("init", _Settings(1 << 12, None, True))
        made = _call("new_tensor_2d", context, c_int(dtype), c_int64(x.numel()), c_int64(rows))
        _call("backend_alloc_ctx_tensors_from_buft", context, buffer)
        source = c_void_p(data.data_ptr())
        _call("backend_tensor_set", made, source, c_size_t(0), c_size_t(data.nbytes))
        return made

    # On x86 it repacks only the 4-bit format.
    weight = placed(blocks, _FORMATS[bits], outputs, _repacking_buffer() if bits == 4 else plain)
    context = _call("init", _Settings(1 << 20, None, True))
    graph = _call("new_graph", context)
    y = _call("mul_mat", context, weight, placed(x, _FLOAT32, 1, plain))
    _call("build_forward_expand", graph, y)
    _call("backend_alloc_ctx_tensors_from_buft", context, plain)
    backend = _call("backend_cpu_init")
    _call("backend_cpu_set_n_threads", backend, c_int(torch.get_num_threads()))
    return functools.partial(_call, "backend_graph_compute", backend, graph)
