// The convolution skeleton. It runs on the platform's library where there is one, and otherwise on
// gemm.
#pragma once

#include "core/check.h"

namespace eaves {

struct Geometry {
  Dims stride;
  Dims padding;
  Dims dilation;
  std::int64_t groups;
};

/// A tensor of `shape` and `x`'s dtype, with its axes in `order`. The bias may be left out.
Tensor convolve(const Tensor& x, const Tensor& weight, const Tensor& bias, const Geometry& geometry,
                bool transposed, const Dims& shape, const Dims& order, Site site = EAVES_CALLER);

}  // namespace eaves
