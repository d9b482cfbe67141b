// PyTorch's type promotion.
#pragma once

#include "core/check.h"

namespace eaves {

inline constexpr int kDTypeCount = static_cast<int>(DType::float64) + 1;

/// 0 for bool, 1 for integers, 2 for floating dtypes.
constexpr int kind_of(DType dtype) {
  if (is_floating(dtype)) return 2;
  return dtype == DType::boolean ? 0 : 1;
}

/// What arithmetic on `dtype` is done in: float32, float64 or int64.
constexpr DType compute_type(DType dtype) {
  if (!is_floating(dtype)) return DType::int64;
  return dtype == DType::float64 ? DType::float64 : DType::float32;
}

/// The smallest dtype that holds both.
DType promote(DType a, DType b);

/// Finds the result dtype of several operands. Within one kind, tensors with axes outrank 0-d
/// tensors, which outrank numbers.
class Promotion {
 public:
  void add(const Tensor& x);
  DType result() const;

 private:
  DType tiers_[3] = {DType::boolean, DType::boolean, DType::boolean};
};

template <class... T>
DType result_type(const T&... operands) {
  Promotion promotion;
  (promotion.add(operands), ...);
  return promotion.result();
}

}  // namespace eaves
