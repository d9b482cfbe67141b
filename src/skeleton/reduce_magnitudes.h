#pragma once

#include "skeleton/reduce.h"

namespace eaves {

/// The `max` or `min` fold of `abs(x)`, for a floating `x`, as a constant.
Tensor reduce_magnitudes(const Tensor& x, const Reduction& reduction, Site site = EAVES_CALLER);

/// The sums of `abs(x)`, or of its squares, over `axes`, which it keeps. Undefined unless `x` is a
/// constant with long rows, and its platform has a kernel for them.
Tensor try_power_sums(const Tensor& x, Axes axes, bool squares, DType dtype, Site site);

}  // namespace eaves
