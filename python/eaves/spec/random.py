"""The reference is Philox4x32-10 in NumPy, laid out as src/math/philox.h says."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from eaves.spec.accuracy import Miss
from eaves.spec.base import Arguments, Spec

_LOW = np.uint64(0xFFFFFFFF)
_BINS = 64
_BITS = {torch.bfloat16: 8, torch.float16: 11, torch.float32: 24}


def philox(counter: list[Any], seed: int) -> list[Any]:
    """On four arrays of uint64 that hold 32 bits each."""
    a, b, c, d = counter
    for i in range(10):
        key = [(seed + i * 0x9E3779B9) & 0xFFFFFFFF, ((seed >> 32) + i * 0xBB67AE85) & 0xFFFFFFFF]
        first, second = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        a, b = (second >> 32) ^ b ^ np.uint64(key[0]), second & _LOW
        c, d = (first >> 32) ^ d ^ np.uint64(key[1]), first & _LOW
    return [a, b, c, d]


def _words(first: int, last: int, seed: int, part: int = 0) -> Tensor:
    """[blocks, 4, 16]"""
    counter = np.arange(16 * first, 16 * last, dtype=np.uint64).reshape(-1, 16)
    words = philox([counter & _LOW, counter >> 32, np.uint64(part), np.uint64(0)], seed)
    return torch.from_numpy(np.stack(words, 1).astype(np.int64))


def _blocks(first: int, last: int, seed: int, dtype: torch.dtype, normal: bool) -> Tensor:
    words = _words(first, last, seed)
    if dtype == torch.float64:
        uniform = (words << 21 | _words(first, last, seed, 1) >> 11).double() / 2**53
        open_at_zero = uniform[:, ::2] + 2.0**-53
    else:
        bits = 24 if normal else _BITS[dtype]
        uniform = (words >> (32 - bits)).double() / 2**bits
        open_at_zero = (((words[:, ::2] >> 1).float() + 0.5) / 2**31).double()
    if not normal:
        return uniform
    radius, angle = torch.sqrt(-2 * open_at_zero.log()), 2 * math.pi * uniform[:, 1::2]
    return torch.stack([radius * angle.cos(), radius * angle.sin()], 2)


def _judge(a: Arguments, y: Tensor, normal: bool) -> Miss:
    """Another generator's values can only be held to their range and distribution."""
    if (y.shape, y.dtype) != (a["x"].shape, a["dtype"] or a["x"].dtype):
        return Miss(math.inf, f"a result of {y.dtype} and shape {list(y.shape)}")
    counts = torch.zeros(_BINS, dtype=torch.float64)
    for piece in y.flatten().split(1 << 19):
        if not (piece.isfinite() if normal else (piece >= 0) & (piece < 1)).all():
            return Miss(math.inf, "a value out of range")
        counts += torch.histc(
            torch.special.ndtr(piece.double()) if normal else piece.double(), _BINS, 0, 1
        )
    count = max(y.numel(), 1)
    gap = (
        float((counts.cumsum(0) - torch.arange(1, _BINS + 1) * y.numel() / _BINS).abs().max())
        / count
    )
    # Kolmogorov and Smirnov's bound, which chance exceeds once in 30 million, plus the rounding.
    error = gap / (3 / math.sqrt(count) + torch.finfo(y.dtype).eps)
    return Miss(error, f"the distribution is off by {gap:.2g}" if error > 1 else "")


def _spec(name: str, normal: bool) -> Spec:
    def reference(x: Tensor, dtype: Any, seed: int) -> Tensor:
        count = -(-x.numel() // 64)
        values = torch.empty(count, 64, dtype=torch.float64)
        for first in range(0, count, 1024):
            last = min(first + 1024, count)
            values[first:last] = _blocks(first, last, seed, dtype or x.dtype, normal).view(-1, 64)
        return values.flatten()[: x.numel()].view(x.shape)

    return Spec(
        name,
        reference,
        ("T[A,B], seed=1", "T[A], dtype=float32, seed=-12345678901234", "T[], seed=0"),
        peer=lambda x, dtype, seed: getattr(torch, name)(x, dtype=dtype),
        judge=lambda a, got: _judge(a, got[0], normal),
        ulps=None if normal else 0,
        batched=lambda _: (),
        exact=True,
        has_derivatives=False,
        reads=0,
        transcendental=normal,
    )


SPECS = [_spec("rand_like", False), _spec("randn_like", True)]
