#pragma once

#include "core/check.h"

namespace eaves {

/// The `ord`-norm of a floating tensor over some axes, rounded once, to `dtype`.
Tensor norm_over(const Tensor& x, double ord, Axes reduced, bool keepdim, DType dtype,
                 Site site = EAVES_CALLER);

}  // namespace eaves
