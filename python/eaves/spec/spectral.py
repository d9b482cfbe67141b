"""Complex numbers, Fourier transforms and Cholesky factors."""

import math
from typing import Any

import torch
from torch import Tensor

from eaves.spec.base import Arguments, Spec, batch_of, wide
from eaves.spec.common import is_tracked


def _complex(real: Tensor, imag: Tensor) -> Tensor:
    dtype = torch.promote_types(torch.result_type(real, imag), torch.float32)
    return torch.complex(real.to(dtype), imag.to(dtype))


def _rfft(x: Tensor, n: int | None, dim: int, norm: str) -> Any:
    return torch.fft.rfft(wide(x), n, dim, norm)


def _rfft_flops(a: Arguments) -> float:
    given = a["x"].shape[a["dim"]]
    length = a["n"] or given
    return float(2.5 * a["x"].numel() / max(given, 1) * length * math.log2(max(length, 2)))


def _stft(x: Tensor, n_fft: int, hop: Any, width: Any, window: Any, *options: Any) -> Tensor:
    window = x.new_ones(width or n_fft) if window is None else window
    dtype = torch.promote_types(torch.result_type(x, window), torch.float32)
    x, window = x.to(dtype), window.to(dtype)
    return torch.stft(x, n_fft, hop, width, window, *options, return_complex=True)  # type: ignore[misc]


def _stft_flops(a: Arguments) -> float:
    frames = a["x"].numel() / (a["hop_length"] or a["n_fft"] // 4)
    return float(2.5 * frames * a["n_fft"] * math.log2(max(a["n_fft"], 2)))


def _definite(x: Tensor) -> Tensor:
    """Either triangle makes a well-conditioned matrix, and the two differ."""
    size = x.shape[-1]
    return (x.tanh() / (2 * math.sqrt(max(size, 1)))).add_(torch.eye(size, dtype=x.dtype), alpha=2)


def _cholesky(x: Tensor, upper: bool) -> Any:
    whole = wide(x)
    if is_tracked(x):
        # PyTorch's derivatives take the matrix to be symmetric.
        half = whole.mT if upper else whole
        whole = half.tril() + half.tril(-1).mT
    return torch.linalg.cholesky(whole, upper=upper).to(x.dtype)


SPECS = [
    Spec("complex", _complex, ("T[A,B], T[A,B]", "T[A,1], float32[B]"), ulps=0),
    Spec(
        "angle",
        lambda x: torch.angle(x.to(torch.complex128) if x.is_complex() else x),
        ("complex64[A,B]", "complex128[A]", "T[A]"),
        peer=torch.angle,
        ulps=4,
        transcendental=True,
    ),
    Spec(
        "rfft",
        _rfft,
        ("T[A,B]", "T[A,B], 45, 0, 'ortho'"),
        batched=lambda a: batch_of("x", 2)(a) if a["dim"] % a["x"].ndim else (),
        dense=True,
        flops=_rfft_flops,
    ),
    Spec(
        "stft",
        _stft,
        (
            "T[2,A+512], 512, 128, None, T[512], False",
            "T[A+9], 16, 5, 11, float32[11], True, 'reflect', True, False",
        ),
        batched=batch_of("x", 2),
        shared=("window",),
        constants=("window",),
        dense=True,
        flops=_stft_flops,
    ),
    Spec(
        "cholesky",
        _cholesky,
        ("T[A//64+1,16,16]", "T[A//4,2,3,3], upper=True"),
        shaped={"x": _definite},
        batched=batch_of("x", 3),
        dense=True,
        uses_library=True,
        flops=lambda a: a["x"].numel() * a["x"].shape[-1] / 3,
    ),
]
