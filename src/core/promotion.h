// PyTorch's type promotion.
#pragma once

#include "core/check.h"

namespace eaves {

inline constexpr int kDTypeCount = static_cast<int>(DType::float8_e5m2) + 1;

/// Complex and float8, which a launch refuses unless it asks for them: see skeleton/storage.h.
constexpr bool is_storage(DType dtype) { return dtype > DType::float64; }

/// 0 for bool, 1 for integers, 2 for floating dtypes and float8, 3 for complex.
constexpr int kind_of(DType dtype) {
  if (dtype >= DType::float16) return is_complex(dtype) ? 3 : 2;
  return dtype == DType::boolean ? 0 : 1;
}

/// Whether derivatives follow it. A complex value counts as a pair of reals, as in PyTorch.
constexpr bool has_derivative(DType dtype) { return kind_of(dtype) >= 2; }

/// What arithmetic on `dtype` is done in: float32, float64 or int64.
constexpr DType compute_type(DType dtype) {
  if (kind_of(dtype) < 2) return DType::int64;
  return dtype == DType::float64 || dtype == DType::complex128 ? DType::float64 : DType::float32;
}

/// The complex dtype whose parts are `dtype`'s compute type.
constexpr DType complex_type(DType dtype) {
  return compute_type(dtype) == DType::float64 ? DType::complex128 : DType::complex64;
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
