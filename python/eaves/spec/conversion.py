from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from eaves.spec.base import Arguments, Spec, all_but_along_dim, batch_of
from eaves.spec.codes import unpack_int4
from eaves.spec.common import dense, layout


def _stacked(a: Arguments) -> Sequence[str]:
    return ["tensors"] if a["dim"] % (a["tensors[0]"].ndim + 1) else []


def _repeated(a: Arguments) -> Sequence[str]:
    return ["x"] if len(a["repeats"]) == a["x"].ndim else []


def _permute(x: Tensor, dims: Any, shape: Any, reshape_first: bool) -> Tensor:
    if shape is None:
        return dense(x.permute(dims))
    if reshape_first:
        return dense(x.reshape(shape).permute(dims))
    return dense(x.permute(dims)).view(shape)


def _repeat_interleave(
    x: Tensor, repeats: Any, dim: Any, output_size: Any, padded_size: Any
) -> Tensor:
    y = torch.repeat_interleave(x, repeats, dim, output_size=output_size)
    if padded_size is None:
        return y
    along = (dim or 0) % y.ndim
    return F.pad(y, [0, 0] * (y.ndim - 1 - along) + [0, padded_size - y.shape[along]])


def _pad(x: Tensor, pad: Sequence[int], mode: str, value: Any) -> Tensor:
    if mode != "symmetric":
        return F.pad(x, pad, mode, value)
    for k in range(0, len(pad), 2):
        axis = -1 - k // 2
        before = x.narrow(axis, 0, pad[k])
        after = x.narrow(axis, x.shape[axis] - pad[k + 1], pad[k + 1])
        x = torch.cat([before.flip(axis), x, after.flip(axis)], axis)
    return x.contiguous()


def _fill_each(tensors: Sequence[Tensor], value: Any) -> None:
    for x in tensors:
        x.fill_(value)


def _reverse_sequence(x: Tensor, lengths: Tensor, batch_dim: int, seq_dim: int) -> Tensor:
    rows = x.movedim((batch_dim, seq_dim), (0, 1))
    pairs = zip(rows, map(int, lengths), strict=True)
    turned = [torch.cat([row[:n].flip(0), row[n:]]) for row, n in pairs]
    return dense((torch.stack(turned) if turned else rows).movedim((0, 1), (batch_dim, seq_dim)))


def _reverse_by_index(x: Tensor, lengths: Tensor, batch_dim: int, seq_dim: int) -> Tensor:
    rows = x.movedim((batch_dim, seq_dim), (0, 1))
    batch, steps = (torch.arange(n, device=x.device) for n in rows.shape[:2])
    index = torch.where(steps < lengths[:, None], lengths[:, None] - 1 - steps, steps)
    return rows[batch[:, None], index].movedim((0, 1), (batch_dim, seq_dim)).contiguous()


# PyTorch's unshuffle, which is also its shuffle's backward, gives an empty tensor the wrong shape.
def _pixel_shuffle(x: Tensor, r: int) -> Tensor:
    return F.pixel_shuffle(x, r) if x.numel() else x.reshape(F.pixel_shuffle(x, r).shape)


def _pixel_unshuffle(x: Tensor, r: int) -> Tensor:
    return (
        F.pixel_unshuffle(x, r)
        if x.numel()
        else x.reshape(F.pixel_unshuffle(x.to("meta"), r).shape)
    )


def _depth_to_space(x: Tensor, r: int, mode: str) -> Tensor:
    if mode == "CRD":
        return _pixel_shuffle(x, r)
    n, depth, h, w = x.shape
    blocks = x.reshape(n, r, r, depth // r**2, h, w).permute(0, 3, 4, 1, 5, 2)
    return dense(blocks).view(n, depth // r**2, h * r, w * r)


def _space_to_depth(x: Tensor, r: int, mode: str) -> Tensor:
    if mode == "CRD":
        return _pixel_unshuffle(x, r)
    n, c, h, w = x.shape
    blocks = x.reshape(n, c, h // r, r, w // r, r).permute(0, 3, 5, 1, 2, 4)
    return dense(blocks).view(n, c * r * r, h // r, w // r)


SPECS = [
    layout(
        "contiguous",
        dense,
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
    layout(
        "permute",
        _permute,
        ("T[A,B,C], [2,0,1]", "T[A,2,B,3,C], [4,1,-2,0,2]"),
    ),
    layout(
        "copy",
        torch.Tensor.copy_,
        ("T[A,B], T[A,B]", "T[A,B,C], T[B,1]", "T[A,B], float32[B,A].permute(1,0)", "T[A,B], 3"),
        lambda a: ("dst", "src") if getattr(a["src"], "ndim", 0) == a["dst"].ndim else ("dst",),
        has_derivatives=False,
        reads=1,
    ),
    layout(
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
    layout(
        "stack",
        torch.stack,
        ("[T[A,B], T[A,B]]", "[T[A,B], T[A,B], T[A,B]], 1", "[T[A], T[A]], -1", "[T[], T[]]"),
        _stacked,
    ),
    layout(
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
    layout(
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
    layout(
        "pixel_shuffle",
        _pixel_shuffle,
        ("T[2,4*A,B,C], 2", "T[9*A,B,C], 3", "T[2,B,C,4*A].permute(0,3,1,2), 2"),
        batch_of("x", 4),
    ),
    layout(
        "pixel_unshuffle",
        _pixel_unshuffle,
        ("T[2,A,2*B,2*C], 2", "T[A,3*B,3*C], 3", "T[2,2*B,2*C,A].permute(0,3,1,2), 2"),
        batch_of("x", 4),
    ),
    layout(
        "pad",
        _pad,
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
    layout(
        "roll",
        lambda x, shifts, dims: dense(torch.roll(x, shifts, dims or ())),
        ("T[A,B], 3, 1", "T[A,B,C], [-1,40,2], [0,-1,0]", "T[A,B], -5"),
    ),
    layout(
        "foreach_fill",
        _fill_each,
        ("[T[A,B], T[C], float32[B]], 3",),
        has_derivatives=False,
        reads=0,
    ),
    layout("tile", torch.tile, ("T[A,B], [2,2]", "T[A,B,C], [3]")),
    layout(
        "broadcast_to",
        lambda x, shape: dense(x.expand(shape)),
        ("T[A,1,C], [A,B,C]", "T[B,1], [A,-1,C]"),
    ),
    layout(
        "depth_to_space",
        _depth_to_space,
        ("T[2,4*A,B,C], 2", "T[1,9*A,B,C], 3, 'CRD'"),
        batch_of("x", 4),
    ),
    layout("space_to_depth", _space_to_depth, ("T[2,A,2*B,2*C], 2",), batch_of("x", 4)),
    layout(
        "reverse_sequence",
        _reverse_sequence,
        ("T[8,A,B], int64[8]", "T[A,B,3], int32[3], -1, 0"),
        peer=_reverse_by_index,
        indices={"lengths": lambda a: range(a["x"].shape[a["seq_dim"]] + 1)},
    ),
    layout("tril", torch.tril, ("T[A,B]", "T[A,B,C], -2", "T[A,B], 40"), batch_of("x", 3)),
    layout("triu", torch.triu, ("T[A,B]", "T[A,B,C], 1", "T[A,B], -40"), batch_of("x", 3)),
    layout(
        "unpack_int4",
        unpack_int4,
        ("uint8[A,B]", "uint8[A]"),
        batch_of("x", 2),
        indices={"x": lambda _: range(256)},
        has_derivatives=False,
    ),
]
