// The Cholesky skeleton: a panel of columns at a time, with products in between.
#pragma once

#include "core/check.h"

namespace eaves {

/// The lower factors of the lower triangles of the constant `x`: column-major, and of its compute
/// type. A matrix that has none is an error, which on a GPU fails the stream.
Tensor lower_factors(const Tensor& x, Site site = EAVES_CALLER);

}  // namespace eaves
