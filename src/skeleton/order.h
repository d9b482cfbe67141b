#pragma once

#include "core/layout.h"

namespace eaves {

/// Whether `x` has no gaps, and its axes in `order`, innermost first.
inline bool lies_in(const Tensor& x, const Dims& order) {
  const Dims dense = dense_strides(x.shape(), order);
  for (int i = 0; i < x.rank(); ++i) {
    if (x.shape()[i] > 1 && x.strides()[i] != dense[i]) return false;
  }
  return true;
}

}  // namespace eaves
