"""Resizing, pooling, boxes and point clouds."""

from typing import Any

from eaves._ops import ops as e
from eaves.torch.formulas.base import BILINEAR, flat, formula


def _alpha_blend(image: Any, alpha: Any, background: Any) -> Any:
    share = alpha if alpha.is_floating_point() else e.div(e.cast(alpha, image.dtype), 255)
    behind = 0.0 if background is None else background
    return e.add(e.mul(e.sub(image, behind), share), behind)


def _box_iou(a: Any, b: Any, mode: str, aligned: bool, eps: float) -> Any:
    def area(sides: Any) -> Any:
        return e.mul(sides[..., 0], sides[..., 1])

    a, b = (a, b) if aligned else (a[..., None, :], b[..., None, :, :])
    shared = e.sub(e.minimum(a[..., 2:], b[..., 2:]), e.maximum(a[..., :2], b[..., :2]))
    both = area(e.clamp(shared, 0))
    first, second = (area(e.sub(x[..., 2:], x[..., :2])) for x in (a, b))
    whole = first if mode == "iof" else e.sub(e.add(first, second), both)
    return e.div(both, e.clamp(whole, eps) if eps > 0 else whole)


flat("interpolate interpolate_pos_embed max_pool max_pool_backward im2col col2im")
flat("roi_align roi_align_rotated group_points")
for _name in ("max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool"):
    flat(f"{_name}1d {_name}2d {_name}3d")
BILINEAR.update(three_interpolate=(0, 2))
formula("alpha_blend", _alpha_blend)
formula("box_iou", _box_iou)
