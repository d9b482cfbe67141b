// The histogram skeleton. Counts are exact, and sums are rounded once to `dtype`.
#pragma once

#include "core/check.h"

namespace eaves {

/// How often each of 0 to `bins - 1` occurs in the 1-D integers `x`, or the sums of their
/// `weights`, which have derivatives. Any other value is an error that names the `argument`.
Tensor count_integers(const Tensor& x, std::int64_t bins, DType dtype, const Tensor& weights = {},
                      const char* argument = "x", Site site = EAVES_CALLER);

inline constexpr std::int64_t kMostEqualBins = 1 << 29;

/// How many of the floating `x` fall in each of `bins` equal parts of a range. `limits` holds its
/// two ends, in x's compute type, and equal ones move apart by 1. An `x` with gaps is copied.
Tensor count_reals(const Tensor& x, std::int64_t bins, const Tensor& limits, DType dtype,
                   Site site = EAVES_CALLER);

}  // namespace eaves
