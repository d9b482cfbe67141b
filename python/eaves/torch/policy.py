"""Which calls are left to PyTorch because it would be as fast."""

import functools
import math
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from eaves import _core
from eaves.torch.kind import is_alias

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
    return any(isinstance(y, Tensor) and y is not x and is_alias(x, y) for y in args)


def _is_short_with_number(args: tuple[Any, ...]) -> bool:
    return _is_short(args) and not (isinstance(args[1], Tensor) and args[1].ndim)


#: Where PyTorch's kernel is wrong or loose (see docs/numerics.md), eaves serves every size.
_UNSOUND: dict[str, Callable[[tuple[Any, ...]], bool]] = {
    **dict.fromkeys(
        """_fused_adamw native_layer_norm native_layer_norm_backward rms_norm
        _fused_rms_norm _fused_rms_norm_backward linalg_vector_norm _foreach_norm maximum minimum
        gelu gelu_backward silu quantile""".split(),  # noqa: SIM905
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
    "native_group_norm": lambda args: not args[0].is_contiguous(),
    "_to_copy": lambda args: getattr(args[0], "dtype", None) == torch.float64,
    "copy": lambda args: _is_short(args) and getattr(args[1], "dtype", None) == torch.float64,
}


#: In float32, memory binds PyTorch's kernels too, so only streaming stores gain anything.
#: `relu` is not here, since PyTorch's calls another operator, which would come here again.
_PLAIN = frozenset("add sub mul div neg fill cat sum pow native_batch_norm".split())  # noqa: SIM905


def _is_plain(base: str, args: tuple[Any, ...]) -> bool:
    if base == "pow" and (isinstance(args[1], Tensor) or args[1] not in (1, 2)):
        return False
    if base == "native_batch_norm" and args[5]:  # In training.
        return False
    x = args[0][0] if base == "cat" else args[0]
    return getattr(x, "dtype", None) == torch.float32


def _elements(args: tuple[Any, ...]) -> int:
    most = 0
    for x in args:
        if isinstance(x, Tensor) and (count := x.numel()) > most:
            most = count
        elif type(x) is list and x and isinstance(x[0], Tensor):
            most = max(most, sum(map(Tensor.numel, x)) // len(x))  # Each item has its cost.
    return most


def _taken(x: Tensor, dim: int, index: Tensor) -> int:
    return index.numel() * x.numel() // max(x.shape[dim], 1) if -x.ndim <= dim < x.ndim else 0


def _steps(args: tuple[Any, ...]) -> int:
    """About as many as `arange` gives."""
    start, end, step = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
    count = abs((end - start) / step) if step else 0
    return int(count) if math.isfinite(count) else 0


#: The size of the work, where that is not the largest argument's.
_WORK: dict[str, Callable[[tuple[Any, ...]], int]] = {
    **dict.fromkeys(["cat", "stack"], lambda args: sum(map(Tensor.numel, args[0]))),
    "embedding": lambda args: _taken(args[0], 0, args[1]),
    "index_select": lambda args: _taken(*args),
    "searchsorted": lambda args: args[1].numel(),
    "bucketize": lambda args: args[0].numel(),
    "gather": lambda args: args[2].numel(),
    **dict.fromkeys(
        ["_cdist_forward", "_euclidean_dist"],
        lambda args: math.prod(args[0].shape[:-1]) * math.prod(args[1].shape[-2:-1]),
    ),
    "arange": _steps,
    "linspace": lambda args: args[2],
    "eye": lambda args: args[0] * args[-1],
    "diag_embed": lambda args: args[0].numel() * math.prod(args[0].shape[-1:]),
    **dict.fromkeys(["slice_backward", "diagonal_backward"], lambda args: math.prod(args[1])),
}


@functools.cache
def _cpu_words() -> frozenset[str]:
    return frozenset(Path("/proc/cpuinfo").read_text().split())


@functools.cache
def _is_tuned(dtype: torch.dtype, on_blas: bool) -> bool:
    """Whether PyTorch's large products of this dtype run at the CPU's own rate."""
    if dtype not in _SHORT:
        # MKL keeps its best kernels for Intel's CPUs.
        on_mkl = on_blas and torch.backends.mkl.is_available()
        return dtype != torch.float32 or not on_mkl or "GenuineIntel" in _cpu_words()
    if not torch.backends.mkldnn.is_available():
        return False
    if dtype == torch.float16:
        return bool(torch.ops.mkldnn._is_mkldnn_fp16_supported())
    # With plain AVX-512 it says yes too, and imitates the instructions at a third of the speed.
    is_native = platform.machine() != "x86_64" or _cpu_words() & {"avx512_bf16", "avx_ne_convert"}
    return bool(is_native and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def _is_one_row(args: tuple[Any, ...]) -> bool:
    left = args[-2]
    return isinstance(left, Tensor) and left.ndim == 2 and len(left) == 1


def _product_objection(on_blas: bool, args: tuple[Any, ...]) -> str | None:
    x = args[1]  # A backward's first argument may be missing.
    # PyTorch's 16-bit kernels are made for many rows, and read a single token's weight slowly.
    is_thin = on_blas and x.dtype == torch.bfloat16 and _is_one_row(args)
    if not x.is_cpu or (_is_tuned(x.dtype, on_blas) and not is_thin):
        return "PyTorch's library is as fast"
    return _SMALL if _elements(args) < 1 << (10 if x.dtype in _SHORT else 15) else None


def _convolution_objection(args: tuple[Any, ...]) -> str | None:
    """With one tap eaves multiplies the image as it lies, where PyTorch rearranges it twice."""
    x, weight, _, stride = args[:4]
    is_pointwise = weight.shape[2:].numel() == 1 and args[8] == 1 and set(stride) == {1}
    gains = is_pointwise and x.dtype == torch.float32 and x.is_cpu and _core.platform() == "avx2"
    if gains and x.is_contiguous() and x.shape[2:].numel() >= 32 and x.numel() >= 1 << 14:
        return None
    return _product_objection(False, args)


def _lstm_objection(is_packed: bool, args: tuple[Any, ...]) -> str | None:
    """PyTorch's library takes a whole layer at once only if all sequences have one length."""
    x, params = args[0], args[2 + is_packed]
    rows = x.shape[:-1].numel()
    if rows < 16 or rows * sum(map(Tensor.numel, params[:2])) < 1 << 22:
        return _SMALL
    if x.is_cpu and x.dtype == torch.float32:
        whole = (args[1].numel() * state.shape[1:2].numel() for state in args[2])
        gains = is_packed and 128 <= rows < max(whole, default=0)
    else:
        gains = x.is_cpu and x.dtype in _SHORT and not _is_tuned(x.dtype, False)
    return None if gains else "PyTorch's library is as fast"


def _cell_objection(args: tuple[Any, ...]) -> str | None:
    if _elements(args[1:2]) < _FEWEST["CPU"]:
        return _SMALL
    return None if args[0].is_cpu and _is_short(args) else "PyTorch's kernels are as fast"


_PRODUCTS = """mm bmm addmm baddbmm mv dot convolution_backward
    _int_mm _weight_int8pack_mm _scaled_mm _grouped_mm
    _scaled_dot_product_flash_attention_for_cpu
    _scaled_dot_product_flash_attention_for_cpu_backward""".split()  # noqa: SIM905


def objection_to(name: str, key: str) -> Objection:
    """For an ATen operator's name, and the dispatch key of its device."""
    base = name.partition(".")[0]
    in_place = base.endswith("_")
    base = base.removesuffix("_")
    if base == "convolution":
        return _convolution_objection
    if base == "lstm":
        return functools.partial(_lstm_objection, name == "lstm.data")
    if base == "lstm_cell":
        return _cell_objection
    if base in _PRODUCTS:
        return functools.partial(_product_objection, not base.startswith("convolution"))
    if base == "mean":  # PyTorch's calls five more operators, each of which would come here.
        return lambda _: None
    fewest, work, is_unsound = _FEWEST[key], _WORK.get(base, _elements), _UNSOUND.get(base)
    fewest_plain = _core.cache_bytes() // 4 if key == "CPU" and base in _PLAIN else 0

    def objection(args: tuple[Any, ...]) -> str | None:
        if is_unsound and is_unsound(args):
            return None
        count = work(args)
        if count < fewest:
            reason = _SMALL
        elif count < fewest_plain and _is_plain(base, args):
            reason = "PyTorch is as fast within the cache"
        else:
            return None
        return None if in_place and _shares_memory(args) else reason

    return objection
