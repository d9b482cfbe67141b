"""ONNX's quantised and grouped operators, as in onnx_nodes.py."""

import eaves as e
import torch
from onnx import numpy_helper
from onnx_nodes import dtype_of

FORMATS = {"int4": "int4", "float4_e2m1fn": "fp4"}


class Packed:
    """Four-bit values, and the bytes that ONNX stores them in."""

    def __init__(self, array):
        self.format = FORMATS[array.dtype.name]
        self.values = torch.from_numpy(array.astype("float32"))
        self.bytes = torch.tensor([*numpy_helper.from_array(array).raw_data], dtype=torch.uint8)


def along(x, axis, *parameters):
    """Scales and zero points, shaped to broadcast to `x`."""
    shape = [-1] + [1] * (x.ndim - 1 - axis % x.ndim)
    return [p if p is None else p.float().view(shape if p.numel() > 1 else ()) for p in parameters]


def quantize(x, scale, zero_point=None, axis=1, block_size=0, output_dtype=0):
    if isinstance(zero_point, Packed):
        parameters = along(x, axis, scale, zero_point.values)
        return e.quantize(x, *parameters, format=zero_point.format).flatten()
    dtype = dtype_of(output_dtype) if output_dtype else getattr(zero_point, "dtype", torch.uint8)
    if block_size:
        blocks = x.unflatten(axis, (-1, block_size))
        parameters = (p if p is None else p.unsqueeze(axis + 1) for p in (scale, zero_point))
        return e.quantize(blocks, *parameters, dtype=dtype).view(x.shape)
    return e.quantize(x, *along(x, axis, scale, zero_point), dtype=dtype)


def dequantize(q, scale, zero_point=None, axis=1, block_size=0):
    if isinstance(q, Packed):
        return e.dequantize(q.bytes, scale, zero_point.values, format=q.format)[: len(q.values)]
    if block_size:
        last = (x.movedim(axis, -1) for x in (q, scale, zero_point))
        return e.dequantize(*last, block=[block_size]).movedim(-1, axis)
    return e.dequantize(q, *along(q, axis, scale, zero_point), dtype=scale.dtype)


def dynamic_quantize(x):
    """Unlike eaves' own, its range holds zero, and its zero point is a level."""
    with_zero = e.pad(x.flatten(), [0, 1])
    scale = e.dynamic_quantize(with_zero, per_tensor=True, asymmetric=True, dtype=torch.uint8)[1]
    zero_point = e.quantize(e.neg(e.amin(with_zero)), scale, dtype=torch.uint8)
    return e.quantize(x, scale, zero_point, dtype=torch.uint8), scale, zero_point


def matmul_integer(a, b, a_zero_point, b_zero_point):
    """Symmetric products are all there is, so each zero point's share is a product too."""
    a_zero, b_zero = a_zero_point.expand(a.shape), b_zero_point.expand(b.shape)
    plus = e.add(e.scaled_mm(a, b), e.scaled_mm(a_zero, b_zero))
    return e.sub(plus, e.add(e.scaled_mm(a, b_zero), e.scaled_mm(a_zero, b)))


def qlinear_matmul(a, a_scale, a_zero_point, b, b_scale, b_zero_point, scale, zero_point):
    sums = matmul_integer(a, b, a_zero_point, b_zero_point)
    y = e.dequantize(sums, a_scale.float(), scale2=b_scale.float())
    return e.quantize(y, scale, zero_point, dtype=zero_point.dtype)


def grouped_matmul(x, weights, ids, bias=None, transB=0):
    rows, row_map, *_, ends = e.moe_permute(x, ids, len(weights))
    y = e.grouped_mm(rows, weights.mT if transB else weights, ends, bias)
    return e.moe_unpermute(y, row_map.view(-1, 1)).view(*ids.shape, y.shape[1])


NODES = {
    "dequantizelinear": dequantize,
    "dynamicquantizelinear": dynamic_quantize,
    "groupedmatmul": grouped_matmul,
    "matmulinteger": matmul_integer,
    "qlinearmatmul": qlinear_matmul,
    "quantizelinear": quantize,
}
