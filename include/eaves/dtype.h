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
};

/// Bytes per element.
constexpr int size_of(DType dtype) {
  constexpr int kSizes[] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8};
  return kSizes[static_cast<int>(dtype)];
}

constexpr bool is_floating(DType dtype) {
  return dtype >= DType::float16 && dtype <= DType::float64;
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
