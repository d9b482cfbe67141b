// A CUDA thread's float32, as a number. Its functions are those of the CPU's lanes, with the same
// error bounds; only coarse lanes use the GPU's special function units.
#pragma once

#include <cuda_runtime.h>

#include "math/approx.h"
#include "math/convert.h"
#include "math/single.h"

namespace eaves::math {

/// A comparison's result. Its operators evaluate both sides, so that they need no branch.
struct Flag {
  bool raw;

  friend EAVES_FN Flag operator&&(Flag a, Flag b) { return {a.raw && b.raw}; }
  friend EAVES_FN Flag operator||(Flag a, Flag b) { return {a.raw || b.raw}; }
  friend EAVES_FN Flag operator!(Flag a) { return {!a.raw}; }
  friend EAVES_FN bool any(Flag a) { return a.raw; }
};

/// One instruction each, within 2 ULP. Only `rsqrt` keeps subnormals.
namespace hardware {

#ifdef __CUDA_ARCH__
#define EAVES_SPECIAL(name, instruction, formula)   \
  EAVES_FN float name(float x) {                    \
    float y;                                        \
    asm(instruction " %0, %1;" : "=f"(y) : "f"(x)); \
    return y;                                       \
  }
#else
#define EAVES_SPECIAL(name, instruction, formula) \
  EAVES_FN float name(float x) { return (formula); }
#endif
EAVES_SPECIAL(exp2, "ex2.approx.ftz.f32", x < -126 ? 0 : std::exp2(x))
EAVES_SPECIAL(reciprocal, "rcp.approx.ftz.f32",
              std::fabs(x) > 0x1p126 ? std::copysign(0.0F, x) : 1 / x)
EAVES_SPECIAL(rsqrt, "rsqrt.approx.f32", 1 / std::sqrt(x))
#undef EAVES_SPECIAL

}  // namespace hardware

/// A `Coarse` lane's results will be bfloat16.
template <bool Coarse>
struct Lane {
  using Element = float;
  static constexpr int kDepth = 0;
  static constexpr bool kCoarse = Coarse;
  static constexpr bool kFuses = true;

  float raw;

  Lane() = default;
  template <class U, std::enable_if_t<std::is_arithmetic_v<U>, int> = 0>
  EAVES_FN Lane(U x) : raw(static_cast<float>(x)) {}

  friend EAVES_FN Lane operator+(Lane a, Lane b) { return a.raw + b.raw; }
  friend EAVES_FN Lane operator-(Lane a, Lane b) { return a.raw - b.raw; }
  friend EAVES_FN Lane operator*(Lane a, Lane b) { return a.raw * b.raw; }
  friend EAVES_FN Lane operator/(Lane a, Lane b) { return a.raw / b.raw; }
  friend EAVES_FN Lane operator-(Lane a) { return -a.raw; }
  friend EAVES_FN Flag operator<(Lane a, Lane b) { return {a.raw < b.raw}; }
  friend EAVES_FN Flag operator<=(Lane a, Lane b) { return {a.raw <= b.raw}; }
  friend EAVES_FN Flag operator>(Lane a, Lane b) { return {a.raw > b.raw}; }
  friend EAVES_FN Flag operator>=(Lane a, Lane b) { return {a.raw >= b.raw}; }
  friend EAVES_FN Flag operator==(Lane a, Lane b) { return {a.raw == b.raw}; }
  friend EAVES_FN Flag operator!=(Lane a, Lane b) { return {a.raw != b.raw}; }

  friend EAVES_FN Flag isnan(Lane x) { return x != x; }  // NOLINT(misc-redundant-expression)
  friend EAVES_FN Lane select(Flag mask, Lane a, Lane b) { return mask.raw ? a.raw : b.raw; }
  friend EAVES_FN Lane at_least(Lane x, Lane bound) { return select(x < bound, bound, x); }
  friend EAVES_FN Lane at_most(Lane x, Lane bound) { return select(x > bound, bound, x); }
  friend EAVES_FN Lane abs(Lane x) { return fabsf(x.raw); }
  friend EAVES_FN Lane sqrt(Lane x) { return sqrtf(x.raw); }

  friend EAVES_FN Lane rsqrt(Lane x) {
    if constexpr (Coarse) {
      return hardware::rsqrt(x.raw);
    } else {
      return 1 / sqrt(x);
    }
  }

  friend EAVES_FN Lane exp(Lane x) {
    if constexpr (Coarse) {
      const Lane root = hardware::exp2((x * (approx::kLog2e / 2)).raw);  // Never a subnormal.
      return root * root;
    } else {
      return approx::exp(x);
    }
  }

  friend EAVES_FN Lane sigmoid(Lane x) {
    if constexpr (Coarse) {
      // Scaled by 2^-32, so that exp(-x) stays finite while the result is a subnormal.
      const float e = hardware::exp2(mul_add(x, -approx::kLog2e, -32).raw);
      return 0x1p-32F * hardware::reciprocal(e + 0x1p-32F);
    } else {
      return approx::sigmoid(x);
    }
  }

  friend EAVES_FN Lane tanh(Lane x) {
    if constexpr (Coarse) {
      const float e = hardware::exp2((abs(x) * (-2 * approx::kLog2e)).raw);
      const Lane far = fmaf(2, hardware::reciprocal(1 + e), -1);
      return select(abs(x) < 0x1p-4, x * mul_add(x * x, -1.0 / 3, 1), copysign(far, x));
    } else {
      return approx::tanh(x);
    }
  }

  friend EAVES_FN Lane expm1(Lane x) { return approx::expm1(x); }
  friend EAVES_FN Lane log(Lane x) { return approx::log(x); }
  friend EAVES_FN Lane log1p(Lane x) { return approx::log1p(x); }
  friend EAVES_FN Lane sin(Lane x) { return approx::sine<0>(x); }
  friend EAVES_FN Lane cos(Lane x) { return approx::sine<1>(x); }
  friend EAVES_FN Lane erf(Lane x) { return approx::erf(x); }
  friend EAVES_FN Lane normal_cdf(Lane x) { return approx::normal_cdf(x); }
  friend EAVES_FN Lane normal_pdf(Lane x) { return approx::normal_pdf(x); }
  friend EAVES_FN Lane pow(Lane x, Lane y) { return approx::pow(x, y); }
  friend EAVES_FN Lane mul_add(Lane a, Lane b, Lane c) { return fmaf(a.raw, b.raw, c.raw); }
  friend EAVES_FN Lane copysign(Lane x, Lane sign) { return copysignf(x.raw, sign.raw); }
  friend EAVES_FN Lane floor(Lane x) { return floorf(x.raw); }
  friend EAVES_FN Lane ceil(Lane x) { return ceilf(x.raw); }
  friend EAVES_FN Lane trunc(Lane x) { return truncf(x.raw); }
  friend EAVES_FN Lane round(Lane x) { return rintf(x.raw); }

  // What math/approx.h builds on. platform/cpu/lanes.h says what each one does.

  friend EAVES_FN Flag bit(Lane n, int i) { return {((n.integer(0) >> i) & 1) != 0}; }
  friend EAVES_FN Lane pow2(Lane n, int shift) { return from_exponent(n.integer(127 + shift)); }

  friend EAVES_FN Lane scale2(Lane x, Lane n) {
    const std::uint32_t both = n.integer(2 * 127);
    return x * from_exponent(both / 2) * from_exponent(both - both / 2);
  }

  struct Parts;

  friend EAVES_FN Parts split(Lane x) {
    constexpr std::uint32_t kLowest = 0x3F3504F3;
    const Flag subnormal = x < 0x1p-126;
    const auto above = bits_as<std::uint32_t>(select(subnormal, x * 0x1p24, x).raw) - kLowest;
    Lane exponent = static_cast<std::int32_t>(above) >> 23;
    exponent = select(subnormal, select(x == 0, -kInfinity, exponent - 24), exponent);
    return {bits_as<float>((above & 0x7FFFFF) + kLowest), select(x < kInfinity, exponent, x)};
  }

  template <class F>
  friend __host__ __device__ __attribute__((noinline)) Lane for_each_lane(Lane x, F f) {
    return f(x.raw);
  }

  struct Wide {
    double raw;

    EAVES_FN Wide(double x) : raw(x) {}
    EAVES_FN explicit Wide(Lane x) : raw(x.raw) {}

    EAVES_FN Lane narrow() const { return raw; }
    friend EAVES_FN Wide operator+(Wide a, Wide b) { return a.raw + b.raw; }
    friend EAVES_FN Wide operator*(Wide a, Wide b) { return a.raw * b.raw; }
    friend EAVES_FN Wide operator/(Wide a, Wide b) { return a.raw / b.raw; }
    friend EAVES_FN Wide mul_add(Wide a, Wide b, Wide c) { return fma(a.raw, b.raw, c.raw); }
  };

 private:
  EAVES_FN std::uint32_t integer(int bias) const {
    return bits_as<std::uint32_t>((*this + (0x1.8p23 + bias)).raw);
  }

  static EAVES_FN Lane from_exponent(std::uint32_t biased) { return bits_as<float>(biased << 23); }
};

template <bool Coarse>
struct Lane<Coarse>::Parts {
  Lane mantissa;
  Lane exponent;
};

}  // namespace eaves::math

namespace eaves::cuda {

using Coarse = math::Lane<true>;
using Fine = math::Lane<false>;
using Real = math::Single<double>;
using Integer = math::Single<std::int64_t>;

template <class V>
inline constexpr bool kIsFloat = std::is_same_v<typename V::Element, float>;

/// What long sums are finished in.
template <class V>
using Wide = std::conditional_t<kIsFloat<V>, Real, V>;

}  // namespace eaves::cuda
