#pragma once

#include "skeleton/reduce.h"

namespace eaves {

/// The `max` or `min` fold of `abs(x)`, for a floating `x`, as a constant.
Tensor reduce_magnitudes(const Tensor& x, const Reduction& reduction, Site site = EAVES_CALLER);

}  // namespace eaves
