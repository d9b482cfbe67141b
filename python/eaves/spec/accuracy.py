"""How far a result may lie from the float64 reference.

    allowed = ulps * ulp(reference) + slack * scale

`ulp` is the spacing of the result's dtype. Where a spec bounds the error in ULP there is no second
term. Elsewhere, and in all derivatives, terms may cancel, and `scale` is their size.
"""

import dataclasses
import math
from collections.abc import Mapping

import torch
from torch import Tensor

#: About 16 roundings of the compute type. bfloat16 results come from shorter polynomials.
SLACK = {
    torch.float64: 2.0**-47,
    torch.float32: 2.0**-19,
    torch.float16: 2.0**-19,
    torch.bfloat16: 2.0**-15,
    torch.float8_e4m3fn: 2.0**-19,
    torch.float8_e5m2: 2.0**-19,
}

#: For stacks that round after every step. It is about what torch.testing.assert_close allows.
LOOSE_SLACK = {
    torch.float64: 2.0**-40,
    torch.float32: 2.0**-16,
    torch.float16: 2.0**-9,
    torch.bfloat16: 2.0**-6,
    torch.float8_e4m3fn: 2.0**-6,
    torch.float8_e5m2: 2.0**-6,
}

_PIECE = 1 << 19
_EXPONENT = 0x7FF << 52


@dataclasses.dataclass(frozen=True, order=True)
class Miss:
    """The worst element of a comparison."""

    error: float = 0.0
    """As a share of what is allowed: at most 1 passes."""

    detail: str = dataclasses.field(default="", compare=False)


def ulp(x: Tensor, dtype: torch.dtype) -> Tensor:
    """The spacing of `dtype` at the float64 values `x`."""
    info = torch.finfo(dtype)
    power = (x.view(torch.int64) & _EXPONENT).view(torch.float64)
    return power.clamp_(info.smallest_normal, info.max).mul_(info.eps)


def _ulps_for(dtype: torch.dtype, ulps: float | None) -> float:
    if ulps is None:
        return 1
    if dtype == torch.float64:  # The reference rounds as much as the result does.
        return 2 * ulps
    if dtype == torch.float32:
        return ulps * 1.001
    # Rounding to float32 and then to 16 bits may cross a tie.
    return min(ulps * 1.001, 1)


def compare(
    got: Tensor,
    reference: Tensor,
    ulps: float | None,
    terms: Tensor | float = 0.0,
    slack: Mapping[torch.dtype, float] = SLACK,
) -> Miss:
    """`terms`, with the reference's own size, is the `scale` that applies when `ulps` is None."""
    if got.shape != reference.shape:
        return Miss(math.inf, f"shape {list(got.shape)}, expected {list(reference.shape)}")
    if got.numel() == 0:
        return Miss()
    if got.is_complex():
        parts = (torch.view_as_real(x.resolve_conj()) for x in (got, reference.to(torch.cdouble)))
        return compare(next(parts), next(parts), ulps, torch.as_tensor(terms)[..., None], slack)
    if got.numel() > _PIECE:
        axis = max(range(got.ndim), key=lambda i: got.shape[i] > 1)
        count = -(-got.numel() // _PIECE)
        sizes = torch.as_tensor(terms).expand(got.shape)
        pieces = zip(*(x.chunk(count, axis) for x in (got, reference, sizes)), strict=True)
        return max(compare(x, y, ulps, size, slack) for x, y, size in pieces)
    if ulps == 0 and got.dtype == reference.dtype and torch.equal(got, reference):
        return Miss()
    if not got.is_floating_point():
        errors = torch.where(got == reference, 0.0, math.inf)
    else:
        reference = reference.double()
        allowed = ulp(reference, got.dtype).mul_(_ulps_for(got.dtype, ulps))
        if ulps is None:
            allowed.add_(reference.abs().add_(terms), alpha=slack[got.dtype])
        errors = got.to(torch.float64, copy=True).sub_(reference).abs_()
        errors.div_(allowed.clamp_(min=5e-324))
    worst = float(errors.max())
    if not worst <= 1 and got.is_floating_point():
        # Infinities, NaN and results that overflow the dtype must agree exactly.
        found, rounded = got.double(), reference.to(got.dtype).double()
        agree = (found == rounded) | (found.isnan() & reference.isnan())
        overflows = ~found.isfinite() | (reference.abs() > torch.finfo(got.dtype).max)
        errors = errors.nan_to_num(math.inf, math.inf).masked_fill(agree & overflows, 0)
        worst = float(errors.max())
    if worst <= 1:
        return Miss(worst)
    at = tuple(map(int, torch.unravel_index(errors.argmax(), errors.shape)))
    return Miss(worst, f"got {got[at].item()!r}, expected {reference[at].item()!r}")


def compare_rounded(got: Tensor, unrounded: Tensor, terms: Tensor | float, slack: float) -> Miss:
    """Integers must be the nearest to a value that is within the slack of the reference."""
    if got.shape != unrounded.shape or got.numel() == 0:
        return compare(got, unrounded, 0)
    allowed = unrounded.abs().add_(terms).mul_(slack).clamp_(min=5e-324)
    errors = (got - unrounded).abs_().sub_(0.5).clamp_(min=0).div_(allowed)
    errors.nan_to_num_(math.inf, math.inf)
    at = tuple(map(int, torch.unravel_index(errors.argmax(), errors.shape)))
    return Miss(float(errors[at]), f"got {got[at].item()!r}, expected {unrounded[at].item()!r}")
