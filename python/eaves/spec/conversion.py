from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from eaves.spec.base import Arguments, Spec, all_but_along_dim, batch_of


def _layout(name: str, reference: Any, calls: Sequence[str], batched: Any, **options: Any) -> Spec:
    options = {"backward_reads": {}, "exact": True, "integers": True, **options}
    return Spec(name, reference, calls, ulps=0, batched=batched, flops=0, **options)


def _contiguous(x: Tensor) -> Tensor:
    return x.clone(memory_format=torch.contiguous_format)


def _stacked(a: Arguments) -> Sequence[str]:
    return ["tensors"] if a["dim"] % (a["tensors[0]"].ndim + 1) else []


def _repeated(a: Arguments) -> Sequence[str]:
    return ["x"] if len(a["repeats"]) == a["x"].ndim else []


def _repeat_interleave(x: Tensor, repeats: Any, dim: Any, output_size: Any) -> Tensor:
    return torch.repeat_interleave(x, repeats, dim, output_size=output_size)


# PyTorch's unshuffle, which is also its shuffle's backward, gives an empty tensor the wrong shape.
def _pixel_shuffle(x: Tensor, r: int) -> Tensor:
    return F.pixel_shuffle(x, r) if x.numel() else x.reshape(F.pixel_shuffle(x, r).shape)


def _pixel_unshuffle(x: Tensor, r: int) -> Tensor:
    return (
        F.pixel_unshuffle(x, r)
        if x.numel()
        else x.reshape(F.pixel_unshuffle(x.to("meta"), r).shape)
    )


def unpack_int4(x: Tensor) -> Tensor:
    signed = x.to(torch.int8)
    return torch.stack([signed << 4 >> 4, signed >> 4], -1).flatten(-2)


SPECS = [
    _layout(
        "contiguous",
        _contiguous,
        (
            "T[A,B].permute(1,0)",
            "T[A,B,C].permute(0,2,1)",
            "T[A,3,B,C].permute(0,2,1,3)",
            "T[A,B,2].permute(2,0,1)",
            "T[2,A,B].permute(1,2,0)",
            "T[A,1,C].expand(A,B,C)",
            "T[]",
        ),
        batch_of("x", 1),
    ),
    _layout(
        "permute",
        lambda x, dims: _contiguous(x.permute(dims)),
        ("T[A,B,C], [2,0,1]", "T[A,2,B,3,C], [4,1,-2,0,2]"),
        lambda _: (),
    ),
    _layout(
        "copy",
        torch.Tensor.copy_,
        ("T[A,B], T[A,B]", "T[A,B,C], T[B,1]", "T[A,B], float32[B,A].permute(1,0)", "T[A,B], 3"),
        lambda a: ("dst", "src") if getattr(a["src"], "ndim", 0) == a["dst"].ndim else ("dst",),
        has_derivatives=False,
        reads=1,
    ),
    _layout(
        "cat",
        torch.cat,
        (
            "[T[A,B], T[C,B]]",
            "[T[A,B,C], T[A,1,C], T[A,B,C]], 1",
            "[T[A,B], T[A,C], T[A,3], T[A,0], T[A,B]], -1",
            "[T[A,B], float32[A,C]], 1",
        ),
        lambda a: ["tensors"] if a["dim"] % a["tensors[0]"].ndim else [],
    ),
    _layout(
        "stack",
        torch.stack,
        ("[T[A,B], T[A,B]]", "[T[A,B], T[A,B], T[A,B]], 1", "[T[A], T[A]], -1", "[T[], T[]]"),
        _stacked,
    ),
    _layout(
        "repeat",
        torch.Tensor.repeat,
        (
            "T[A,B], [3,1]",
            "T[A,B], [1,2]",
            "T[A], [2,1,4]",
            "T[2,2,2,2,2,2,2,2], [2,2,2,2,2,1,2,2]",
        ),
        _repeated,
    ),
    _layout(
        "repeat_interleave",
        _repeat_interleave,
        (
            "T[A,B,C], 3, 1",
            "T[A,B], 2, -1",
            "T[A,B], 8, 0",
            "T[A,B], 2",
            "T[A,B,C], int64[B], 1",
            "T[A,B], int32[A], 0",
        ),
        all_but_along_dim("x"),
        indices={"repeats": lambda _: range(4)},
        sized_by=["repeats"],
        assumed_size=lambda a: 3 * (a["x"].numel() if a["dim"] is None else a["x"].size(a["dim"])),
    ),
    _layout(
        "pixel_shuffle",
        _pixel_shuffle,
        ("T[2,4*A,B,C], 2", "T[9*A,B,C], 3", "T[2,B,C,4*A].permute(0,3,1,2), 2"),
        batch_of("x", 4),
    ),
    _layout(
        "pixel_unshuffle",
        _pixel_unshuffle,
        ("T[2,A,2*B,2*C], 2", "T[A,3*B,3*C], 3", "T[2,2*B,2*C,A].permute(0,3,1,2), 2"),
        batch_of("x", 4),
    ),
    _layout(
        "pad",
        F.pad,
        (
            "T[2,A,B,C], [1,2,2,0]",
            "T[A,B+2], [3,-1,0,1], 'constant', 7",
            "T[2,A,B+2,C+1], [1,1,2,1], 'reflect'",
            "T[2,B+1,C+1,A].permute(0,3,1,2), [1,1,1,1], 'reflect'",
            "T[2,A,B+1], [3,70], 'replicate'",
            "T[1,A,2,B+1,C+2], [2,1,1,0,1,1], 'circular'",
        ),
        lambda a: ["x"] if len(a["pad"]) < 2 * a["x"].ndim else [],
    ),
]

SPECS += [
    Spec(
        "fill",
        torch.fill,
        ("T[A,B], 3", "T[], 0"),
        ulps=0,
        integers=True,
        backward_reads={},
        reads=0,
    ),
    _layout(
        "roll",
        lambda x, shifts, dims: _contiguous(torch.roll(x, shifts, dims or ())),
        ("T[A,B], 3, 1", "T[A,B,C], [-1,40,2], [0,-1,0]", "T[A,B], -5"),
        lambda _: (),
    ),
    _layout("tril", torch.tril, ("T[A,B]", "T[A,B,C], -2", "T[A,B], 40"), batch_of("x", 3)),
    _layout("triu", torch.triu, ("T[A,B]", "T[A,B,C], 1", "T[A,B], -40"), batch_of("x", 3)),
    _layout(
        "unpack_int4",
        unpack_int4,
        ("uint8[A,B]", "uint8[A]"),
        batch_of("x", 2),
        indices={"x": lambda _: range(256)},
        has_derivatives=False,
    ),
]
