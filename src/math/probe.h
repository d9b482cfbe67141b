#pragma once

#include "math/number.h"

namespace eaves::math {

/// A number that only records which inputs it came from. Running a derivative on probes tells
/// which tensors it need not read, and whether it passes the gradient on unchanged.
struct Probe {
  static constexpr int kDepth = 0;

  unsigned reads = 0;     ///< Bit i: depends on input i.
  bool is_input = false;  ///< It is that input itself.

  Probe() = default;
  EAVES_FN Probe(double /*literal*/) {}
  EAVES_FN Probe(unsigned sources, bool unchanged) : reads(sources), is_input(unchanged) {}

#define EAVES_UNARY(name) \
  friend EAVES_FN Probe name(Probe a) { return {a.reads, false}; }
#define EAVES_BINARY(name) \
  friend EAVES_FN Probe name(Probe a, Probe b) { return {a.reads | b.reads, false}; }
  // clang-format off
  EAVES_UNARY(operator-) EAVES_UNARY(operator!) EAVES_UNARY(isnan) EAVES_UNARY(abs)
  EAVES_UNARY(sqrt) EAVES_UNARY(rsqrt) EAVES_UNARY(exp) EAVES_UNARY(expm1) EAVES_UNARY(log)
  EAVES_UNARY(log1p) EAVES_UNARY(sin) EAVES_UNARY(cos) EAVES_UNARY(tanh) EAVES_UNARY(erf)
  EAVES_UNARY(sigmoid) EAVES_UNARY(normal_cdf)
  EAVES_BINARY(operator+) EAVES_BINARY(operator-) EAVES_BINARY(operator*) EAVES_BINARY(operator/)
  EAVES_BINARY(operator<) EAVES_BINARY(operator<=) EAVES_BINARY(operator>) EAVES_BINARY(operator>=)
  EAVES_BINARY(operator==) EAVES_BINARY(operator!=) EAVES_BINARY(operator&&)
  EAVES_BINARY(operator||) EAVES_BINARY(at_least) EAVES_BINARY(at_most) EAVES_BINARY(pow)
#undef EAVES_UNARY
#undef EAVES_BINARY

  friend EAVES_FN Probe select(Probe mask, Probe a, Probe b) { return mask + a + b; }
  // clang-format on
};

}  // namespace eaves::math
