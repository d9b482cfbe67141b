"""The reference is Philox4x32-10 in NumPy, laid out as src/math/philox.h says."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from eaves.spec.accuracy import Miss, compare
from eaves.spec.base import Arguments, Spec
from eaves.spec.common import uncut

_LOW = np.uint64(0xFFFFFFFF)
_BINS = 64
_BITS = {torch.bfloat16: 8, torch.float16: 11, torch.float32: 24, torch.float64: 53}


def philox(counter: list[Any], seed: int) -> list[Any]:
    """On four arrays of uint64 that hold 32 bits each."""
    a, b, c, d = counter
    for i in range(10):
        key = [(seed + i * 0x9E3779B9) & 0xFFFFFFFF, ((seed >> 32) + i * 0xBB67AE85) & 0xFFFFFFFF]
        first, second = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        a, b = (second >> 32) ^ b ^ np.uint64(key[0]), second & _LOW
        c, d = (first >> 32) ^ d ^ np.uint64(key[1]), first & _LOW
    return [a, b, c, d]


class _Blocks:
    """The words of some blocks, each `[blocks, 4, 16]`."""

    def __init__(self, first: int, last: int, seed: int, offset: int) -> None:
        self._counter = np.arange(16 * first, 16 * last, dtype=np.uint64).reshape(-1, 16)
        self._seed, self._offset = seed, offset

    def words(self, part: int = 0) -> Tensor:
        stream = [np.uint64(self._offset >> 32 << 8 | part), np.uint64(self._offset & 0xFFFFFFFF)]
        words = philox([self._counter & _LOW, self._counter >> 32, *stream], self._seed)
        return torch.from_numpy(np.stack(words, 1).astype(np.int64))

    def uniform(self, bits: int) -> Tensor:
        if bits <= 32:
            return (self.words() >> (32 - bits)).double() * 2.0**-bits
        return (self.words() << (bits - 32) | self.words(1) >> (64 - bits)).double() * 2.0**-bits

    def positive(self, dtype: torch.dtype) -> Tensor:
        if dtype == torch.float64:
            return self.uniform(53) + 2.0**-53
        return (((self.words() >> 1).float() + 0.5) / 2**31).double()


def _drawn(x: Tensor, seed: int, offset: int, sample: Callable[[_Blocks], Tensor]) -> Tensor:
    """In the shape of `x`."""
    count = max(-(-x.numel() // 64), 1)
    starts = range(0, count, 1024)
    parts = [sample(_Blocks(i, min(i + 1024, count), seed, offset)).flatten() for i in starts]
    return torch.cat(parts)[: x.numel()].view(x.shape)


def _digits(dtype: torch.dtype) -> int:
    return 53 if dtype == torch.float64 else 24


def _uniform(blocks: _Blocks, dtype: torch.dtype, low: float = 0, high: float = 1) -> Tensor:
    bits = _BITS[dtype] if (low, high) == (0, 1) else _digits(dtype)
    return low + (high - low) * blocks.uniform(bits)


def _normal(blocks: _Blocks, dtype: torch.dtype, mean: float = 0, std: float = 1) -> Tensor:
    radius = torch.sqrt(-2 * blocks.positive(dtype)[:, ::2].log())
    angle = 2 * math.pi * blocks.uniform(_digits(dtype))[:, 1::2]
    return mean + std * torch.stack([radius * angle.cos(), radius * angle.sin()], 2)


def _tail(z: float) -> float:
    return math.erfc(-z / math.sqrt(2)) / 2


def _truncated(
    blocks: _Blocks, dtype: torch.dtype, mean: float, std: float, a: float, b: float
) -> Any:
    a, b = (a - mean) / std, (b - mean) / std
    mass = _tail(-a) - _tail(-b) if a > 0 else _tail(b) - _tail(a)
    bits = 53 if mass < 2**-6 else _digits(dtype)
    u = blocks.uniform(bits - 1) + 2.0**-bits
    lower, upper = _tail(a) + u * mass, _tail(-b) + (1 - u) * mass
    ndtri = torch.special.ndtri
    return mean + std * torch.where(lower <= upper, ndtri(lower), -ndtri(upper))


def _truncated_cdf(y: Tensor, mean: float, std: float, a: float, b: float) -> Tensor:
    side = -1 if a > mean else 1
    first, last = (_tail(side * (end - mean) / std) for end in (a, b))
    found: Tensor = torch.special.erfc(side * (mean - y) / std / math.sqrt(2)) / 2
    return (found - first) / (last - first)


def _exponential(blocks: _Blocks, dtype: torch.dtype, lambd: float) -> Tensor:
    return -blocks.positive(dtype).clamp(max=1 - 2.0 ** -_digits(dtype)).log() / lambd


def _integers(blocks: _Blocks, dtype: torch.dtype, low: int, high: int) -> Tensor:
    """The upper half of the product of 64 bits and the range, from products of 32."""
    a, b = (blocks.words(part).numpy().astype(np.uint64) for part in (0, 1))
    c, d = map(np.uint64, divmod(high - low, 1 << 32))
    carry = ((b * d >> 32) + (a * d & _LOW) + (b * c & _LOW)) >> 32
    return torch.from_numpy((a * c + (a * d >> 32) + (b * c >> 32) + carry).astype(np.int64)) + low


def _mask(x: Tensor, chance: Any, seed: int, offset: int) -> Tensor:
    uniform = _drawn(x, seed, offset, lambda blocks: blocks.uniform(24))
    return uniform < torch.as_tensor(chance, dtype=torch.float64).float().double()


def _wrong_form(y: Tensor, shape: Any, dtype: torch.dtype) -> Miss:
    if (y.shape, y.dtype) == (tuple(shape), dtype):
        return Miss()
    return Miss(math.inf, f"a result of {y.dtype} and shape {list(y.shape)}")


def _off_by(gap: float, count: int, rounding: float = 0) -> Miss:
    # Kolmogorov and Smirnov's bound, which chance exceeds once in 30 million, plus the rounding.
    error = gap / (3 / math.sqrt(max(count, 1)) + rounding)
    return Miss(error, f"the distribution is off by {gap:.2g}" if error > 1 else "")


def _judge(y: Tensor, cdf: Callable[[Tensor], Tensor], holds: Callable[[Tensor], Tensor]) -> Miss:
    """Another generator's values can only be held to their range and distribution."""
    counts = torch.zeros(_BINS, dtype=torch.float64)
    for piece in y.flatten().split(1 << 19):
        if not holds(piece).all():
            return Miss(math.inf, "a value out of range")
        counts += torch.histc(cdf(piece.double()).clamp(0, 1), _BINS, 0, 1)
    gaps = counts.cumsum(0) - torch.arange(1, _BINS + 1) * y.numel() / _BINS
    rounding = torch.finfo(y.dtype).eps if y.is_floating_point() else 0
    return _off_by(float(gaps.abs().max()) / max(y.numel(), 1), y.numel(), rounding)


def _judge_mask(mask: Tensor, chance: Any) -> Miss:
    if not ((mask == 0) | (mask == 1)).all():
        return Miss(math.inf, "a value out of range")
    gap = (mask.double() - chance).sum().abs() / max(mask.numel(), 1)
    return _off_by(float(gap), mask.numel())


def _distribution(
    name: str,
    parameters: str,
    sample: Callable[..., Tensor],
    fill: Callable[..., Any],
    cdf: Callable[..., Tensor],
    holds: Callable[..., Tensor],
    *calls: str,
    **fields: Any,
) -> Spec:
    """Each function also takes the distribution's `parameters`."""

    def reference(x: Tensor, *given: Any, dtype: Any, seed: int, offset: int = 0) -> Tensor:
        return _drawn(x, seed, offset, lambda blocks: sample(blocks, dtype or x.dtype, *given))

    def judge(a: Arguments, got: Any) -> Miss:
        given = [a[k] for k in parameters.split()]
        miss = _wrong_form(got[0], a["x"].shape, a["dtype"] or a["x"].dtype)
        if miss.error:
            return miss
        return _judge(got[0], lambda y: cdf(y, *given), lambda y: holds(y, *given))

    return Spec(
        name,
        reference,
        calls,
        peer=lambda x, *given, dtype, **_: fill(torch.empty_like(x, dtype=dtype), *given),
        judge=judge,
        batched=uncut,
        exact=True,
        has_derivatives=False,
        reads=0,
        **fields,
    )


def _bernoulli(x: Tensor, p: Any, dtype: Any, seed: int, offset: int) -> Tensor:
    return _mask(x, x if p is None else p, seed, offset).to(dtype or x.dtype)


def _dropout(x: Tensor, p: float, seed: int, offset: int) -> tuple[Tensor, Tensor]:
    mask = _mask(x, 1 - p, seed, offset)
    return x * mask / (1 - p if p < 1 else 1), mask


def dropout_factors(like: Tensor, p: float, seed: int, offset: int) -> Tensor:
    return _dropout(torch.ones(like.shape, dtype=like.dtype), p, seed, offset)[0].to(like.device)


def _native_dropout(x: Tensor, p: float, **_: Any) -> tuple[Tensor, Tensor]:
    y, mask = torch.native_dropout(x, p, True)
    return y, mask.bool()  # An empty one has the dtype of x.


def _judge_dropout(a: Arguments, got: Any) -> Miss:
    x, y, p = a["x"], got[0], a["p"] if a.get("training", True) else 0
    if (miss := _wrong_form(y, x.shape, x.dtype)).error:
        return miss
    kept = got[1] if len(got) > 1 else y != 0
    expected = x.double() * kept / (1 - p if p < 1 else 1)
    return max(compare(y, expected, 1.5), _judge_mask(kept[x != 0], 1 - p))


def _packed(mask: Tensor) -> Tensor:
    places = torch.arange(8, dtype=torch.uint8, device=mask.device)
    count = (mask.numel() + 7) // 8
    whole = F.pad(mask.flatten(), (0, 8))[: 8 * count].view(count, 8)
    return (whole.to(torch.uint8) << places).sum(1, dtype=torch.uint8)


def _unpacked(bits: Tensor, x: Tensor) -> Tensor:
    places = torch.arange(8, dtype=torch.uint8, device=bits.device)
    return (bits[:, None] >> places & 1).flatten()[: x.numel()].view(x.shape)


def _highest(keys: Any, mask: Tensor, count: int) -> tuple[Tensor, Tensor]:
    places: Any
    values, places = F.pad(keys.masked_fill(~mask, -1).flatten(), (0, count), value=-1).topk(count)
    valid, columns = values >= 0, []
    for size in reversed(mask.shape):
        columns.append(places % torch.sym_max(size, 1) * valid)
        places = places // torch.sym_max(size, 1)
    return torch.stack(columns[::-1], 1), valid


def _choice(mask: Tensor, count: int, seed: int, offset: int) -> tuple[Tensor, Tensor]:
    keys = _drawn(mask, seed, offset, lambda blocks: _integers(blocks, torch.int64, 0, 1 << 63))
    return _highest(keys, mask, count)


def _judge_choice(a: Arguments, got: Any) -> Miss:
    chosen, wanted = got[0][got[1]], min(a["count"], int(a["mask"].sum()))
    is_right = (
        a["mask"][tuple(chosen.T)].all() and len(chosen.unique(dim=0)) == len(chosen) == wanted
    )
    return Miss() if is_right else Miss(math.inf, "not that many distinct true elements")


_PLAIN = ("T[A,B], seed=1", "T[A], dtype=float32, seed=-12345678901234", "T[], seed=0")
_CONSTANT: dict[str, Any] = {"batched": uncut, "exact": True, "has_derivatives": False, "ulps": 0}
_SCALED: dict[str, Any] = {"batched": uncut, "ulps": 1.5, "backward_reads": {"x": ()}}
_BY_BITS: dict[str, Any] = _SCALED | {"backward_reads": {"x": ("bits",)}}

SPECS = [
    _distribution(
        "rand_like",
        "",
        _uniform,
        Tensor.uniform_,
        lambda y: y,
        lambda y: (y >= 0) & (y < 1),
        *_PLAIN,
        ulps=0,
    ),
    _distribution(
        "randn_like",
        "",
        _normal,
        Tensor.normal_,
        torch.special.ndtr,
        torch.isfinite,
        *_PLAIN,
        transcendental=True,
    ),
    _distribution(
        "uniform_like",
        "low high",
        _uniform,
        Tensor.uniform_,
        lambda y, low, high: (y - low) / (high - low),
        lambda y, low, high: (y >= low) & (y < high),
        "T[A,B], -1.0, 2.0, seed=1, offset=7",
    ),
    _distribution(
        "normal_like",
        "mean std",
        _normal,
        Tensor.normal_,
        lambda y, mean, std: torch.special.ndtr((y - mean) / std),
        lambda y, *_: y.isfinite(),
        "T[A,B], 0.25, 0.5, seed=1, offset=8589934599",
        transcendental=True,
    ),
    _distribution(
        "trunc_normal_like",
        "mean std a b",
        _truncated,
        torch.nn.init.trunc_normal_,
        _truncated_cdf,
        lambda y, mean, std, a, b: (y >= a) & (y <= b),
        "T[A,B], 0.0, 1.0, -2.0, 2.0, seed=1",
        "T[A], -3.0, 1.0, 0.0, 9.0, seed=2",
        transcendental=True,
    ),
    _distribution(
        "exponential_like",
        "lambd",
        _exponential,
        Tensor.exponential_,
        lambda y, lambd: -torch.expm1(-lambd * y),
        lambda y, _: (y >= 0) & y.isfinite(),
        "T[A,B], 1.5, seed=1",
        transcendental=True,
    ),
    _distribution(
        "randint_like",
        "low high",
        _integers,
        Tensor.random_,
        lambda y, low, high: (y - low + torch.rand_like(y)) / (high - low),
        lambda y, low, high: (y >= low) & (y < high),
        "int64[A,B], 0, 50257, seed=1, offset=7",
        "T[A], -100, 100, seed=2",
        ulps=0,
    ),
    Spec(
        "bernoulli",
        _bernoulli,
        ("T[A,B], 0.3, seed=1, offset=7", "T[A], seed=2", "bool[A,B], T[B], seed=3"),
        peer=lambda x, p, dtype, **_: torch.empty_like(x, dtype=dtype).bernoulli_(
            x if p is None else p
        ),
        judge=lambda a, got: _judge_mask(got[0], a["x"] if a["p"] is None else a["p"]),
        domains={"x": torch.sigmoid, "p": torch.sigmoid},
        reads=0,
        **_CONSTANT,
    ),
    Spec(
        "dropout",
        lambda x, p, training, **stream: _dropout(x, p if training else 0, **stream)[0],
        ("T[A,B], 0.1, seed=1",),
        peer=lambda x, p, training, **_: F.dropout(x, p, training),
        judge=_judge_dropout,
        **_SCALED,
    ),
    Spec(
        "dropout_with_mask",
        _dropout,
        ("T[A,B], 0.1, seed=1, offset=7",),
        peer=_native_dropout,
        judge=_judge_dropout,
        **_SCALED,
    ),
    Spec(
        "dropout_bits",
        lambda x, p, seed, offset: _packed(_mask(x, 1 - p, seed, offset)),
        ("T[A,B], 0.1, seed=1, offset=7",),
        peer=lambda x, p, **_: _packed(x.new_empty(x.shape, dtype=torch.bool).bernoulli_(1 - p)),
        judge=lambda a, got: _judge_mask(_unpacked(got[0], a["x"]), 1 - a["p"]),
        reads=0,
        **_CONSTANT,
    ),
    Spec(
        "masked_scale_bits",
        lambda x, bits, scale: x * _unpacked(bits, x) * scale,
        ("T[8*A], uint8[A], 1.25", "T[A,B], uint8[A*B//8+1]"),
        indices={"bits": lambda _: range(256)},
        **_BY_BITS,
    ),
    Spec(
        "random_choice_with_mask",
        _choice,
        ("bool[A,B], 256, seed=1",),
        peer=lambda mask, count, **_: _highest(
            torch.rand(mask.shape, dtype=torch.float64, device=mask.device), mask, count
        ),
        judge=_judge_choice,
        **_CONSTANT,
    ),
]
