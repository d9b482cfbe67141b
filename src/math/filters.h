// The weights of resampling filters, at a distance of zero or more.
#pragma once

#include "math/number.h"

namespace eaves::math {

/// PyTorch's coefficient, unless it antialiases.
inline constexpr double kCubicCoefficient = -0.75;

/// Keys' cubic convolution. A distance is near up to 1, and otherwise at most 2.
template <class D>
EAVES_FN D cubic_weight(D d, bool is_near, double a) {
  return is_near ? ((a + 2) * d - (a + 3)) * d * d + 1.0
                 : ((a * d - 5 * a) * d + 8 * a) * d - 4 * a;
}

template <class D>
EAVES_FN D cubic_slope(D d, bool is_near, double a) {
  return is_near ? (3 * (a + 2) * d - 2 * (a + 3)) * d : (3 * a * d - 10 * a) * d + 8 * a;
}

}  // namespace eaves::math
