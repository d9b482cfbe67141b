"""Quantised values, blocks and groups in plain PyTorch, for the references that take them."""

from collections.abc import Collection
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from eaves.spec import ties
from eaves.spec.base import Arguments, positive
from eaves.spec.common import as_dtype

FP4 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]


def small(x: Tensor) -> Tensor:
    """Scales for integer samples."""
    return positive(x) / 8


def all_if(a: Arguments, *names: str) -> Collection[str]:
    """For `Spec.frozen`: every argument, if one of these is given."""
    return a.keys() if any(a.get(name) is not None for name in names) else ()


def levels(dtype: Any, format: str = "") -> tuple[float, float]:
    if format:
        return (-8, 7) if format == "int4" else (-6, 6)
    info = (torch.finfo if as_dtype(dtype).is_floating_point else torch.iinfo)(as_dtype(dtype))
    return info.min, info.max


def encoded(x: Tensor, dtype: Any, format: str = "") -> Tensor:
    dtype, (low, high) = as_dtype(dtype), levels(dtype, format)
    if not format and dtype.is_floating_point:
        return x.clamp(low, high).to(dtype).contiguous()
    if format == "fp4":
        # Even codes come first, so that they win ties.
        order = torch.tensor([0, 2, 4, 6, 1, 3, 5, 7], device=x.device)
        sizes = torch.tensor(FP4, device=x.device)[order]
        codes = order[(x.nan_to_num(0).abs().clamp(max=6)[..., None] - sizes).abs().argmin(-1)]
        codes = codes + 8 * x.nan_to_num(0).signbit()
    else:
        codes = ties.rounded(x.nan_to_num(0)).double().clamp(low, high).long()
    if format:
        return (codes[..., ::2] & 15 | codes[..., 1::2] << 4).to(torch.uint8).contiguous()
    return codes.to(dtype).contiguous()


def unpack_int4(x: Tensor) -> Tensor:
    signed = x.to(torch.int8)
    return torch.stack([signed << 4 >> 4, signed >> 4], -1).flatten(-2)


def decoded(q: Tensor, format: str, dim: int, dtype: torch.dtype) -> Tensor:
    if not format:
        return q.to(dtype)
    whole = unpack_int4(q.movedim(dim, -1)).movedim(-1, dim)
    if format == "int4":
        return whole.to(dtype)
    return (
        torch.tensor(FP4, dtype=dtype, device=q.device)[whole.long() & 7]
        * whole.sign().add(0.5).sign()
    )


def group_of(offsets: Tensor, rows: int, counts: bool = False) -> Tensor:
    """Each row's group, or the number of groups after the last."""
    ends = offsets.cumsum(0) if counts else offsets.long()
    return torch.searchsorted(ends.contiguous(), torch.arange(rows, device=ends.device), right=True)


def block_numbers(rows: int, size: int, offsets: Any, device: Any, counts: bool = False) -> Tensor:
    """Each row's block. With groups, those after the last group get the number of all blocks."""
    places = torch.arange(rows, device=device)
    if offsets is None or size == 1:
        return places // size
    group = group_of(offsets, rows, counts)
    start = F.pad(offsets.cumsum(0) if counts else offsets.long(), (1, 0))[group]
    numbers = start // size + group + (places - start) // size
    return numbers.where(group < len(offsets), rows // size + len(offsets))


def spread(
    scale: Any, like: Tensor, block: Any, inner: int, groups: Any = None, exponents: bool = True
) -> Any:
    """A value for each of `like`'s, from one for each block. `groups`: (axis, offsets, counts)."""
    if not isinstance(scale, Tensor):
        return scale
    block = [block] if isinstance(block, int) else block
    sizes = (
        dict(zip((-2, -1), block, strict=True))
        if len(block) == 2
        else dict(zip([inner], block, strict=False))
    )
    if scale.dtype == torch.uint8 and exponents:
        scale = torch.ldexp(torch.ones_like(scale, dtype=like.dtype), scale.int() - 127)
        sizes.setdefault(inner, 32)
    scale = scale.to(like.dtype)
    for dim in range(-min(scale.ndim, 2), 0):
        count, length = scale.shape[dim], like.shape[dim]
        if count != 1 and (count != length or sizes.get(dim, 1) > 1):
            offsets, counts = groups[1:] if groups and groups[0] == dim else (None, False)
            size = sizes.get(dim) or length // count
            numbers = block_numbers(length, size, offsets, like.device, counts)
            scale = scale.index_select(dim, numbers.clamp(max=count - 1))
    return scale


def by_group(parameter: Any, offsets: Any, rows: int, counts: bool = False) -> Any:
    """A matrix with a row for each group, as one with a row for each row."""
    if offsets is None or not isinstance(parameter, Tensor) or parameter.ndim != 2:
        return parameter
    return parameter[group_of(offsets, rows, counts).clamp(max=len(parameter) - 1)]


def in_groups(y: Tensor, offsets: Any, counts: bool = False) -> Tensor:
    """With zeros after the last group."""
    if offsets is None:
        return y
    return y.where(group_of(offsets, len(y), counts)[:, None] < len(offsets), 0)


def scaled_rows(x: Tensor, dtype: Any = torch.int8, format: str = "") -> tuple[Tensor, Tensor]:
    """Codes and a scale for each row."""
    top = F.pad(x.abs(), (0, 1)).amax(-1, True)
    scale = top / top.new_tensor(levels(dtype, format)[1])
    return encoded(x / scale.where(scale != 0, 1), dtype, format), scale.float()


def cuts(like: Tensor, total: int, whole: bool = True) -> Tensor:
    """Rising ends of uneven runs, some of them empty, from integer samples."""
    ends = (like.long() * 7919 % (total + 1)).sort().values
    if len(ends) > 2:
        ends[1] = ends[0]
    if whole and len(ends):
        ends[-1] = total
    return ends.to(like.dtype)


def ends_for(a: Arguments, total: int) -> Arguments:
    """Consistent `offsets`, as ends or as counts. With an even total they cover it."""
    if a.get("offsets") is None:
        return {}
    ends = cuts(a["offsets"], total, total % 2 == 0)
    return {"offsets": ends.diff(prepend=ends.new_zeros(1)) if a.get("counts") else ends}


def exponents(a: Arguments) -> Arguments:
    """Scales that are uint8 get exponents a little below 1, and other bytes every value."""
    found = {}
    for name, x in a.items():
        if isinstance(x, Tensor) and x.dtype == torch.uint8 and "zero_point" not in name:
            noise = torch.randint(
                256, x.shape, generator=torch.Generator().manual_seed(0), dtype=x.dtype
            )
            found[name] = x.copy_(noise % 4 + 123 if "scale" in name else noise)
    return found
