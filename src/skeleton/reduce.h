// The reduce skeleton: folds any set of axes. Results are contiguous and differentiable. To sum a
// function of several tensors without storing it, use map's `sum_to`.
#pragma once

#include "core/check.h"
#include "platform/plan.h"

namespace eaves {

struct Reduction {
  Fold fold;
  Axes axes;
  bool keepdim;
  DType dtype;         ///< Of the values.
  double divisor = 1;  ///< Of a sum, before it is rounded.
  DType index_dtype = DType::int64;
};

struct Reduced {
  Tensor values;
  Tensor indices;  ///< Of the arg folds: positions in the flattened reduced axes.
};

Reduced reduce(const Tensor& x, const Reduction& reduction, Site site = EAVES_CALLER);

/// The indices of an arg fold alone.
Tensor reduce_indices(const Tensor& x, const Reduction& reduction, Site site = EAVES_CALLER);

/// The `max` or `min` fold of `abs(x)`, for a floating `x`, as a constant.
Tensor reduce_magnitudes(const Tensor& x, const Reduction& reduction, Site site = EAVES_CALLER);

/// The sums of `abs(x)`, or of its squares, over `axes`, which it keeps. Undefined unless `x` is a
/// constant with long rows, and its platform has a kernel for them.
Tensor try_power_sums(const Tensor& x, Axes axes, bool squares, DType dtype, Site site);

/// Undoes a broadcast from `shape` by summing. Gives a view of `x` if nothing is left to do.
Tensor sum_to(const Tensor& x, const Dims& shape, DType dtype);

/// How many elements fold into each result.
std::int64_t reduced_count(const Tensor& x, Axes axes);

}  // namespace eaves
