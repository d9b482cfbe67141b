#pragma once

#include <cstdint>

#include "math/number.h"

namespace eaves::math {

/// A number that only records where it came from. Running a derivative on probes tells which
/// tensors it need not read, and whether it passes the gradient on unchanged.
struct Probe {
  static constexpr int kDepth = 0;

  unsigned reads = 0;     ///< Bit i: depends on input i.
  bool is_input = false;  ///< It is that input itself.
  std::uint8_t cost = 0;  ///< Of the costliest chain of functions behind it, with `exp` as 1.

  Probe() = default;
  EAVES_FN Probe(double /*literal*/) {}
  EAVES_FN Probe(unsigned sources, bool unchanged, int chain = 0)
      : reads(sources), is_input(unchanged), cost(static_cast<std::uint8_t>(chain)) {}

#define EAVES_UNARY(name, cost_of_call) \
  friend EAVES_FN Probe name(Probe a) { return {a.reads, false, a.cost + (cost_of_call)}; }
#define EAVES_BINARY(name)                                                \
  friend EAVES_FN Probe name(Probe a, Probe b) {                          \
    return {a.reads | b.reads, false, a.cost > b.cost ? a.cost : b.cost}; \
  }
  // clang-format off
  EAVES_UNARY(operator-, 0) EAVES_UNARY(operator!, 0) EAVES_UNARY(isnan, 0) EAVES_UNARY(abs, 0)
  EAVES_UNARY(sqrt, 0) EAVES_UNARY(rsqrt, 0) EAVES_UNARY(exp, 1) EAVES_UNARY(expm1, 1)
  EAVES_UNARY(tanh, 1) EAVES_UNARY(sigmoid, 1) EAVES_UNARY(log, 2) EAVES_UNARY(log1p, 2)
  EAVES_UNARY(sin, 2) EAVES_UNARY(cos, 2) EAVES_UNARY(erf, 2) EAVES_UNARY(normal_cdf, 2)
  EAVES_UNARY(normal_pdf, 2)
  EAVES_UNARY(floor, 0) EAVES_UNARY(ceil, 0) EAVES_UNARY(trunc, 0) EAVES_UNARY(round, 0)
  EAVES_BINARY(operator+) EAVES_BINARY(operator-) EAVES_BINARY(operator*) EAVES_BINARY(operator/)
  EAVES_BINARY(operator<) EAVES_BINARY(operator<=) EAVES_BINARY(operator>) EAVES_BINARY(operator>=)
  EAVES_BINARY(operator==) EAVES_BINARY(operator!=) EAVES_BINARY(operator&&)
  EAVES_BINARY(operator||) EAVES_BINARY(at_least) EAVES_BINARY(at_most) EAVES_BINARY(copysign)
#undef EAVES_UNARY
#undef EAVES_BINARY

  friend EAVES_FN Probe pow(Probe a, Probe b) { return exp(log(a) * b); }
  friend EAVES_FN Probe mul_add(Probe a, Probe b, Probe c) { return a * b + c; }
  friend EAVES_FN Probe select(Probe mask, Probe a, Probe b) { return mask + a + b; }
  // clang-format on
};

}  // namespace eaves::math
