// Max pooling, with derivatives and the positions of the maxima.
#pragma once

#include <vector>

#include "core/check.h"
#include "platform/side.h"

namespace eaves {

struct Pooling {
  int first;                ///< The first of one to three pooled axes. At most two are not pooled.
  std::vector<Side> sides;  ///< Each window meets the image.
  Dims order;               ///< Of the results.
  bool with_indices = false;
  bool last_nan = true;         ///< Otherwise a window's first NaN is its maximum.
  bool index_channels = false;  ///< Indices count through the axis before `first` too, innermost.
};

/// The maxima, and perhaps their indices.
Tensors pool_maxima(const Tensor& x, const Pooling& how, Site site);

/// Zeros whose axes from `first` on have `sizes`, plus `grad` at those `indices`.
Tensor unpool(const Tensor& grad, const Tensor& indices, int first, const Dims& sizes,
              bool index_channels, Site site);

}  // namespace eaves
