#pragma once

#include "core/check.h"

namespace eaves {

/// A scan() in which each sum leaves its own element out.
Tensor exclusive_scan(const Tensor& x, int axis, DType dtype, bool reverse = false,
                      Site site = EAVES_CALLER);

}  // namespace eaves
