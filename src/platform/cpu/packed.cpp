#include "platform/cpu/packed.h"

namespace eaves::cpu::packed {

void multiply(Matrix<float> c, const float* a, const float* b, const ProductSize& size) {
  using V = FineLanes;
  const std::int64_t depth = size.depth;
  for (std::int64_t j = 0; j < size.columns; j += kColumns) {
    V sums[kRows][2];
    math::unrolled<kRows>([&](auto i) EAVES_INLINE {
      sums[i][0] = sums[i][1] = 0;
      prefetch<sizeof(float) * kColumns>(c.row(i) + j, 0);
    });
    for (int i = 0; i < 8; ++i) size.forecast->step();
#pragma GCC unroll 4
    for (std::int64_t k = 0; k < depth; ++k, b += kColumns) {
      const V left = V::load(b);
      const V right = V::load(b + kLanes);
      prefetch<sizeof(float) * kColumns>(b, 1024);
      math::unrolled<kRows>([&](auto i) EAVES_INLINE {
        const V factor = a[i * kStep + k];
        sums[i][0] = mul_add(factor, left, sums[i][0]);
        sums[i][1] = mul_add(factor, right, sums[i][1]);
      });
    }
    math::unrolled<kRows>([&](auto i) EAVES_INLINE {
      for (int half = 0; half < 2; ++half) {
        float* to = c.row(i) + j + half * kLanes;
        (size.fresh ? sums[i][half] : V::load(to) + sums[i][half]).store(to);
      }
    });
  }
}

}  // namespace eaves::cpu::packed
