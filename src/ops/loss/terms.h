// How a loss's terms become its result.
#pragma once

#include <functional>

#include "eaves/ops/loss.h"
#include "ops/operator.h"

namespace eaves {

enum class Reduce { none, mean, sum };

Reduce reduce_of(const std::string& reduction, Site site = EAVES_CALLER);

/// `terms / divisor`, or its sum. A mean of no terms is NaN.
Tensor reduced(const Tensor& terms, const Tensor& divisor, Reduce reduce, DType dtype, Site site);

/// Terms that have kernels of their own for their derivatives along one tensor. Where they
/// are to be summed, they and their tangents may come partly summed.
struct LossTerms {
  std::function<Tensor(const Tensor& x)> values;
  std::function<Jvp(const Tensor& x, const Tensor& tangent)> jvp;
  /// `grad` broadcasts to the terms.
  std::function<Tensor(const Tensor& x, const Tensor& grad)> gradient;
};

/// The same as one step, so that a backward does not compute the terms.
Tensor reduced(const LossTerms& terms, const Tensor& x, const Tensor& divisor, Reduce reduce,
               DType dtype, Site site);

}  // namespace eaves
