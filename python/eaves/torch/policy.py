"""Which calls are left to PyTorch because it would be as fast."""

import functools
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

#: Takes a call's positional arguments, and gives any reason to leave it to PyTorch.
Objection = Callable[[tuple[Any, ...]], str | None]

#: Under this many elements, a call from Python costs more than a kernel can save.
_FEWEST = {"CPU": 1 << 15, "CUDA": 1 << 22}
_SHORT = (torch.bfloat16, torch.float16)
_SMALL = "a small tensor"


def _is_short(args: tuple[Any, ...]) -> bool:
    return isinstance(args[0], Tensor) and args[0].dtype in _SHORT


def _shares_memory(args: tuple[Any, ...]) -> bool:
    x = args[0]
    return any(isinstance(y, Tensor) and y is not x and torch._C._is_alias_of(x, y) for y in args)


def _is_short_with_number(args: tuple[Any, ...]) -> bool:
    return _is_short(args) and not (isinstance(args[1], Tensor) and args[1].ndim)


#: Where PyTorch's kernel is wrong or loose (see docs/numerics.md), eaves serves every size.
_UNSOUND: dict[str, Callable[[tuple[Any, ...]], bool]] = {
    **dict.fromkeys(
        """_fused_adamw native_layer_norm native_layer_norm_backward native_group_norm rms_norm
        _fused_rms_norm _fused_rms_norm_backward linalg_vector_norm _foreach_norm maximum minimum
        gelu gelu_backward silu quantile scaled_dot_product_attention""".split(),  # noqa: SIM905
        lambda _: True,
    ),
    **dict.fromkeys(
        [
            "embedding_dense_backward",
            "index_add",
            "_index_put_impl",
            "_softmax",
            "upsample_bilinear2d",
        ],
        _is_short,
    ),
    **dict.fromkeys(["add", "sub"], _is_short_with_number),
    "_to_copy": lambda args: getattr(args[0], "dtype", None) == torch.float64,
    "copy": lambda args: _is_short(args) and getattr(args[1], "dtype", None) == torch.float64,
}


def _elements(args: tuple[Any, ...]) -> int:
    most = 0
    for x in args:
        if isinstance(x, Tensor) and x.numel() > most:
            most = x.numel()
    return most


def _taken(x: Tensor, dim: int, index: Tensor) -> int:
    return index.numel() * x.numel() // max(x.shape[dim], 1) if -x.ndim <= dim < x.ndim else 0


#: The size of the work, where that is not the largest argument's.
_WORK: dict[str, Callable[[tuple[Any, ...]], int]] = {
    **dict.fromkeys(["cat", "stack"], lambda args: sum(map(Tensor.numel, args[0]))),
    "embedding": lambda args: _taken(args[0], 0, args[1]),
    "index_select": lambda args: _taken(*args),
    "gather": lambda args: args[2].numel(),
}


@functools.cache
def _has_instructions(dtype: torch.dtype) -> bool:
    """Whether PyTorch multiplies this dtype faster than float32 on this CPU."""
    if dtype == torch.float16:
        return bool(torch.ops.mkldnn._is_mkldnn_fp16_supported())
    # With plain AVX-512 it says yes too, and imitates the instructions at a third of the speed.
    flags = set(Path("/proc/cpuinfo").read_text().split())
    is_native = platform.machine() != "x86_64" or flags & {"avx512_bf16", "avx_ne_convert"}
    return bool(is_native and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def _product_objection(args: tuple[Any, ...]) -> str | None:
    x = args[0]
    if not x.is_cpu or x.dtype not in _SHORT:
        return "PyTorch's library is as fast"
    if torch.backends.mkldnn.is_available() and _has_instructions(x.dtype):
        return "PyTorch has this CPU's 16-bit instructions"
    return _SMALL if _elements(args) < 1 << 10 else None


_PRODUCTS = """mm bmm addmm baddbmm mv dot convolution convolution_backward
    _scaled_dot_product_flash_attention_for_cpu
    _scaled_dot_product_flash_attention_for_cpu_backward""".split()  # noqa: SIM905


def objection_to(name: str, key: str) -> Objection:
    """For an ATen operator's name, and the dispatch key of its device."""
    base = name.partition(".")[0]
    in_place = base.endswith("_")
    base = base.removesuffix("_")
    if base in _PRODUCTS:
        return _product_objection
    fewest, work, is_unsound = _FEWEST[key], _WORK.get(base, _elements), _UNSOUND.get(base)

    def objection(args: tuple[Any, ...]) -> str | None:
        if (is_unsound and is_unsound(args)) or work(args) >= fewest:
            return None
        return None if in_place and _shares_memory(args) else _SMALL

    return objection
