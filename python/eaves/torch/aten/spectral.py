"""Complex numbers, Fourier transforms and Cholesky factors."""

from typing import Any

import torch
from torch import Tensor

from eaves.torch.aten.base import handles, is_floating, need, run, serve, serve_any

_WIDE = (torch.float32, torch.float64)


def _angle(x: Tensor) -> tuple[Any, ...]:
    need(is_floating(x) or x.is_complex(), "not a floating dtype")
    return (x,)


def _complex(real: Tensor, imag: Tensor) -> tuple[Any, ...]:
    need(real.dtype == imag.dtype and real.dtype in _WIDE)
    return real, imag


def _rfft(x: Tensor, dims: list[int], normalization: int, onesided: bool) -> tuple[Any, ...]:
    need(len(dims) == 1 and onesided, "several axes, or both sides")
    need(x.dtype in _WIDE and x.numel() > 0)
    return x, None, dims[0], ("backward", "ortho", "forward")[normalization]


serve_any("angle", "angle", _angle)
serve("complex", "complex", _complex)
serve("_fft_r2c", "rfft", _rfft)


@handles("linalg_cholesky_ex")
def _cholesky(x: Tensor, upper: bool = False, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    """A matrix without a factor goes on to PyTorch, which says which minor is at fault."""
    need(x.is_cpu, "a matrix without a factor would fail the stream")
    need(x.dtype in _WIDE)
    return run("cholesky", x, upper)[0], x.new_zeros(x.shape[:-2], dtype=torch.int32)
