"""Pooling."""

import functools
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from eaves.spec.base import Arguments, Spec, batch_of, per_axis, wide
from eaves.spec.common import in_forward_mode


def _max_pool(
    x: Tensor,
    ksize: Any,
    strides: Any,
    mode: str,
    pads: Any,
    layout: str,
    whole: bool,
    ceil_mode: bool,
    dilation: Any,
) -> Tensor:
    def pair(given: Any) -> list[int]:
        given = per_axis(given, 2)
        return list(given if len(given) == 2 else given[2:] if layout == "NCHW" else given[1:3])

    image = x if layout == "NCHW" else x.permute(0, 3, 1, 2)
    sides = list(image.shape[2:])
    window = sides if whole else pair(ksize)
    steps = pair(strides) if strides else window
    gaps = pair(dilation or 1)
    pads = pads or [0] * 4
    if whole:
        pads = [0] * 4
    elif mode == "same":
        totals = [
            max((-(-n // s) - 1) * s + (k - 1) * d + 1 - n, 0)
            for n, k, s, d in zip(sides, window, steps, gaps, strict=True)
        ]
        pads = [half for total in totals for half in (total // 2, total - total // 2)]
    wide = image if x.is_floating_point() else image.double()
    padded = F.pad(wide, [*pads[2:], *pads[:2]], value=-math.inf) if any(pads) else wide
    y = F.max_pool2d(padded, window, steps, 0, gaps, ceil_mode)
    # No window starts in the padding after the image.
    height, width = (
        -(-(n + before) // s) for n, before, s in zip(sides, pads[::2], steps, strict=True)
    )
    y = y[:, :, :height, :width].to(x.dtype)
    return y.contiguous() if layout == "NCHW" else y.permute(0, 2, 3, 1).contiguous()


def _is_uneven(padding: Any, axes: int) -> bool:
    return isinstance(padding, list) and len(padding) == 2 * axes


def _padded(x: Tensor, padding: list[int], value: float) -> Tensor:
    axes = len(padding) // 2
    return F.pad(x, [padding[k] for i in reversed(range(axes)) for k in (i, axes + i)], value=value)


def _in_image(y: Tensor, x: Tensor, steps: Any, padding: list[int]) -> Tensor:
    """Leaves out the windows of a padded `x` that start after its end."""
    axes = len(padding) // 2
    for k, step in enumerate(per_axis(steps, axes)):
        most = (x.shape[k - axes] + padding[k] - 1) // step + 1
        y = y.narrow(k - axes, 0, min(y.shape[k - axes], most))
    return y


def _through_channels(indices: Tensor, axes: int) -> Tensor:
    channels = torch.arange(indices.shape[-axes - 1], device=indices.device)
    return indices * len(channels) + channels.view(-1, *[1] * axes)


def _max_pools(
    axes: int, x: Tensor, size: Any, stride: Any, padding: Any, *rest: Any, index_channels: bool
) -> Any:
    dilation, ceil_mode, with_indices = rest
    image, is_uneven = x if x.is_floating_point() else x.double(), _is_uneven(padding, axes)
    if is_uneven:
        places = torch.arange(x.shape[-axes:].numel(), device=x.device).view(x.shape[-axes:])
        image, places = _padded(image, padding, -math.inf), _padded(places, padding, -1)
    pool = getattr(F, f"max_pool{axes}d")
    finds = with_indices or type(x) is not Tensor  # The other 1-D kernel takes no symbolic sizes.
    even = 0 if is_uneven else padding or 0
    found = pool(image, size, stride, even, dilation or 1, ceil_mode, finds)
    if is_uneven and ceil_mode:
        crop = functools.partial(_in_image, x=x, steps=stride or size, padding=padding)
        found = tuple(map(crop, found)) if finds else crop(found)
    if not with_indices:
        return (found[0] if finds else found).to(x.dtype)
    indices = places.take(found[1]) if is_uneven else found[1]
    return found[0].to(x.dtype), _through_channels(indices, axes) if index_channels else indices


def _adaptive_max_pools(axes: int, x: Tensor, size: Any, with_indices: bool) -> Any:
    if x.shape[-axes - 1] == 0:
        raise ValueError("PyTorch refuses this only in some ranks")
    pool = getattr(F, f"adaptive_max_pool{axes}d")
    y, indices = pool(x if x.is_floating_point() else x.double(), size, True)
    return (y.to(x.dtype), indices) if with_indices else y.to(x.dtype)


def _avg_pools(axes: int, x: Tensor, size: Any, stride: Any, padding: Any, *rest: Any) -> Any:
    pool = getattr(F, f"avg_pool{axes}d")
    if _is_uneven(padding, axes):
        ceil_mode, counts_padding, *divisor = rest
        sums, counts = (
            pool(_padded(y, padding, 0), size, stride, 0, *rest)
            for y in (wide(x), torch.ones_like(wide(x)))
        )
        y = sums if counts_padding or any(divisor) else sums / counts
        return (_in_image(y, x, stride or size, padding) if ceil_mode else y).to(x.dtype)
    image = wide(x) if axes == 3 and x.is_cpu else x  # There is no 16-bit kernel.
    return pool(image, size, stride, padding or 0, *rest).to(x.dtype)


def _adaptive_avg_pools(axes: int, x: Tensor, size: Any) -> Any:
    if 0 in x.shape[-axes - 1 :]:
        raise ValueError("PyTorch refuses this only for some sizes")
    return getattr(F, f"adaptive_avg_pool{axes}d")(x, size)


def _max_pool_backward(grad: Tensor, indices: Tensor, size: list[int], index_channels: bool) -> Any:
    if 0 in size:
        raise ValueError("there was nothing to pool")
    first = grad.ndim - len(size)
    places = indices.flatten(first).long() // (grad.shape[first - 1] if index_channels else 1)
    zeros = grad.new_zeros(*grad.shape[:first], math.prod(size))
    y = zeros.scatter_add(-1, places, grad.flatten(first)).unflatten(-1, size)
    return y.movedim(first - 1, -1).contiguous().movedim(-1, first - 1) if index_channels else y


def _max_pool_backward_peer(
    grad: Tensor, indices: Tensor, size: list[int], index_channels: bool
) -> Any:
    if len(size) == 1 or grad.requires_grad or in_forward_mode() or 0 in grad.shape:
        return _max_pool_backward(grad, indices, size, index_channels)
    places = indices // grad.shape[-len(size) - 1] if index_channels else indices
    # Only its shape and layout are read.
    is_last = grad.ndim == len(size) + 2 and grad.stride(1) == 1 < grad.shape[1]
    x = grad.new_empty(*grad.shape[: -len(size)], *size)
    x = x.view(len(x), *size, -1).movedim(-1, 1) if is_last else x
    return getattr(torch.ops.aten, f"adaptive_max_pool{len(size)}d_backward")(
        grad, x, places.long()
    )


def _winners(a: Arguments) -> Arguments:
    """Each in its own window."""
    draws, axes = a["indices"].long(), len(a["size"])
    places = torch.zeros_like(draws)
    for k, size in enumerate(a["size"]):
        count = max(draws.shape[k - axes], 1)
        at = torch.arange(draws.shape[k - axes], device=draws.device).view(
            -1, *[1] * (axes - 1 - k)
        )
        places = places * size + at * size // count + (draws >> 4 * k) % max(size // count, 1)
    places = _through_channels(places, axes) if a["index_channels"] else places
    return {"indices": places.to(a["indices"].dtype)}


_MAXIMA = {
    "max_pool1d": (
        "T[2,A,B+1], 2",
        "T[A,B], 3, 2, 1, 1, True, True",
        "T[2,A,B], 4, 1, [1,2], return_indices=True",
    ),
    "max_pool2d": (
        "T[2,A,B,C], 3, 2, 1",
        "T[2,B,C,A].permute(0,3,1,2), [3,2], [2,1], 1, 1, True, True",
        "T[A,B+2,C+4], [2,3], [1,5], 0, 2, return_indices=True, index_channels=True",
        "T[1,B,C,A].permute(0,3,1,2), 2, 2, [0,1,1,0], return_indices=True, index_channels=True",
    ),
    "max_pool3d": (
        "T[1,A,B+1,3,C+1], 2",
        "T[1,B,3,C,A].permute(0,4,1,2,3), [3,2,3], [2,1,2], 1, 1, True, True",
        "T[A,B+2,2,C], [2,1,1], 1, 0, 2, return_indices=True",
    ),
    "adaptive_max_pool1d": ("T[2,A,B], 3", "T[A,B], C+1, True"),
    "adaptive_max_pool2d": (
        "T[2,A,B,C], [3,5], True",
        "T[2,B,C,A].permute(0,3,1,2), 1, True",
        "T[A,B,C], [2,C+1]",
    ),
    "adaptive_max_pool3d": ("T[1,A,B,3,C], 2", "T[1,B,5,C,A].permute(0,4,1,2,3), [2,3,C+1], True"),
}
_MEANS = {
    "avg_pool1d": (
        "T[2,A,B+1], 2",
        "T[A,B], 3, 2, 1, True, False",
        "T[2,A,B], 3, 2, [0,2], False, False",
    ),
    "avg_pool2d": (
        "T[2,A,B+1,C+1], 2",
        "T[A,B,C], [3,2], [2,1], 1, True",
        "T[2,B,C,A].permute(0,3,1,2), 3, 2, 1, True, False",
        "T[1,A,B+1,C], [2,1], 1, divisor_override=3",
        "T[1,A,B,C], 2, 1, [0,1,1,0]",
    ),
    "avg_pool3d": (
        "T[1,A,B+1,3,C+1], 2",
        "T[1,B+3,2,C+3,A].permute(0,4,1,2,3), [3,2,3], [2,1,2], 1, True, False",
        "T[A,B+1,2,C], [2,2,1], 1, divisor_override=3",
    ),
    "adaptive_avg_pool1d": ("T[2,A,B], 3", "T[A,B], C+1"),
    "adaptive_avg_pool2d": (
        "T[2,A,B,C], [3,5]",
        "T[2,B,C,A].permute(0,3,1,2), 1",
        "T[A,B,C], [2,C+1]",
    ),
    "adaptive_avg_pool3d": ("T[1,A,B,3,C], 2", "T[1,B,5,C,A].permute(0,4,1,2,3), [2,3,C+1]"),
}


def _spec(name: str, calls: Any, plain: Any, adaptive: Any, **others: Any) -> Spec:
    axes = int(name[-2])
    reference = functools.partial(adaptive if name.startswith("adaptive") else plain, axes)
    return Spec(name, reference, calls, batched=batch_of("x", axes + 2), flops=2**axes, **others)


SPECS = [
    Spec(
        "max_pool",
        _max_pool,
        (
            "T[2,A,B+1,C+1], 2",
            "T[1,A,B,C], [3,4], [2,3], 'same'",
            "T[2,B,C,A], [1,3,3,1], [1,2,1,1], 'same', data_format='NHWC'",
            "T[1,A,B+1,C+1], [3,2], [2,2], 'explicit', [1,0,1,1], ceil_mode=True",
            "T[1,B+2,C+2,A], 3, 2, 'valid', data_format='NHWC', ceil_mode=True",
            "T[2,A,B,C], global_pooling=True",
            "T[1,A,B+4,C+3], [3,2], [1,2], 'explicit', [1,2,1,0], dilation=[2,3]",
        ),
        ulps=0,
        batched=batch_of("x", 1),
        integers=True,
        flops=4,
    ),
    *(
        _spec(*item, _max_pools, _adaptive_max_pools, ulps=0, integers=True)
        for item in _MAXIMA.items()
    ),
    *(_spec(*item, _avg_pools, _adaptive_avg_pools, backward_reads={}) for item in _MEANS.items()),
    Spec(
        "max_pool_backward",
        _max_pool_backward,
        (
            "T[2,A,B,C], int64[2,A,B,C], [2*B,2*C]",
            "T[A,B], int32[A,B], [C]",
            "T[1,B,2,C,A].permute(0,4,1,2,3), int64[1,B,2,C,A].permute(0,4,1,2,3), [3,5,C+1]",
        ),
        peer=_max_pool_backward_peer,
        indices={"indices": lambda _: range(1 << 12)},
        consistent=_winners,
        batched=lambda a: ["grad", "indices"] * (a["grad"].ndim == len(a["size"]) + 2),
        shapes=lambda a: [[*a["grad"].shape[: -len(a["size"])], *a["size"]]],
        dense=True,
        backward_reads={"grad": ["indices"]},
    ),
]
