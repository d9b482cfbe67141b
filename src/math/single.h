#pragma once

#include <cmath>
#include <cstdint>

#include "math/number.h"

namespace eaves::math {

/// One float, double or int64: a CUDA thread's number, and the CPU's for the types without SIMD.
/// The functions are the platform's C library's. Integers wrap around.
template <class T>
struct Single {
  using Element = T;
  static constexpr int kDepth = 0;
  static constexpr int kWidth = 1;
  static constexpr bool kWhole = std::is_integral_v<T>;

  T raw;

  Single() = default;
  template <class U, std::enable_if_t<std::is_arithmetic_v<U>, int> = 0>
  EAVES_FN Single(U x) : raw(static_cast<T>(x)) {}

  friend EAVES_FN Single operator+(Single a, Single b) { return a.ring() + b.ring(); }
  friend EAVES_FN Single operator-(Single a, Single b) { return a.ring() - b.ring(); }
  friend EAVES_FN Single operator*(Single a, Single b) { return a.ring() * b.ring(); }
  friend EAVES_FN Single operator/(Single a, Single b) { return a.raw / b.raw; }
  friend EAVES_FN Single operator-(Single a) { return -a.ring(); }
  friend EAVES_FN bool operator<(Single a, Single b) { return a.raw < b.raw; }
  friend EAVES_FN bool operator<=(Single a, Single b) { return a.raw <= b.raw; }
  friend EAVES_FN bool operator>(Single a, Single b) { return a.raw > b.raw; }
  friend EAVES_FN bool operator>=(Single a, Single b) { return a.raw >= b.raw; }
  friend EAVES_FN bool operator==(Single a, Single b) { return a.raw == b.raw; }
  friend EAVES_FN bool operator!=(Single a, Single b) { return a.raw != b.raw; }

  friend EAVES_FN Single select(bool mask, Single a, Single b) { return mask ? a.raw : b.raw; }
  friend EAVES_FN bool isnan(Single x) { return x != x; }  // NOLINT(misc-redundant-expression)
  friend EAVES_FN Single at_least(Single x, Single bound) { return select(x < bound, bound, x); }
  friend EAVES_FN Single at_most(Single x, Single bound) { return select(x > bound, bound, x); }
  friend EAVES_FN Single abs(Single x) { return std::abs(x.raw); }
  friend EAVES_FN Single sqrt(Single x) { return std::sqrt(x.raw); }
  friend EAVES_FN Single rsqrt(Single x) { return 1 / sqrt(x); }
  friend EAVES_FN Single exp(Single x) { return std::exp(x.raw); }
  friend EAVES_FN Single expm1(Single x) { return std::expm1(x.raw); }
  friend EAVES_FN Single log(Single x) { return std::log(x.raw); }
  friend EAVES_FN Single log1p(Single x) { return std::log1p(x.raw); }
  friend EAVES_FN Single sin(Single x) { return std::sin(x.raw); }
  friend EAVES_FN Single cos(Single x) { return std::cos(x.raw); }
  friend EAVES_FN Single tanh(Single x) { return std::tanh(x.raw); }
  friend EAVES_FN Single erf(Single x) { return std::erf(x.raw); }
  friend EAVES_FN Single floor(Single x) { return kWhole ? x : Single(std::floor(x.raw)); }
  friend EAVES_FN Single ceil(Single x) { return kWhole ? x : Single(std::ceil(x.raw)); }
  friend EAVES_FN Single trunc(Single x) { return kWhole ? x : Single(std::trunc(x.raw)); }
  friend EAVES_FN Single round(Single x) { return kWhole ? x : Single(std::rint(x.raw)); }
  friend EAVES_FN Single copysign(Single x, Single sign) { return std::copysign(x.raw, sign.raw); }
  friend EAVES_FN Single mul_add(Single a, Single b, Single c) { return a * b + c; }

  friend EAVES_FN Single sigmoid(Single x) {
    const Single e = exp(-abs(x));
    return select(x < 0, e, 1) / (1 + e);
  }

  // These two work in float64: the tails magnify the rounding of the argument.
  friend EAVES_FN Single normal_pdf(Single x) {
    return 0.3989422804014327 * std::exp(-0.5 * x.raw * x.raw);
  }

  friend EAVES_FN Single normal_cdf(Single x) {
    return 0.5 * std::erfc(x.raw * -0.70710678118654752);
  }

  friend EAVES_FN Single pow(Single x, Single y) {
    if constexpr (std::is_integral_v<T>) {
      // A negative power truncates to zero unless x is 1 or -1, whose powers its last bit settles.
      if (y < 0 && x != 1 && x != -1) return 0;
      Single result = 1;
      for (auto bits = y.ring(); bits != 0; bits >>= 1, x = x * x) {
        if ((bits & 1) != 0) result = result * x;
      }
      return result;
    } else {
      return std::pow(x.raw, y.raw);
    }
  }

 private:
  // Unsigned for integers, where signed overflow would be undefined.
  EAVES_FN auto ring() const {
    return static_cast<std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>>(raw);
  }
};

}  // namespace eaves::math
