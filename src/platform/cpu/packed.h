// The product of large matrices that have to be widened anyway. Widening them straight into the
// order that the registers want saves the library's own packing, which costs a third at these
// sizes.
#pragma once

#include "platform/cpu/products.h"

namespace eaves::cpu::packed {

inline constexpr int kRows = kLanes == 16 ? 12 : 6;
inline constexpr int kColumns = 2 * kLanes;

/// The most depth and columns at once. A strip of `a` then stays in L1, and all of `b` in L2.
inline constexpr int kDepth = kLanes == 16 ? 384 : 256;
inline constexpr int kMostColumns = kLanes == 16 ? 512 : 256;

/// The row step of `a`.
inline constexpr int kStep = kDepth + 16;

/// c += a @ b for kRows rows. `b` is panels of [size.depth, kColumns], and `c` has room for whole
/// ones.
void multiply(Matrix<float> c, const float* a, const float* b, const ProductSize& size);

}  // namespace eaves::cpu::packed
