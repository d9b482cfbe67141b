#include "core/promotion.h"

#include <algorithm>
#include <utility>

namespace eaves {

std::string_view name(DType dtype) {
  constexpr std::string_view kNames[kDTypeCount] = {
      "bool",    "uint8",     "uint16",     "uint32",        "uint64",     "int8",
      "int16",   "int32",     "int64",      "float16",       "bfloat16",   "float32",
      "float64", "complex64", "complex128", "float8_e4m3fn", "float8_e5m2"};
  return static_cast<int>(dtype) < kDTypeCount ? kNames[static_cast<int>(dtype)] : "unknown";
}

DType promote(DType a, DType b) {
  if (a > b) std::swap(a, b);
  if (is_storage(b) && a != b && a != DType::boolean) {
    const DType real = compute_type(a) == DType::float64 ? DType::float64 : compute_type(b);
    return is_complex(a) || is_complex(b) ? complex_type(real) : real;
  }
  if (a == DType::float16 && b == DType::bfloat16) return DType::float32;
  const bool mixed_signs = a >= DType::uint8 && a <= DType::uint64 && b >= DType::int8;
  if (!mixed_signs || is_floating(b) || size_of(b) > size_of(a)) return b;
  if (a == DType::uint64) return a;  // Nothing holds both; the skeletons refuse uint64.
  if (a == DType::uint32) return DType::int64;
  return a == DType::uint8 ? DType::int16 : DType::int32;
}

void Promotion::add(const Tensor& x) {
  if (!x.defined()) return;
  if (x.is_number()) {
    tiers_[2] = std::max(tiers_[2], is_floating(x.dtype()) ? DType::float32 : x.dtype());
  } else {
    DType& tier = tiers_[x.rank() > 0 ? 0 : 1];
    tier = promote(tier, x.dtype());
  }
}

DType Promotion::result() const {
  DType result = tiers_[0];
  for (const DType tier : tiers_) {
    if (kind_of(tier) > kind_of(result)) result = tier;
  }
  return result;
}

}  // namespace eaves
