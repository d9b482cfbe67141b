"""Boxes, regions and point clouds."""

import math
from typing import Any

import torch
from torch import Tensor

from eaves.spec.base import Arguments, Spec, batch_of, per_axis, wide
from eaves.spec.common import uncut
from eaves.spec.sampler import sampled, vision_for
from eaves.spec.selection import shares_of


def _box_iou(boxes1: Tensor, boxes2: Tensor, mode: str, aligned: bool, eps: float) -> Tensor:
    a, b = wide(boxes1), wide(boxes2)
    a, b = (a, b) if aligned else (a[..., None, :], b[..., None, :, :])
    sides = (a[..., 2:].minimum(b[..., 2:]) - a[..., :2].maximum(b[..., :2])).clamp(min=0)
    both = sides[..., 0] * sides[..., 1]
    first, second = ((x[..., 2] - x[..., 0]) * (x[..., 3] - x[..., 1]) for x in (a, b))
    whole = first if mode == "iof" else first + second - both
    y = both / (whole.clamp(min=eps) if eps > 0 else whole)
    return y.to(torch.promote_types(boxes1.dtype, boxes2.dtype)).contiguous()


def _box_iou_peer(boxes1: Tensor, boxes2: Tensor, **options: Any) -> Any:
    is_usual = options == {"mode": "iou", "aligned": False, "eps": 0} and boxes1.ndim == 2
    if not (is_usual and (vision := vision_for(boxes1))):
        return _box_iou(boxes1, boxes2, **options)
    return (
        vision.box_iou(boxes1, boxes2)
        .contiguous()
        .to(torch.promote_types(boxes1.dtype, boxes2.dtype))
    )


def _corners(x: Tensor) -> Tensor:
    return torch.cat([x[..., :2], x[..., :2] + 0.5 + x[..., 2:].abs()], -1)


def _nms(boxes: Tensor, scores: Tensor, threshold: float, **_: Any) -> Tensor:
    order, kept = scores.argsort(descending=True, stable=True), []
    while len(order):
        kept.append(int(order[0]))
        overlaps = _box_iou(boxes[order[:1]].double(), boxes[order[1:]].double(), "iou", True, 0)
        order = order[1:][~(overlaps > threshold)]
    return order.new_tensor(kept)


def _nms_peer(boxes: Tensor, scores: Tensor, threshold: float, **_: Any) -> Any:
    if vision := vision_for(boxes):
        return vision.nms(wide(boxes), scores.to(wide(boxes).dtype), threshold)
    return _nms(boxes, scores, threshold)


def _as_mask(nms: Any) -> Any:
    def mask(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
        flags = scores.new_zeros(scores.shape, dtype=torch.bool)
        return flags.index_fill_(0, nms(boxes, scores, threshold), True)

    return mask


def _region_means(x: Tensor, boxes: Tensor, cells: Any, samples: Any) -> Any:
    """Of boxes of an image's index, a centre, two sides and an angle, that all have `samples`."""
    image, left, top, width, height, angle = boxes.T[..., None, None]
    down, across = (
        (torch.arange(n * k, dtype=x.dtype, device=x.device) + 0.5) / (n * k) - 0.5
        for n, k in zip(cells, samples, strict=True)
    )
    down, across = down[:, None] * height, across * width
    places = (
        top + down * angle.cos() - across * angle.sin(),
        left + down * angle.sin() + across * angle.cos(),
    )
    pairs = list(zip(places, x.shape[2:], strict=True))
    is_near: Any = math.prod((at >= -1) & (at <= n) for at, n in pairs)
    y = sampled(x, image.long(), [at.clamp(0, n - 1) for at, n in pairs]) * is_near[..., None]
    y = y.view(len(boxes), cells[0], samples[0], cells[1], samples[1], x.shape[1])
    return y.sum((2, 4)).movedim(-1, 1) / max(math.prod(samples), 1)


def _roi_align(x: Tensor, boxes: Tensor, size: Any, scale: float, ratio: int, *flags: bool) -> Any:
    if 0 in x.shape[2:]:
        raise ValueError("there is nothing to sample")
    cells, image = per_axis(size, 2), wide(x)
    first, second = (boxes[:, k : k + 2].to(image.dtype) * scale for k in (1, 3))
    is_rotated = boxes.shape[1] == 6
    sides = second if is_rotated else second - first
    sides = sides if flags[0] else sides.clamp(min=1)
    centres = (first if is_rotated else first + sides / 2) - 0.5 * flags[0]
    angles = boxes[:, 5:] * (-1 if flags[1] else 1) if is_rotated else boxes[:, :1] * 0
    framed = torch.cat([boxes[:, :1], centres, sides, angles], 1)
    if ratio > 0:
        return _region_means(image, framed, cells, [ratio] * 2).to(x.dtype).contiguous()
    counts = (sides.flip(1) / sides.new_tensor(cells)).ceil().clamp(0, 1024).long()
    # The sum gives it a gradient even without boxes.
    y = image.new_zeros(len(boxes), x.shape[1], *cells) + image[:0].sum()
    for samples in counts.unique(dim=0):
        (chosen,) = (counts == samples).all(1).nonzero(as_tuple=True)
        y = y.index_copy(0, chosen, _region_means(image, framed[chosen], cells, samples.tolist()))
    return y.to(x.dtype)


def _roi_align_peer(x: Tensor, boxes: Tensor, *options: Any) -> Any:
    if vision := vision_for(x):
        return vision.roi_align(wide(x), boxes.to(wide(x).dtype), *options).to(x.dtype)
    return _roi_align(x, boxes, *options)


def _regions(a: Arguments) -> Arguments:
    """Mostly within the image, and up to 28 pixels long. So that float64 places them exactly too,
    they are multiples of 1/8 before they are turned."""
    draws = torch.special.ndtr(a["boxes"].double())
    extent = draws.new_tensor(a["x"].shape[:1:-1]).clamp(max=64)
    starts, sides = (1.2 * draws[:, 1:3] - 0.2) * extent, draws[:, 3:5] * extent.clamp(max=28)
    starts, sides = ((8 * y).round() / 8 for y in (starts, sides))
    ends = sides if draws.shape[1] == 6 else starts + sides
    images = (draws[:, :1] * min(len(a["x"]), 256) * 0.999).floor()
    boxes = torch.cat(
        [images, starts / a["spatial_scale"], ends / a["spatial_scale"], a["boxes"][:, 5:]], 1
    )
    return {"boxes": boxes.to(a["boxes"].dtype)}


def _three_interpolate(features: Tensor, index: Tensor, weight: Tensor) -> Any:
    if not features.shape[2] * index.shape[2]:
        raise ValueError("there are no neighbours")
    picked = features.gather(2, index.flatten(1)[:, None].long().expand(-1, features.shape[1], -1))
    return (picked.unflatten(2, index.shape[1:]) * weight[:, None]).sum(3).to(features.dtype)


def _group_points(features: Tensor, index: Tensor, point_counts: Any, centre_counts: Any) -> Tensor:
    if not len(features):
        raise ValueError("there are no points")
    places = index.long()
    if point_counts is not None:
        starts = point_counts.cumsum(0) - point_counts
        places = places + starts.repeat_interleave(centre_counts, output_size=len(index))[:, None]
    return (
        features[places.where(index >= 0, 0)].masked_fill_(index[..., None] < 0, 0).mT.contiguous()
    )


def _neighbours(a: Arguments) -> Arguments:
    if a["point_counts"] is None:
        return {}
    points = shares_of(a["point_counts"], len(a["features"]))
    centres = shares_of(a["centre_counts"], len(a["index"]))
    index = (a["index"] + 1) % (points.repeat_interleave(centres)[:, None] + 1) - 1
    return {"point_counts": points, "centre_counts": centres, "index": index.to(a["index"].dtype)}


_SUPPRESSION: dict[str, Any] = {
    "shaped": {"boxes": _corners},
    "batched": uncut,
    "has_derivatives": False,
    "flops": lambda a: 8 * len(a["boxes"]) ** 2,
}
_REGIONS: dict[str, Any] = {
    "consistent": _regions,
    "frozen": lambda _: ["boxes"],
    "batched": lambda _: ["boxes"],
    "shared": ["x"],
    "dense": True,
    "backward_reads": {"x": ["boxes"]},
    "flops": 32,
}


def _region_shapes(a: Arguments) -> list[list[Any]]:
    size = a["output_size"]
    return [
        [a["boxes"].shape[0], a["x"].shape[1], *(size if isinstance(size, list) else [size] * 2)]
    ]


SPECS = [
    Spec(
        "box_iou",
        _box_iou,
        (
            "T[A,4], T[B,4]",
            "T[A,B,4], T[A,C,4], mode='iof'",
            "T[A,B,4], wide[B,4], aligned=True, eps=2.0",
        ),
        peer=_box_iou_peer,
        shaped={"boxes1": _corners, "boxes2": _corners},
        batched=lambda a: ["boxes1"] if a["boxes2"].ndim == 2 else [],
        dense=True,
        flops=12,
    ),
    Spec(
        "nms",
        _nms,
        ("T[A,4], T[A], 0.5", "wide[A,4], T[A], 0.1"),
        peer=_nms_peer,
        sized_by=["boxes", "scores"],
        assumed_size=lambda a: len(a["boxes"]),
        shapes=lambda a: [[a["output_size"]]],
        **_SUPPRESSION,
    ),
    Spec(
        "nms_mask",
        _as_mask(_nms),
        ("T[A,4], T[A], 0.5",),
        peer=_as_mask(_nms_peer),
        shapes=lambda a: [a["scores"].shape],
        **_SUPPRESSION,
    ),
    Spec(
        "roi_align",
        _roi_align,
        (
            "T[2,A,B,C], wide[5,5], [2,4], 0.5, 2, True",
            "T[3,B,30,A].permute(0,3,1,2), T[min(C,300),5], 2",
        ),
        peer=_roi_align_peer,
        shapes=_region_shapes,
        **_REGIONS,
    ),
    Spec(
        "roi_align_rotated",
        _roi_align,
        (
            "T[2,A,B,C], wide[5,6], [2,3], 0.5, 2",
            "T[3,A,20,B], T[min(C,300),6], 2, aligned=False, clockwise=True",
        ),
        # A turned position is not exact, and at 64 pixels float64's spacing is the whole slack.
        gain=lambda _: 4,
        shapes=_region_shapes,
        **_REGIONS,
    ),
    Spec(
        "three_interpolate",
        _three_interpolate,
        (
            "T[2,A,B], int64[2,C,3], T[2,C,3]",
            "T[A,5,B].permute(0,2,1), int32[A,C,1], wide[A,C,1]",
            "T[1,A,B], int32[1,3,70], T[1,3,70]",
        ),
        indices={"index": lambda a: range(a["features"].shape[2])},
        batched=batch_of("features", 1, "index", "weight"),
        dense=True,
        flops=6,
    ),
    Spec(
        "group_points",
        _group_points,
        ("T[A,B], int32[C,5], point_counts=int32[3], centre_counts=int32[3]", "T[A,B], int64[2,C]"),
        indices={"index": lambda a: range(-1, len(a["features"]))},
        consistent=_neighbours,
        shapes=lambda a: [[a["index"].shape[0], a["features"].shape[1], a["index"].shape[1]]],
        batched=uncut,
        dense=True,
        ulps=0,
        backward_reads={"features": ["index"]},
        flops=0,
    ),
]
