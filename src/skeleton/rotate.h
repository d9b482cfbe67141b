// The rotate skeleton: mixes pairs of elements along the last axis.
#pragma once

#include "core/check.h"

namespace eaves {

/// `x * cos + rot(x) * sin` over the tables' width, where `rot` takes a pair (a, b) to (-b, a). The
/// rest of each row is copied. The tables broadcast to `x` on the other axes.
Tensor rotate(const Tensor& x, const Tensor& cos, const Tensor& sin, bool interleaved,
              Site site = EAVES_CALLER);

}  // namespace eaves
