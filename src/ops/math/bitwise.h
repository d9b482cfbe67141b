#pragma once

#include "core/check.h"

namespace eaves {

/// Sets each bit by the number of operands that have it: exactly `one`, or `both`.
Tensor combine_bits(const Tensor& x, const Tensor& other, bool one, bool both,
                    Site site = EAVES_CALLER);

}  // namespace eaves
