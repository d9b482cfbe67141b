// Small tensor functions that skeletons and operators both need. All but `assign` are
// differentiable.
#pragma once

#include "core/check.h"

namespace eaves {

/// New memory in `x`'s order.
Tensor copy(const Tensor& x, DType dtype, Site site = EAVES_CALLER);

/// `x` itself if it has that dtype.
Tensor as_dtype(const Tensor& x, DType dtype);

/// A view if possible, and otherwise a copy.
Tensor reshape(const Tensor& x, const Dims& shape);

/// Writes `value`, broadcast and converted, to `out`. They must not overlap.
void assign(const Tensor& out, const Tensor& value);

Tensor empty_like(const Tensor& x, DType dtype, Device device);
Tensor zeros_like(const Tensor& x);

Tensor plus(const Tensor& a, const Tensor& b);

/// `x`, or `fallback` if it is left out.
inline const Tensor& value_or(const Tensor& x, const Tensor& fallback) {
  return x.defined() ? x : fallback;
}

}  // namespace eaves
