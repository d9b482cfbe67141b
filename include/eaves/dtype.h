#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>

#pragma GCC visibility push(default)
namespace eaves {

/// The type of a tensor's elements.
enum class DType : std::uint8_t {
  boolean,
  uint8,
  uint16,
  uint32,
  uint64,
  int8,
  int16,
  int32,
  int64,
  float16,
  bfloat16,
  float32,
  float64,
  // Storage dtypes. Operators move, make or convert them, and refuse to do arithmetic in them.
  complex64,      ///< Two float32, the real part first.
  complex128,     ///< Two float64.
  float8_e4m3fn,  ///< It has no infinity: larger values round to 448.
  float8_e5m2,
};

/// Bytes per element.
constexpr int size_of(DType dtype) {
  constexpr int kSizes[] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8, 8, 16, 1, 1};
  return kSizes[static_cast<int>(dtype)];
}

/// The four real dtypes that arithmetic takes, which excludes float8.
constexpr bool is_floating(DType dtype) {
  return dtype >= DType::float16 && dtype <= DType::float64;
}

constexpr bool is_complex(DType dtype) {
  return dtype == DType::complex64 || dtype == DType::complex128;
}

constexpr bool is_float8(DType dtype) {
  return dtype == DType::float8_e4m3fn || dtype == DType::float8_e5m2;
}

/// PyTorch's name for the dtype: "bool", "bfloat16" and so on.
std::string_view name(DType dtype);

/// The dtype of a built-in arithmetic type.
template <class T>
constexpr DType dtype_of() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "T has no dtype");
  if (std::is_same_v<std::remove_cv_t<T>, bool>) return DType::boolean;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? DType::float32 : DType::float64;
  const int first = static_cast<int>(std::is_signed_v<T> ? DType::int8 : DType::uint8);
  return static_cast<DType>(first + (sizeof(T) == 8 ? 3 : sizeof(T) / 2));
}

}  // namespace eaves
#pragma GCC visibility pop
