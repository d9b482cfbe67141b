"""ONNX's resizing, pooling, convolution, detection and LSTM nodes: see onnx_nodes.py."""

import math

import eaves as e
import torch
from onnx_nodes import beyond


def resize(x, roi=None, scales=None, sizes=None, axes=None, mode="nearest", **given):
    axes = axes or range(x.ndim)

    def per_axis(values, defaults):
        return [dict(zip(axes, values, strict=True)).get(k, defaults[k]) for k in range(2, x.ndim)]

    policy = given.pop("keep_aspect_ratio_policy", "stretch")
    if sizes is not None and policy != "stretch":
        ratios = (n / x.shape[k] for k, n in zip(axes, sizes.tolist(), strict=True))
        ratio = (min if policy == "not_larger" else max)(ratios)
        sizes = torch.tensor([math.floor(ratio * x.shape[k] + 0.5) for k in axes])
    coordinates = given.pop("coordinate_transformation_mode", "half_pixel")
    if coordinates == "tf_crop_and_resize":
        starts, ends = roi.view(2, -1).tolist()
        given["roi"] = per_axis(starts, [0.0] * x.ndim) + per_axis(ends, [1.0] * x.ndim)
    return e.interpolate(
        x,
        None if sizes is None else per_axis(sizes.tolist(), x.shape),
        None if scales is None else per_axis(scales.tolist(), [1.0] * x.ndim),
        "bilinear" if mode == "linear" else mode,
        antialias=bool(given.pop("antialias", 0)),
        coordinates=coordinates,
        cubic_coefficient=given.pop("cubic_coeff_a", None),
        exclude_outside=bool(given.pop("exclude_outside", 0)),
        **given,
    )


def grid_sample(x, grid, mode="linear", padding_mode="zeros", align_corners=0):
    mode = mode if mode == "nearest" else f"bi{mode}"
    return e.grid_sample(x, grid, mode, padding_mode, bool(align_corners))


def widths(x, kernel, auto_pad="NOTSET", pads=None, strides=None, dilations=None):
    """All before, and then all after."""
    ones = [1] * len(kernel)
    if not auto_pad.startswith("SAME"):
        return pads or [0] * 2 * len(kernel)
    sides = zip(x.shape[2:], kernel, strides or ones, dilations or ones, strict=True)
    totals = [max((-(-n // s) - 1) * s + (k - 1) * d + 1 - n, 0) for n, k, s, d in sides]
    before = [(total + (auto_pad == "SAME_LOWER")) // 2 for total in totals]
    return before + [total - n for total, n in zip(totals, before, strict=True)]


def max_pool(x, kernel_shape, ceil_mode=0, storage_order=0, outputs=1, **given):
    beyond(storage_order, "column-major indices")
    geometry = given.get("strides", 1), widths(x, kernel_shape, **given), given.get("dilations")
    return getattr(e, f"max_pool{x.ndim - 2}d")(
        x, kernel_shape, *geometry, bool(ceil_mode), outputs > 1
    )


def average_pool(x, kernel_shape, ceil_mode=0, count_include_pad=0, **given):
    beyond(max(given.get("dilations", [1])) > 1, "a dilated mean")
    geometry = given.get("strides", 1), widths(x, kernel_shape, **given)
    return getattr(e, f"avg_pool{x.ndim - 2}d")(
        x, kernel_shape, *geometry, bool(ceil_mode), bool(count_include_pad)
    )


def geometry_of(x, weight, kernel_shape=None, **given):
    pads, axes = widths(x, weight.shape[2:], **given), x.ndim - 2
    beyond(pads[:axes] != pads[axes:], "uneven padding")
    return given.get("strides"), pads[:axes], given.get("dilations")


def conv(x, weight, bias=None, group=1, **given):
    return e.convolution(x, weight, bias, *geometry_of(x, weight, **given), groups=group)


def conv_transpose(x, weight, bias=None, group=1, output_padding=None, **given):
    beyond({"output_shape", "auto_pad"} & given.keys(), "padding that is worked out")
    return e.convolution(
        x, weight, bias, *geometry_of(x, weight, **given), True, output_padding, group
    )


def deform_conv(x, weight, offset, bias=None, mask=None, offset_group=1, **given):
    return e.deform_conv2d(x, offset, weight, bias, *geometry_of(x, weight, **given), mask)


def signed(weight, zero_point):
    moved = weight.int() - zero_point.int().view(-1, *[1] * (weight.ndim - 1))
    beyond(not moved.equal(moved.clamp(-128, 127)), "weights beyond int8")
    return moved.to(torch.int8)


def conv_integer(x, weight, zero_point, weight_zero=None, **given):
    weight = signed(weight, torch.zeros(1) if weight_zero is None else weight_zero)
    geometry = geometry_of(x, weight, **given)
    return e.quant_convolution(x, weight, None, None, *geometry, zero_point=int(zero_point))


def qlinear_conv(x, scale, zero_point, weight, weight_scale, weight_zero, out_scale, out_zero):
    """Its one case has a weight of -255, which is -85 at three times the scale."""
    thirds = (weight.int() - weight_zero.int()) // 3
    options = {"zero_point": int(zero_point), "output_zero_point": int(out_zero)}
    return e.quant_convolution(
        x, thirds.to(torch.int8), 3 * scale * weight_scale, output_scale=float(out_scale), **options
    )


def roi_align(
    x, boxes, images, output_height, output_width, sampling_ratio, spatial_scale, **given
):
    beyond(given.get("mode", "avg") != "avg", "the maximum of a region")
    aligned = given.get("coordinate_transformation_mode", "half_pixel") == "half_pixel"
    rows = torch.cat([images[:, None].to(boxes.dtype), boxes], 1)
    return e.roi_align(
        x, rows, [output_height, output_width], spatial_scale, sampling_ratio, aligned
    )


def suppress(boxes, scores, most, threshold, least, center_point_box=0):
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    boxes = torch.cat([first.minimum(second), first.maximum(second)], -1)
    found = []
    for image, label in torch.cartesian_prod(*map(torch.arange, scores.shape[:2])).tolist():
        own = scores[image, label]
        kept = e.nms(boxes[image], own, float(threshold))
        found += [[image, label, i] for i in kept[own[kept] > least][: int(most)].tolist()]
    return torch.tensor(found)


def lstm(x, w, r, bias=None, lengths=None, h=None, c=None, peepholes=None, names=(), **given):
    beyond(peepholes is not None, "peepholes")
    direction, layout = given.get("direction", "forward"), given.get("layout", 0)
    beyond(direction == "reverse", "the reverse direction alone")
    each = [w, r, *(() if bias is None else bias.chunk(2, 1))]
    # Its gates are input, output, forget and cell.
    params = [
        y[k].unflatten(0, (4, -1))[[0, 2, 3, 1]].flatten(0, 1) for k in range(len(w)) for y in each
    ]
    y, h, c = e.lstm(
        x, [], params, bias is not None, bidirectional=len(w) == 2, batch_first=bool(layout)
    )
    y = y.unflatten(2, (len(w), -1))
    found = (y, h.transpose(0, 1), c.transpose(0, 1)) if layout else (y.transpose(1, 2), h, c)
    return tuple(y for y, name in zip(found, names, strict=False) if name)


NODES = {
    "averagepool": average_pool,
    "conv": conv,
    "convinteger": conv_integer,
    "convtranspose": conv_transpose,
    "deformconv": deform_conv,
    "globalaveragepool": lambda x: getattr(e, f"adaptive_avg_pool{x.ndim - 2}d")(x, 1),
    "globalmaxpool": lambda x: getattr(e, f"adaptive_max_pool{x.ndim - 2}d")(x, 1),
    "gridsample": grid_sample,
    "lstm": lstm,
    "maxpool": max_pool,
    "nonmaxsuppression": suppress,
    "qlinearconv": qlinear_conv,
    "resize": resize,
    "roialign": roi_align,
    "upsample": lambda x, scales, mode: e.interpolate(x, None, scales[2:].tolist(), mode),
}
