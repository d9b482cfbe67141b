"""Dropout, complex numbers, Fourier transforms and Cholesky factors."""

from typing import Any

from eaves._ops import ops as e
from eaves.torch.formulas.base import BILINEAR, SLOPES, flat, formula


def _angle_slope(x: Any) -> Any:
    if x.is_complex():
        raise NotImplementedError("angle: no second derivative for complex numbers")
    return e.mul(x, 0)


def _cholesky(x: Any, upper: bool) -> Any:
    if upper:
        return _cholesky(x.mT, False).mT
    size = x.shape[-1]
    if size <= 1:
        return e.sqrt(x)
    i, j = slice(size // 2), slice(size // 2, None)
    first = _cholesky(x[..., i, i], False)
    below = e.solve_triangular(first.mT, x[..., j, i], upper=True, left=False)
    second = _cholesky(e.sub(x[..., j, j], e.matmul(below, below.mT)), False)
    return e.cat([e.pad(first, (0, size - size // 2)), e.cat([below, second], -1)], -2)


flat("dropout dropout_with_mask masked_scale_bits complex rfft")
BILINEAR.update(stft=(0, 4))
SLOPES.update(angle=(_angle_slope,))
formula("cholesky", _cholesky)
