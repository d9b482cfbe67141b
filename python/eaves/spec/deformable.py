from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from eaves.spec.base import Spec, wide
from eaves.spec.common import in_forward_mode


def _with_grid_sample(
    value: Tensor, heights: Sequence[int], widths: Sequence[int], locations: Tensor, weights: Tensor
) -> Tensor:
    """A level at a time, with the heads in the batch. PyTorch's 16-bit grid_sample can crash."""
    batch, _, heads, channels = value.shape
    total, start = value.new_zeros(()), 0
    for level, (height, width) in enumerate(zip(heights, widths, strict=True)):
        image = wide(value.narrow(1, start, height * width)).permute(0, 2, 3, 1)
        image = image.reshape(batch * heads, channels, height, width)
        grid = 2 * wide(locations[:, :, :, level]).transpose(1, 2).flatten(0, 1) - 1
        samples = F.grid_sample(image, grid.to(image.dtype), align_corners=False)
        by = weights[:, :, :, level].transpose(1, 2).flatten(0, 1)
        total = total + (samples * by[:, None]).sum(-1)
        start += height * width
    return total.view(batch, heads * channels, locations.shape[1]).mT.to(value.dtype).contiguous()


def _with_gathers(
    value: Tensor, heights: Sequence[int], widths: Sequence[int], locations: Tensor, weights: Tensor
) -> Tensor:
    """The same for the tangents, which PyTorch's grid_sample lacks."""
    batch, _, heads, _ = value.shape
    entry = torch.arange(batch, device=value.device).view(-1, 1, 1, 1)
    head = torch.arange(heads, device=value.device).view(-1, 1)
    total, start = value.new_zeros(()), 0
    for level, (height, width) in enumerate(zip(heights, widths, strict=True)):
        x, y = (locations[:, :, :, level, :, k] * n - 0.5 for k, n in enumerate((width, height)))
        left, top = x.detach().floor(), y.detach().floor()
        for column, across in ((left, left + 1 - x), (left + 1, x - left)):
            for row, down in ((top, top + 1 - y), (top + 1, y - top)):
                inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
                pixel = start + (row.long() * width + column.long()).where(inside, 0)
                by = (across * down * weights[:, :, :, level]).where(inside, 0)
                total = total + (value[entry, pixel, head] * by[..., None]).sum(-2)
        start += height * width
    return total.flatten(2).to(value.dtype).contiguous()


def _reference(value: Tensor, *others: object) -> Tensor:
    return (_with_gathers if in_forward_mode() else _with_grid_sample)(value, *others)  # type: ignore[arg-type]


SPECS = [
    Spec(
        "multi_scale_deformable_attention",
        _reference,
        (
            "T[2,1360,2,B], [32,16,8,4], [32,16,8,4], T[2,A,2,4,4,2], T[2,A,2,4,4]",
            "T[A,17,3,B], [3,1], [5,2], wide[A,C,3,2,3,2], T[A,C,3,2,3]",
        ),
        domains={"locations": lambda x: 0.5 + 0.35 * x, "weights": lambda x: x / 4},
        batched=lambda _: ("value", "locations", "weights"),
        dense=True,
        gain=lambda _: 4,
        flops=lambda a: 8 * a["weights"].numel() * a["value"].shape[-1],
    ),
]
