"""Dropout, complex numbers, Fourier transforms and Cholesky factors."""

from typing import Any

from eaves._ops import ops as e
from eaves.torch.formulas.base import BILINEAR, SLOPES, flat, formula


def _angle_slope(x: Any) -> Any:
    if x.is_complex():
        raise NotImplementedError("angle: no second derivative for complex numbers")
    return e.mul(x, 0)


def _columns(x: Any) -> Any:
    """The first columns of a lower factor, from as many of the matrix."""
    count = x.shape[-1]
    if count <= 1:
        return e.div(x, e.sqrt(x[..., :1, :]))
    half = count // 2
    left = _columns(x[..., :half])
    rest = e.sub(x[..., half:, half:], e.matmul(left[..., half:, :], left[..., half:count, :].mT))
    return e.cat([left, e.pad(_columns(rest), (0, 0, half, 0))], -1)


flat("dropout dropout_with_mask masked_scale_bits complex rfft")
BILINEAR.update(stft=(0, 4))
SLOPES.update(angle=(_angle_slope,))
formula("cholesky", lambda x, upper: _columns(x.mT).mT if upper else _columns(x))
