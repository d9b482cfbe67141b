"""The exponent stream, written and read with PyTorch from the format's description."""

import heapq
import math
import struct
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from eaves.spec.base import Arguments, Spec
from eaves.spec.common import uncut

_CHUNK = 1024
_SLAB = 256 * _CHUNK
_LONGEST = 12
_HEADER = 148
_WORD = 2**32 - 1
_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def _lengths(counts: Sequence[int], least: int = 1) -> list[int]:
    lengths = [0] * 256
    trees = sorted((max(n, least), symbol, [symbol]) for symbol, n in enumerate(counts) if n)
    for node in range(256, 255 + len(trees)):
        (a, _, left), (b, _, right) = heapq.heappop(trees), heapq.heappop(trees)
        heapq.heappush(trees, (a + b, node, left + right))
        for symbol in left + right:
            lengths[symbol] += 1
    if max(lengths) > _LONGEST:
        return _lengths(counts, 2 * least)
    return [max(length, n > 0) for length, n in zip(lengths, counts, strict=True)]


def _codes(lengths: Sequence[int]) -> list[int]:
    """With the first bit lowest."""
    codes, taken = [0] * 256, 0
    for length, symbol in sorted((n, symbol) for symbol, n in enumerate(lengths) if n):
        codes[symbol] = int(f"{taken:0{_LONGEST}b}"[:length][::-1], 2)
        taken += 1 << _LONGEST - length
    return codes


def _check_terms(words: Tensor, first: int = 0) -> Tensor:
    positions = torch.arange(first, first + len(words), device=words.device)
    mixed = (words + positions * 0x9E3779B9) * 0x85EBCA6B & _WORD
    return (mixed ^ mixed >> 15) * 0xC2B2AE35 & _WORD


def _bytes(numbers: Tensor, size: int) -> Tensor:
    return numbers.reshape(-1, 1).view(torch.uint8)[:, :size]


def _in_chunks(x: Tensor, size: int = _CHUNK) -> Tensor:
    return F.pad(x, [0, -len(x) % size]).view(-1, size)


def _coded(tops: Tensor, lengths: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
    """Each chunk's number of bytes, and all the bytes."""
    bits = _in_chunks(lengths[tops])
    sizes = (bits.sum(1) + 7) // 8
    starts = (bits.cumsum(1) - bits + 8 * (sizes.cumsum(0) - sizes)[:, None]).flatten()[: len(tops)]
    shifted = _bytes(codes[tops] << starts % 8, 3)
    coded = shifted.new_zeros(int(sizes.sum()) + 2)
    for i in range(3):
        coded.index_add_(0, starts // 8 + i, shifted[:, i])
    return sizes, coded[:-2]


def _encode(x: Tensor, **_: Any) -> tuple[Tensor, Tensor]:
    flat = x.new_empty(x.numel()).copy_(x.flatten())
    planes = flat.view(torch.uint8).view(len(flat), x.element_size()).T
    histogram = torch.bincount(planes[-1], minlength=256)
    lengths = _lengths(histogram.tolist())
    head = struct.pack("<4sBBxxq", b"EAVX", 1, _DTYPES.index(x.dtype) + 1, len(flat))
    head += bytes(low | high << 4 for low, high in zip(lengths[::2], lengths[1::2], strict=True))
    header = histogram.new_tensor(struct.unpack("<36I", head))
    header = torch.cat([header, _check_terms(header).sum(0, keepdim=True)])
    tables = histogram.new_tensor([lengths, _codes(lengths)])
    each, narrow = 1 + (x.dtype == torch.float64), x.element_size() == 2
    sums, sizes, coded = [histogram[:0]], [histogram[:0]], []
    for first in range(0, len(flat), _SLAB):
        words = flat[first : first + _SLAB].view(torch.uint16 if narrow else torch.uint32).long()
        sums.append(_in_chunks(_check_terms(words, each * first), each * _CHUNK).sum(1))
        size, part = _coded(planes[-1, first : first + _SLAB].long(), *tables)
        sizes.append(size)
        coded.append(part)
    entries = torch.cat([_bytes(torch.cat(sizes).cumsum(0), 8), _bytes(torch.cat(sums), 4)], 1)
    parts = (_bytes(header, 4), entries, planes[:-1], *coded)
    return torch.cat([part.flatten() for part in parts]), histogram


def _decode(stream: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """All chunks at once, a code at a time. It trusts the stream."""
    count, size = math.prod(shape), dtype.itemsize
    lengths = [half for pair in stream[16:144].tolist() for half in (pair & 15, pair >> 4)]
    symbols = stream.new_zeros(1 << _LONGEST, dtype=torch.int64)
    for symbol, code in enumerate(_codes(lengths)):
        if lengths[symbol]:
            symbols[code :: 1 << lengths[symbol]] = symbol
    steps = symbols.new_tensor(lengths)[symbols]
    chunks = -(-count // _CHUNK)
    sizes = [_HEADER, 12 * chunks, count * (size - 1)]
    _, entries, planes, coded = stream.split([*sizes, len(stream) - sum(sizes)])
    ends = (entries.view(chunks, 12)[:, :7].long() << 8 * torch.arange(7).to(symbols)).sum(1)
    coded = F.pad(coded, [0, 2 * _CHUNK + 3]).int()  # The last chunk runs on past its end.
    windows = coded[:-2] | coded[1:-1] << 8 | coded[2:] << 16
    used, tops = 8 * F.pad(ends, [1, 0])[:-1], stream.new_zeros(_CHUNK, chunks)
    for i in range(min(count, _CHUNK)):
        run = windows[used >> 3] >> (used & 7) & (1 << _LONGEST) - 1
        tops[i], used = symbols[run], used + steps[run]
    whole = torch.cat([planes, tops.T.flatten()[:count]]).view(size, count).T
    return stream.new_empty(count * size).copy_(whole.flatten()).view(dtype).view(*shape)


def _stream_of_samples(a: Arguments) -> dict[str, Tensor]:
    draws = torch.randn(a["shape"], generator=torch.Generator().manual_seed(int(a["stream"].sum())))
    return {"stream": _encode(draws.to(a["dtype"]))[0]}


_CODE: dict[str, Any] = {
    "exact": True,
    "ulps": 0,
    "has_derivatives": False,
    "waits": lambda _: True,
    "batched": uncut,
}

SPECS = [
    Spec(
        "exponent_encode",
        _encode,
        ("T[A,B]",),
        sized_by=["x"],
        assumed_size=lambda a: _HEADER + a["x"].nbytes,
        shapes=lambda a: [[a["output_size"]], [256]],
        **_CODE,
    ),
    Spec(
        "exponent_decode",
        _decode,
        ("uint8[E], [E], T",),
        consistent=_stream_of_samples,
        shapes=lambda a: [a["shape"]],
        **_CODE,
    ),
]
