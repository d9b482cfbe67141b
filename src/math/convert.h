// The short floating formats, and conversion of one element between any two real dtypes.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "eaves/dtype.h"
#include "math/number.h"

namespace eaves::math {

struct BFloat16 {
  std::uint16_t bits;
};

struct Float16 {
  std::uint16_t bits;
};

struct Float8E4M3 {
  std::uint8_t bits;
};

struct Float8E5M2 {
  std::uint8_t bits;
};

/// A bool in memory: any byte but zero is true.
struct Boolean {
  std::uint8_t bits;
};

template <class To, class From>
EAVES_FN To bits_as(From x) {
  To y;
  memcpy(&y, &x, sizeof y);
  return y;
}

EAVES_FN float widen(BFloat16 x) { return bits_as<float>(std::uint32_t{x.bits} << 16); }

EAVES_FN float widen(Float16 x) {
  const std::uint32_t sign = std::uint32_t{x.bits & 0x8000U} << 16;
  const std::uint32_t size = x.bits & 0x7FFFU;
  const std::uint32_t rebias = size >= 0x7C00 ? 224U << 23 : 112U << 23;
  const std::uint32_t subnormal = bits_as<std::uint32_t>(static_cast<float>(size) * 0x1p-24F);
  return bits_as<float>(sign | (size < 0x400 ? subnormal : (size << 13) + rebias));
}

EAVES_FN float widen(Float8E4M3 x) {
  const std::uint32_t sign = (x.bits & 0x80U) << 24;
  const std::int32_t size = x.bits & 0x7F;
  const std::int32_t subnormal = bits_as<std::int32_t>(static_cast<float>(size) * 0x1p-9F);
  const std::int32_t normal = size == 0x7F ? 0x7FC00000 : (size << 20) + (120 << 23);
  return bits_as<float>(sign | (size < 8 ? subnormal : normal));
}

EAVES_FN float widen(Float8E5M2 x) {
  return widen(Float16{static_cast<std::uint16_t>(x.bits << 8)});
}

/// Sizes above the float32 whose bits are `Most` round as that does.
template <int Fraction, int Bias, std::int32_t Most>
EAVES_FN std::uint8_t to_float8(float x) {
  constexpr int kDropped = 23 - Fraction;
  constexpr std::int32_t kRebias = (127 - Bias) << 23;
  // Beside this, float32's spacing is that of the subnormals, so an addition rounds to them.
  constexpr std::int32_t kBeside = kRebias + ((kDropped + 1) << 23);
  const std::int32_t given = bits_as<std::int32_t>(x) & 0x7FFFFFFF;
  const std::int32_t size = given < Most ? given : Most;
  const std::int32_t normal =
      (size - kRebias + (1 << (kDropped - 1)) - 1 + ((size >> kDropped) & 1)) >> kDropped;
  const std::int32_t subnormal =
      bits_as<std::int32_t>(bits_as<float>(size) + bits_as<float>(kBeside));
  const std::int32_t finite = size < kRebias + (1 << 23) ? subnormal : normal;
  const std::uint32_t sign = (bits_as<std::uint32_t>(x) >> 24) & 0x80;
  return static_cast<std::uint8_t>(sign | (given > 0x7F800000 ? 0x7F : finite));
}

EAVES_FN BFloat16 to_bfloat16(float x) {
  const auto bits = bits_as<std::uint32_t>(x);
  const std::uint32_t rounded = bits + 0x7FFF + ((bits >> 16) & 1);
  const bool is_nan = (bits & 0x7FFFFFFF) > 0x7F800000;
  return {static_cast<std::uint16_t>((is_nan ? bits | 0x400000 : rounded) >> 16)};
}

EAVES_FN Float16 to_float16(float x) {
  const std::uint32_t sign = (bits_as<std::uint32_t>(x) >> 16) & 0x8000;
  const std::uint32_t size = bits_as<std::uint32_t>(x) & 0x7FFFFFFF;
  std::uint32_t bits = (size - (112U << 23) + 0xFFF + ((size >> 13) & 1)) >> 13;
  // Beside 0.5, float32's spacing is that of float16's subnormals, so the addition rounds to them.
  if (size < 113U << 23) bits = bits_as<std::uint32_t>(bits_as<float>(size) + 0.5F) & 0xFFFF;
  if (size >= 143U << 23) bits = size > 0x7F800000 ? 0x7E00 : 0x7C00;
  return {static_cast<std::uint16_t>(sign | bits)};
}

/// x as a float whose last bit is set if anything was dropped. Rounding that to 16 bits or fewer
/// gives what rounding x directly would.
template <class T>
EAVES_FN float round_to_odd(T x) {
  if constexpr (std::is_same_v<T, float>) {
    return x;
  } else if constexpr (std::is_same_v<T, double>) {
    const auto near = static_cast<float>(x);
    const double error = std::fabs(static_cast<double>(near)) - std::fabs(x);
    const std::uint32_t truncated = bits_as<std::uint32_t>(near) - (error > 0 ? 1 : 0);
    return bits_as<float>(truncated | (error > 0 || error < 0 ? 1 : 0));
  } else if constexpr (sizeof(T) == 8) {
    // Fold the bits that a double cannot hold into the lowest one that it can.
    const bool is_long = std::fabs(static_cast<double>(x)) >= 0x1p53;
    if (is_long && (x & 0xFFF) != 0) x = (x & ~T(0xFFF)) | 0x800;
    return round_to_odd(static_cast<double>(x));
  } else {
    return round_to_odd(static_cast<double>(x));
  }
}

/// Rounds once, to nearest even. Integers wrap; floating values are first truncated to int64, with
/// NaN and what does not fit becoming the lowest int64.
template <class To, class From>
EAVES_FN To convert(From x) {
  if constexpr (std::is_same_v<From, Boolean>) {
    return convert<To>(x.bits != 0 ? 1.0F : 0.0F);
  } else if constexpr (std::is_same_v<To, From>) {
    return x;
  } else if constexpr (std::is_class_v<From>) {
    return convert<To>(widen(x));
  } else if constexpr (std::is_same_v<To, Boolean>) {
    return {static_cast<std::uint8_t>(x != 0)};
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    return to_bfloat16(round_to_odd(x));
  } else if constexpr (std::is_same_v<To, Float16>) {
    return to_float16(round_to_odd(x));
  } else if constexpr (std::is_same_v<To, Float8E4M3>) {
    return {to_float8<3, 7, 0x43E00000>(round_to_odd(x))};  // 448, the largest.
  } else if constexpr (std::is_same_v<To, Float8E5M2>) {
    return {to_float8<2, 15, 0x47800000>(round_to_odd(x))};  // 65536, which becomes infinity.
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    if (std::is_same_v<To, std::uint64_t> && x >= From(0x1p63) && x < From(0x1p64)) return To(x);
    return static_cast<To>(std::fabs(x) < From(0x1p63) ? static_cast<std::int64_t>(x) : INT64_MIN);
  } else {
    return static_cast<To>(x);
  }
}

/// Calls `f` with a value of the type that stores `dtype`, which is neither complex nor float8.
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <class F>
EAVES_FN auto visit_storage(DType dtype, F f) {
  // clang-format off
  switch (dtype) {
    case DType::boolean: return f(Boolean{});
    case DType::uint8: return f(std::uint8_t{});
    case DType::uint16: return f(std::uint16_t{});
    case DType::uint32: return f(std::uint32_t{});
    case DType::uint64: return f(std::uint64_t{});
    case DType::int8: return f(std::int8_t{});
    case DType::int16: return f(std::int16_t{});
    case DType::int32: return f(std::int32_t{});
    case DType::int64: return f(std::int64_t{});
    case DType::float16: return f(Float16{});
    case DType::bfloat16: return f(BFloat16{});
    case DType::float32: return f(float{});
    default: return f(double{});
  }
  // clang-format on
}

/// The same with float8, for the loads and stores of map and row.
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <class F>
EAVES_FN auto visit_convertible(DType dtype, F f) {
  if (dtype == DType::float8_e4m3fn) return f(Float8E4M3{});
  if (dtype == DType::float8_e5m2) return f(Float8E5M2{});
  return visit_storage(dtype, f);
}

/// Calls `f` with an unsigned integer of `size` bytes.
template <class F>
inline __attribute__((always_inline)) auto visit_size(std::int64_t size, F f) {
  if (size == 1) return f(std::uint8_t{});
  if (size == 2) return f(std::uint16_t{});
  return size == 4 ? f(std::uint32_t{}) : f(std::uint64_t{});
}

}  // namespace eaves::math
