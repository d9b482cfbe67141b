// The rarer functions, for every kind of number. A file that needs them includes this.
//
//   asin acos atan tan sinh cosh asinh erfc log2 log10 fmod
#pragma once

#include <cmath>

#include "math/approx.h"
#include "math/composite.h"
#include "math/probe.h"

namespace eaves::math {
namespace approx {

inline constexpr double kHalfPi = 1.5707963267948966;
inline constexpr double kLog10e = 0.43429448190325183;

/// pi / 2 - x. The second term restores what rounding took from the first.
template <class V>
EAVES_FN V complement(V x) {
  return 0x1.921fb6p0 - (x - (kHalfPi - 0x1.921fb6p0));
}

/// Within 2 ULP.
template <class V>
EAVES_FN V atan(V x) {
  const V z = abs(x);
  const V t = select(z > 1, 1 / z, z);
  const V u = t * t;
  const V curve =
      V::kCoarse
          ? horner(u, -0.33310550635, 0.19634375052, -0.1230009036, 0.059349231804, -0.014192868618)
          : horner(u, -0.33333166966, 0.19994137201, -0.142142091, 0.10678940146, -0.07580577832,
                   0.043553535724, -0.016581181711, 0.0029745898125);
  const V angle = mul_add(t * u, curve, t);
  return copysign(select(z > 1, complement(angle), angle), x);
}

/// asin(z) for z up to 1/2, and acos(z) beyond.
template <class V>
EAVES_FN V arc(V z) {
  const V u = select(z > 0.5, 0.5 - 0.5 * z, z * z);
  const V s = select(z > 0.5, 2 * sqrt(u), z);
  const V curve = V::kCoarse ? horner(u, 0.16680305722, 0.071876688711, 0.064173472552)
                             : horner(u, 0.16666753928, 0.074952417692, 0.04547709899,
                                      0.024147600303, 0.042218568056);
  return mul_add(s * u, curve, s);
}

/// Within 3 ULP.
template <class V>
EAVES_FN V asin(V x) {
  const V angle = arc(abs(x));
  return copysign(select(abs(x) > 0.5, complement(angle), angle), x);
}

/// Within 2 ULP.
template <class V>
EAVES_FN V acos(V x) {
  const V angle = arc(abs(x));
  return select(x > 0.5, angle,
                select(x < -0.5, 2 * complement(0.5 * angle), complement(copysign(angle, x))));
}

/// Within 4 ULP. The compiler reduces the angle once.
template <class V>
EAVES_FN V tan(V x) {
  return sine<0>(x) / sine<1>(x);
}

/// exp(|x|) / 2, which is finite for longer than exp is.
template <class V>
EAVES_FN V half_exp(V x) {
  const V z = at_most(abs(x), 89.5);
  const V n = nearest(z, kLog2e);
  return 2 * exp_small(exp_rest(z, n)) * pow2(n, -2);
}

/// Within 2.5 ULP.
template <class V>
EAVES_FN V sinh(V x) {
  const V half = half_exp(x);
  const V u = x * x;
  const V series = mul_add(x * u, horner(u, 1.0 / 6, 1.0 / 120, 1.0 / 5040, 1.0 / 359600), x);
  return copysign(select(u < 1, series, half - 0.25 / half), x);
}

/// Within 2 ULP.
template <class V>
EAVES_FN V cosh(V x) {
  const V half = half_exp(x);
  return half + 0.25 / half;
}

/// Within 3 ULP.
template <class V>
EAVES_FN V asinh(V x) {
  const V z = abs(x);
  const auto large = z > 0x1p30;
  const V excess = z * z / (1 + sqrt(mul_add(z, z, 1)));
  return copysign(approx::log1p(z + select(large, 0, excess)) + select(large, kLn2, V(0)), x);
}

/// Within 8 ULP, the far tail included.
template <class V>
EAVES_FN V erfc(V x) {
  const V tail = upper_tail(at_most(abs(x), 10.46));
  return select(x < 0, 2 - tail, tail);
}

/// Within 2 ULP, and exact for powers of two.
template <class V>
EAVES_FN V log2(V x) {
  const auto [m, e] = split(x);
  return select(x < 0, kNan, mul_add(log_small<V::kCoarse>(m), kLog2e, e));
}

/// Within 3 ULP.
template <class V>
EAVES_FN V log10(V x) {
  constexpr double kHigh = 0x1.344p-2;  // Of log10(2): 11 bits, so its multiples are exact.
  const auto [m, e] = split(x);
  const V rest = mul_add(e, 0.30102999566398120 - kHigh, log_small<V::kCoarse>(m) * kLog10e);
  return select(x < 0, kNan, mul_add(e, kHigh, rest));
}

/// What is left of a >= 0 after whole b's, for a quotient of under 2^23. The rounded quotient may
/// be one too many.
template <class V>
EAVES_FN V leftover(V a, V b) {
  using Wide = typename V::Wide;
  const V rest = mul_add(Wide(-trunc(a / b)), Wide(b), Wide(a)).narrow();
  return select(a < b, a, select(rest < 0, rest + b, rest));
}

/// Exact. A large quotient is taken off 20 bits at a time.
template <class V>
EAVES_FN V fmod(V x, V y) {
  V a = abs(x);
  const V b = abs(y);
  for (;;) {
    const auto large = a * 0x1p-22 > b && a < kInfinity && b > 0;
    if (!any(large)) return copysign(leftover(a, b), x);
    const V shift = select(large, split(a).exponent - split(b).exponent - 21, 0);
    const V half = floor(0.5 * shift);
    a = select(large, leftover(a, scale2(scale2(b, half), shift - half)), a);
  }
}

}  // namespace approx

/// Float32 lanes, of a CPU or a GPU.
template <class V>
concept Approximated = requires {
  V::kCoarse;
};

template <Number N>
EAVES_FN N cosh(N argument);

// `slope` may use the argument's value x and the result y. `cost` is as for a Probe.
#define EAVES_SPECIAL_FUNCTION(name, extra_cost, slope)             \
  template <Number N>                                               \
  EAVES_FN N name(N argument) {                                     \
    if constexpr (IsDual<N>) {                                      \
      const auto x = argument.value;                                \
      const auto y = name(x);                                       \
      return chain(y, argument, slope);                             \
    } else if constexpr (std::is_same_v<N, Probe>) {                \
      return {argument.reads, false, argument.cost + (extra_cost)}; \
    } else if constexpr (Approximated<N>) {                         \
      return approx::name(argument);                                \
    } else {                                                        \
      return std::name(argument.raw);                               \
    }                                                               \
  }
EAVES_SPECIAL_FUNCTION(asin, 2, rsqrt((1 - x) * (1 + x)))
EAVES_SPECIAL_FUNCTION(acos, 2, -rsqrt((1 - x) * (1 + x)))
// Scaled, so that the square does not overflow while the slope is still a subnormal.
EAVES_SPECIAL_FUNCTION(atan, 2, 0x1p-32 / (0x1p-32 + square(0x1p-16 * x)))
EAVES_SPECIAL_FUNCTION(tan, 2, 1 + y * y)
EAVES_SPECIAL_FUNCTION(sinh, 2, cosh(x))
EAVES_SPECIAL_FUNCTION(cosh, 2, sinh(x))
EAVES_SPECIAL_FUNCTION(asinh, 2, 1 / select(abs(x) > 0x1p30, abs(x), sqrt(1 + x * x)))
EAVES_SPECIAL_FUNCTION(erfc, 2, -1.1283791670955126 * exp(-(x * x)))
EAVES_SPECIAL_FUNCTION(log2, 2, approx::kLog2e / x)
EAVES_SPECIAL_FUNCTION(log10, 2, approx::kLog10e / x)
#undef EAVES_SPECIAL_FUNCTION

/// The rest of x / y, with x's sign. It has no derivative. An integer over zero gives zero.
template <Plain N>
EAVES_FN N fmod(N x, N y) {
  if constexpr (std::is_same_v<N, Probe>) {
    return exp(x / y);
  } else if constexpr (Approximated<N>) {
    return approx::fmod(x, y);
  } else if constexpr (N::kWhole) {
    return y == 0 || y == -1 ? 0 : x.raw % y.raw;
  } else {
    return std::fmod(x.raw, y.raw);
  }
}

/// Whether N is an int64, for a functor that treats integers differently.
template <class N>
concept Whole = N::kWhole;

}  // namespace eaves::math
