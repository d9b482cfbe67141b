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

/// Undoes a broadcast from `shape` by summing. Gives a view of `x` if nothing is left to do.
Tensor sum_to(const Tensor& x, const Dims& shape, DType dtype);

/// How many elements fold into each result.
std::int64_t reduced_count(const Tensor& x, Axes axes);

}  // namespace eaves
