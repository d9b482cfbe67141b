// The generic math, compiled for one platform, as plain functions over arrays.
#pragma once

#include <cstddef>

// clang-format off
#define EAVES_UNARY_FUNCTIONS(X) \
  X(exp) X(expm1) X(log) X(log1p) X(sin) X(cos) X(tanh) X(erf) X(sigmoid) X(normal_cdf) X(normal_pdf) \
  X(softplus) X(sqrt) X(rsqrt) X(asin) X(acos) X(atan) X(tan) X(sinh) X(cosh) X(asinh) \
  X(erfc) X(log2) X(log10)
// clang-format on

enum class Precision { fine, coarse };

/// `count` is a multiple of 16. `y` is used by "pow" and "fmod" alone.
extern "C" __attribute__((visibility("default"))) void evaluate(const char* name,
                                                                Precision precision, const float* x,
                                                                const float* y, float* out,
                                                                std::size_t count);
