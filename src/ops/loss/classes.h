// Targets that are class numbers.
#pragma once

#include "ops/loss/terms.h"
#include "platform/pick.h"

namespace eaves {

/// Checks `x`, and gives the axis of its classes.
int class_axis(const Tensor& x, Site site);

/// Checks `weight`, and gives it in the compute type, along `x`'s classes; or the number 1.
Tensor class_weights(const Tensor& x, const Tensor& weight, DType compute, Site site);

/// Checked targets, and their weights.
class Classes {
 public:
  /// `weights` come from class_weights. `per_row` asks for target_weights().
  Classes(const Tensor& x, const Tensor& target, const Tensor& weights,
          std::optional<std::int64_t> ignored, bool per_row, Site site);

  /// These two have `x`'s rank, and size 1 along the classes. The second may be the number 1.
  const Tensor& target() const { return target_; }
  const Tensor& target_weights() const { return target_weights_; }

  /// The weight of the targets that are not ignored.
  const Tensor& total() const { return total_; }

  /// `-weight * x[target]`, or zero where that is ignored. `x` has the shape that came first.
  Tensor loss(const Tensor& x, Reduce reduce, DType dtype) const;

  /// The same without weights or a reduction.
  Tensor plain_terms(const Tensor& x) const;

 private:
  Tensor weighted_loss(const Tensor& x, const Tensor& weights, const Tensor& divisor, Reduce reduce,
                       DType dtype) const;
  std::int64_t tasks() const;
  Dims folded_shape(bool with_classes) const;
  void run(PickKernel job, const Tensor& weights) const;

  Site site_;
  int axis_;
  Dims shape_;  // x's
  DType compute_;
  std::optional<std::int64_t> ignored_;
  Tensor target_;
  Tensor weights_;
  Tensor target_weights_ = 1;
  Tensor total_;
};

}  // namespace eaves
