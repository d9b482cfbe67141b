// The weights of resampling filters, at a distance of zero or more.
#pragma once

#include "math/number.h"

namespace eaves::math {

/// PyTorch's coefficient, unless it antialiases.
inline constexpr double kCubicCoefficient = -0.75;

/// Keys' cubic convolution, up to a distance of 2.
EAVES_FN double cubic_weight(double d, double a) {
  return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : ((a * d - 5 * a) * d + 8 * a) * d - 4 * a;
}

EAVES_FN double cubic_slope(double d, double a) {
  return d <= 1 ? (3 * (a + 2) * d - 2 * (a + 3)) * d : (3 * a * d - 10 * a) * d + 8 * a;
}

}  // namespace eaves::math
