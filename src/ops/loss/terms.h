// How a loss's terms become its result.
#pragma once

#include <functional>

#include "eaves/ops/loss.h"
#include "ops/operator.h"

namespace eaves {

enum class Reduce { none, mean, sum };

Reduce reduce_of(const std::string& reduction, Site site = EAVES_CALLER);

/// `sign * terms * weight / divisor`, or its sum. A mean of no terms is NaN.
Tensor reduced(const Tensor& terms, double sign, const Tensor& weight, const Tensor& divisor,
               Reduce reduce, DType dtype, Site site);

/// Terms that have kernels of their own for their derivatives along one tensor. They and their
/// tangents are of the compute type.
struct Terms {
  std::function<Tensor(const Tensor& x)> values;
  std::function<Jvp(const Tensor& x, const Tensor& tangent)> jvp;
  /// `grad` broadcasts to the terms.
  std::function<Tensor(const Tensor& x, const Tensor& grad)> gradient;
};

/// `terms / divisor`, or its sum, as one step, so that a backward does not compute the terms.
Tensor reduced(const Terms& terms, const Tensor& x, const Tensor& divisor, Reduce reduce,
               DType dtype, Site site);

}  // namespace eaves
