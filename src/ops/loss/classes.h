// Targets that are class numbers.
#pragma once

#include "ops/loss/terms.h"

namespace eaves {

/// Checks `x`, and gives the axis of its classes.
int class_axis(const Tensor& x, Site site);

/// Checks `weight`, and gives it in the compute type; undefined if it is left out.
Tensor class_weights(const Tensor& x, const Tensor& weight, DType compute, Site site);

/// Checked targets. Results have `x`'s rank, and size 1 along the classes.
class Classes {
 public:
  Classes(const Tensor& x, const Tensor& target, std::optional<std::int64_t> ignored, Site site);

  /// An ignored target is out of range.
  const Tensor& index() const { return index_; }

  /// `x` at each target, or zero where that is ignored.
  Tensor picked(const Tensor& x) const;

  /// The weight of each target, or the number 1.
  Tensor weights_at(const Tensor& weights) const;

  /// The sum of those of the targets that are not ignored, without axes.
  Tensor total(const Tensor& target_weights, DType compute) const;

 private:
  Site site_;
  int axis_;
  std::int64_t count_;
  Tensor index_;
};

}  // namespace eaves
