// The product of two tiles, by a block. In float32 it runs on the tensor cores, which keep 11 bits
// of each operand. So an operand that has more is split in two, and three products are added.
#pragma once

#include "platform/cuda/lane.h"
#include "platform/cuda/runtime.h"
#include "platform/tiles/tile.h"

namespace eaves::cuda {

struct TileProduct {
  int rows;
  int columns;
  std::int64_t depth;
  bool fresh;
};

namespace tensor_cores {

/// c += a @ b for 16 by 8 by 8. With g = lane / 4 and t = lane % 4, a lane has a's rows g and g + 8
/// of columns t and t + 4, b's rows t and t + 4 of column g, and c's columns 2t and 2t + 1 of rows
/// g and g + 8.
EAVES_DEVICE void multiply(float (&c)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
#ifdef __CUDACC__
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#else
  emulation::multiply_tf32(c, a, b);
#endif
}

/// `high + low` is each value. `finite` is `high` without infinities, which must not meet a zero
/// that stands for the other operand's missing bits.
template <int N>
struct Fragment {
  unsigned high[N];
  unsigned finite[N];
  unsigned low[N];

  /// Gives something other than zero if the value has a low part.
  EAVES_DEVICE unsigned set(int i, float x) {
    const auto near = math::bits_as<float>((math::bits_as<unsigned>(x) + 0x1000) & 0xFFFFE000);
    const bool is_plain = std::fabs(x) < 0x1.FFDp127F;
    high[i] = std::isnan(x) ? 0x7FC00000 : math::bits_as<unsigned>(is_plain ? near : x);
    finite[i] = is_plain ? high[i] : 0;
    return low[i] = is_plain ? math::bits_as<unsigned>(x - near) : 0;
  }
};

}  // namespace tensor_cores

/// A warp takes 16 by 32 results at a time. The tensor cores' sums are cut off rather than rounded,
/// so each holds only one step of the depth.
inline EAVES_OUTLINED void multiply_tiles(tiles::Tile<Fine> c, tiles::Factor<float> a,
                                          tiles::Factor<float> b, TileProduct size) {
  constexpr int kAbreast = 4;
  const int g = static_cast<int>(threadIdx.x) % kWarp / 4;
  const int t = static_cast<int>(threadIdx.x) % 4;
  const int across = (size.columns + 8 * kAbreast - 1) / (8 * kAbreast);
  const int count = (size.rows + 15) / 16 * across;
  for (int number = static_cast<int>(threadIdx.x) / kWarp; number < count;
       number += kBlock / kWarp) {
    const int top = number / across * 16;
    const int left = number % across * 8 * kAbreast;
    float sums[kAbreast][4] = {};
    EAVES_ROLLED
    for (std::int64_t k = t; k < size.depth + t; k += 8) {
      tensor_cores::Fragment<4> x;
      tensor_cores::Fragment<2> y[kAbreast];
      unsigned x_rest = 0;
      unsigned y_rest = 0;
      EAVES_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int row = top + g + i % 2 * 8;
        const std::int64_t at = k + (i < 2 ? 0 : 4);
        const bool is_inside = row < size.rows && at < size.depth;
        x_rest |= x.set(i, is_inside ? a.data[row * a.row_step + at * a.column_step] : 0);
      }
      EAVES_UNROLL
      for (int i = 0; i < 2 * kAbreast; ++i) {
        const int column = left + i / 2 * 8 + g;
        const std::int64_t at = k + (i % 2 == 0 ? 0 : 4);
        const bool is_inside = column < size.columns && at < size.depth;
        y_rest |=
            y[i / 2].set(i % 2, is_inside ? b.data[at * b.row_step + column * b.column_step] : 0);
      }
      const bool x_is_split = __ballot_sync(kWholeWarp, x_rest != 0) != 0;
      const bool y_is_split = __ballot_sync(kWholeWarp, y_rest != 0) != 0;
      EAVES_UNROLL
      for (int n = 0; n < kAbreast; ++n) {
        if (left + 8 * n >= size.columns) continue;
        float part[4] = {};
        if (x_is_split) tensor_cores::multiply(part, x.low, y[n].finite);
        if (y_is_split) tensor_cores::multiply(part, x.finite, y[n].low);
        tensor_cores::multiply(part, x.high, y[n].high);
        EAVES_UNROLL
        for (int i = 0; i < 4; ++i) sums[n][i] += part[i];
      }
    }
    EAVES_UNROLL
    for (int i = 0; i < 4 * kAbreast; ++i) {
      const int row = top + g + i % 4 / 2 * 8;
      const int column = left + i / 4 * 8 + 2 * t + i % 2;
      if (row >= size.rows || column >= size.columns) continue;
      c.at(row, column) = (size.fresh ? 0 : c.at(row, column)) + sums[i / 4][i % 4];
    }
  }
}

inline EAVES_OUTLINED void multiply_tiles(tiles::Tile<Real> c, tiles::Factor<double> a,
                                          tiles::Factor<double> b, TileProduct size) {
  for (std::int64_t n = threadIdx.x; n < std::int64_t{size.rows} * size.columns; n += kBlock) {
    const std::int64_t i = n / size.columns;
    const std::int64_t j = n % size.columns;
    double sum = 0;
    for (std::int64_t k = 0; k < size.depth; ++k)
      sum +=
          a.data[i * a.row_step + k * a.column_step] * b.data[k * b.row_step + j * b.column_step];
    c.at(i, j) = (size.fresh ? 0 : c.at(i, j)) + sum;
  }
}

}  // namespace eaves::cuda
