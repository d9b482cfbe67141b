// Branch-free float32 functions for SIMD lanes. tools/fit_polynomials.py gives the coefficients.
//
// Each states its largest error over all of float32, subnormal results included, in units in the
// last place; tests/cpp/math_test.cpp holds it to that. Lanes with kCoarse set are bound for a
// bfloat16 result. They use shorter polynomials, and err by less than 2^-15 of the value.
//
// Beside a number's operators, V has mul_add, copysign, floor, any, bit, pow2, scale2, split and
// for_each_lane, and V::Wide is the same lanes in float64: see platform/cpu/lanes.h.
#pragma once

#include <cmath>

#include "math/number.h"

namespace eaves::math::approx {

inline constexpr double kLog2e = 1.4426950408889634;
inline constexpr double kLn2 = 0.69314718055994531;
inline constexpr double kLn2High = 0x1.62e4p-1;  // 15 bits, so its multiples are exact.
inline constexpr double kLn2Low = kLn2 - kLn2High;

/// c0 + x * (c1 + x * ...)
template <class V, class... Rest>
EAVES_FN V horner(V x, double c0, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return c0;
  } else {
    return mul_add(horner(x, rest...), x, c0);
  }
}

/// The integer nearest x * factor, which must be under 2^22.
template <class V>
EAVES_FN V nearest(V x, double factor) {
  return mul_add(x, factor, 0x1.8p23) - 0x1.8p23;
}

/// x - n ln 2
template <class V>
EAVES_FN V exp_rest(V x, V n) {
  if constexpr (V::kCoarse) return mul_add(n, -kLn2, x);
  return mul_add(n, -kLn2Low, mul_add(n, -kLn2High, x));
}

/// (exp(r) - 1 - r) / r^2, for |r| <= ln 2 / 2
template <class V>
EAVES_FN V exp_curve(V r) {
  if constexpr (V::kCoarse) return horner(r, 0.50005136307, 0.16753687424, 0.041276989109);
  return horner(r, 0.49999993412, 0.16666520108, 0.041668394214, 0.0083687804145, 0.0013814466886);
}

template <class V>
EAVES_FN V exp_small(V r) {
  return mul_add(mul_add(exp_curve(r), r, 1), r, 1);
}

/// Within 1.5 ULP.
template <class V>
EAVES_FN V exp(V x) {
  x = at_most(at_least(x, -105), 89);
  const V n = nearest(x, kLog2e);
  return scale2(exp_small(exp_rest(x, n)), n);
}

/// Within 2.5 ULP.
template <class V>
EAVES_FN V expm1(V x) {
  const V bounded = at_most(at_least(x, -20), 88.8);
  const V n = nearest(bounded, kLog2e);
  const V r = exp_rest(bounded, n);
  const V small = mul_add(r * r, exp_curve(r), r);
  const V half = pow2(n, -1);  // 2^n itself may overflow.
  return copysign(select(n == 0, small, 2 * mul_add(half, small, half - 0.5)), x);
}

/// Within 3 ULP.
template <class V>
EAVES_FN V tanh(V x) {
  const V twice = 2 * at_most(abs(x), 10);
  const V n = nearest(twice, kLog2e);
  const V r = exp_rest(twice, n);
  const V scale = pow2(n, 0);
  const V e = mul_add(scale, mul_add(r * r, exp_curve(r), r), scale - 1);
  return copysign(e / (e + 2), x);
}

/// Within 3 ULP. Both sides of the fraction are scaled by 2^-32, so that exp(-x) does not overflow
/// while the result is still a subnormal.
template <class V>
EAVES_FN V sigmoid(V x) {
  const V t = at_most(at_least(-x, -30), 110.9);
  const V n = nearest(t, kLog2e);
  return 0x1p-32 / mul_add(exp_small(exp_rest(t, n)), pow2(n, -32), 0x1p-32);
}

/// log(m), for m from sqrt(1/2) to sqrt(2)
template <bool Coarse, class V>
EAVES_FN V log_small(V m) {
  const V f = m - 1;
  const V curve =
      Coarse
          ? horner(f, -0.49993095991, 0.33267209867, -0.25340660465, 0.22023213062, -0.14592603318)
          : horner(f, -0.49999989133, 0.33333308122, -0.25001524785, 0.20003028959, -0.16611085142,
                   0.14163156923, -0.1320908052, 0.13007051626, -0.078253728559);
  return mul_add(f * f, curve, f);
}

/// Within 1.5 ULP.
template <class V>
EAVES_FN V log(V x) {
  const auto [m, e] = split(x);
  const V y = mul_add(e, kLn2High, mul_add(e, kLn2Low, log_small<V::kCoarse>(m)));
  return select(x < 0, kNan, y);
}

/// Within 2 ULP. The second term restores what rounding took from 1 + x.
template <class V>
EAVES_FN V log1p(V x) {
  const V u = 1 + x;
  const V lost = (x - (u - 1)) / u;
  return copysign(approx::log(u) + select(isnan(lost), 0, lost), x);
}

/// log(1 + exp(x)), within 3 ULP. For e up to 1, log(1 + e) is a short series in e / (1 + e / 2).
template <class V>
EAVES_FN V softplus(V x) {
  const V e = approx::exp(-abs(x));
  const V t = e / mul_add(e, 0.5, 1);
  const V u = t * t;
  const V series = V::kCoarse ? horner(u, 1.0 / 12, 1.0 / 80, 1.0 / 448, 1.0 / 2304)
                              : horner(u, 1.0 / 12, 1.0 / 80, 1.0 / 448, 1.0 / 2304, 1.0 / 11264,
                                       1.0 / 53248, 1.0 / 245760);
  return at_least(x, 0) + mul_add(t, mul_add(u, series, -0.5 * e), e);
}

/// sin(r + quadrant * pi / 2), for |r| <= pi / 4
template <class V>
EAVES_FN V wave(V r, V quadrant) {
  const V u = r * r;
  const V odd = mul_add(r * u, horner(u, -0.1666665232, 0.0083320118631, -0.00019494826682), r);
  const V even = horner(u, 1, -0.4999999964, 0.041666613622, -0.001388645785, 2.4361927149e-05);
  const V size = select(bit(quadrant, 0), even, copysign(odd, r));
  return select(bit(quadrant, 1), -size, size);
}

/// Of the angle 2 pi t, for t from 0 to 1. Within 2^-23.
template <class V>
EAVES_FN auto sine_and_cosine_of_turns(V t) {
  struct Both {
    V sine;
    V cosine;
  };
  const V n = nearest(t, 4);
  const V r = mul_add(t, 4, -n) * 1.5707963267948966;
  return Both{wave(r, n), wave(r, n + 1)};
}

/// sin(x + quarter_turns * pi / 2), within 2 ULP. Past 2^17 the C library reduces the angle.
template <int QuarterTurns, class V>
EAVES_FN V sine(V x) {
  using Wide = typename V::Wide;
  const V n = nearest(x, 0.63661977236758134);
  const Wide turns(n);
  const Wide rest = mul_add(turns, -0x1.921fb544p0, Wide(x));  // Exact: 33 bits of pi / 2.
  const V r = mul_add(turns, -0x1.0b4611a626331p-34, rest).narrow();
  const V y = wave(r, n + QuarterTurns);
  const auto large = abs(x) > 0x1p17;
  if (!any(large)) return y;
  const auto exact = [](double v) { return QuarterTurns == 0 ? std::sin(v) : std::cos(v); };
  return select(large, for_each_lane(x, exact), y);
}

/// exp(-z^2 * factor) as `fraction * power / 2^32`, without the error that rounding z^2 would
/// bring. `factor` is a power of two, and the exponent at least -109.6. Multiplying by `power` last
/// rounds a subnormal once.
template <class V>
struct Gaussian {
  EAVES_FN Gaussian(V z, double factor) {
    const V scaled = z * -factor;
    const V whole = scaled * z;
    const V n = nearest(whole, kLog2e);
    power = pow2(n, 32);
    if constexpr (V::kCoarse) {
      fraction = exp_small(exp_rest(whole, n));
    } else if constexpr (V::kFuses) {
      fraction = exp_small(mul_add(n, -kLn2Low, mul_add(scaled, z, n * -kLn2High)));
    } else {
      const V high = nearest(z, 256) * (1.0 / 256);  // 12 bits, so its square is exact.
      fraction =
          exp_small(mul_add((z - high) * -factor, z + high, exp_rest(high * high * -factor, n)));
    }
  }

  V fraction;
  V power;
};

/// k erfc(z) exp(z^2), where t = 2 / (2 + z), for 0 <= z <= 10.5
template <class V>
EAVES_FN V erfcx(V t, double k) {
  if constexpr (V::kCoarse) {
    return t * horner(t - 0.5, k * 0.51079144949, k * 0.68717522868, k * 0.55894096906,
                      k * 0.14494670227, k * -0.1717391744, k * -0.091676529195,
                      k * 0.087322952522);
  }
  return t * horner(t - 0.5, k * 0.51079135808, k * 0.68716093629, k * 0.55894273192,
                    k * 0.14574275123, k * -0.17200886047, k * -0.10295427016, k * 0.097173511108,
                    k * 0.046588588303, k * -0.066798059114, k * 0.010813510121);
}

/// erfc(z), for 0 <= z <= 10.46
template <class V>
EAVES_FN V upper_tail(V z) {
  const Gaussian<V> g(z, 1);
  return g.fraction * erfcx(2 / (2 + z), 0x1p-32) * g.power;
}

/// Within 2 ULP.
template <class V>
EAVES_FN V erf(V x) {
  const V z = at_most(abs(x), 5);
  const V curve = horner(z * z, 0.12837916591, -0.37612627136, 0.11283600178, -0.026854444653,
                         0.0051895354581, -0.00080208423385, 7.8891230687e-05);
  return copysign(select(z < 1, mul_add(z, curve, z), 1 - upper_tail(z)), x);
}

/// Within 8 ULP, the far lower tail included.
template <class V>
EAVES_FN V normal_cdf(V x) {
  const V z = at_most(abs(x), 14.8);
  const Gaussian<V> g(z, 0.5);
  constexpr double kRoot8 = 2.8284271247461901;
  const V tail = g.fraction * erfcx(kRoot8 / (kRoot8 + z), 0x1p-33) * g.power;
  return select(x < 0, tail, 1 - tail);
}

/// Within 3 ULP. Beside normal_cdf it takes two multiplications.
template <class V>
EAVES_FN V normal_pdf(V x) {
  const Gaussian<V> g(at_most(abs(x), 14.8), 0.5);
  return g.fraction * (0.3989422804014327 * 0x1p-32) * g.power;
}

/// Within 2 ULP, with C's special cases. The exponent y * log2(x) is formed in float64.
template <class V>
EAVES_FN V pow(V x, V y) {
  const auto [m, e] = split(abs(x));
  const auto whole = [](V t) EAVES_INLINE { return nearest(at_most(at_least(t, -160), 130), 1); };
  V n;
  V r;
  if constexpr (V::kCoarse) {
    const V t = y * mul_add(log_small<false>(m), kLog2e, e);
    n = whole(t);
    r = t - n;
  } else {
    using Wide = typename V::Wide;
    const Wide s = Wide(m - 1) / (Wide(m) + 1);
    const Wide curve =
        horner(s * s, 2.8853900818, 0.9617966731, 0.57708363095, 0.41166991029, 0.34078305604);
    const Wide t = Wide(y) * mul_add(s, curve, Wide(e));
    n = whole(t.narrow());
    r = (t + Wide(-n)).narrow();
  }
  r = at_most(at_least(r, -1), 1);
  const V fraction =
      V::kCoarse ? horner(r, 1, 0.6931241934, 0.24024098612, 0.055906424678, 0.0095828530384)
                 : horner(r, 1, 0.69314720286, 0.24022647914, 0.055503324711, 0.0096184373576,
                          0.0013398874414, 0.00015353361917);
  const V size = select(y == 0 || x == 1 || (x == -1 && !isnan(y)), 1, scale2(fraction, n));
  const auto integer = floor(y) == y;
  const V result = select(integer && floor(0.5 * y) != 0.5 * y, copysign(size, x), size);
  return select(x < 0 && x > -kInfinity && !integer, kNan, result);
}

}  // namespace eaves::math::approx
