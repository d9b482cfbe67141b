// Matrix products in registers, for shapes too small or too thin to repay the library's packing.
// Both add to `c`, or with `fresh` replace it. Steps count elements.
#pragma once

#include <algorithm>
#include <bit>
#include <functional>

#include "core/integers.h"
#include "math/pack.h"
#include "platform/cpu/forecast.h"
#include "platform/cpu/vector.h"

namespace eaves::cpu {

template <class T>
struct Matrix {
  T* data;
  std::int64_t row_step;
  std::int64_t column_step = 1;

  T* row(std::int64_t i) const { return data + i * row_step; }
  Matrix transposed() const { return {data, column_step, row_step}; }
};

struct ProductSize {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  bool fresh = false;
  std::int64_t ahead = 0;  ///< If not zero, `b` is asked for this many bytes ahead.
  Forecast* forecast = nullptr;
};

namespace products {

using cpu::load;

/// Whether `b` may be float16.
#ifdef __F16C__
inline constexpr bool kReadsHalves = true;

template <class V>
EAVES_FN V load(const math::Float16* p) {
  const math::hn::ScalableTag<float> floats;
  const math::hn::Rebind<hwy::float16_t, decltype(floats)> halves;
  return math::hn::PromoteTo(floats,
                             math::hn::LoadU(halves, reinterpret_cast<const hwy::float16_t*>(p)));
}
#else
inline constexpr bool kReadsHalves = false;
#endif

// With four rows, this many vectors of sums still leave registers for the operands.
inline constexpr int kVectors = kLanes == 16 ? 4 : 2;

// Calls f(Index<n>{}, i) for groups of up to four rows.
template <class F>
EAVES_FN void for_row_groups(std::int64_t rows, F f) {
  std::int64_t i = 0;
  for (; i + 4 <= rows; i += 4) f(math::Index<4>{}, i);
  if (i + 2 <= rows) f(math::Index<2>{}, i), i += 2;
  if (i < rows) f(math::Index<1>{}, i);
}

/// Adds up the lanes of each. Every round halves the vectors, until each sum has one lane.
template <class V, int Count, class Add = std::plus<>>
EAVES_FN void store_lane_sums(typename V::Element* to, V (&sums)[Count], Add add = {}) {
#if HWY_TARGET == HWY_AVX2
  // The same sums, with only the last round's shuffles between the halves of vectors.
  if constexpr (V::kWidth > 1) {
    const auto paired = [&](V a, V b) EAVES_INLINE {
      return add(V(math::RawLanes{_mm256_shuffle_ps(a.raw.raw, b.raw.raw, 0x88)}),
                 V(math::RawLanes{_mm256_shuffle_ps(a.raw.raw, b.raw.raw, 0xDD)}));
    };
    math::unrolled<Count / 8>([&](auto k) EAVES_INLINE {
      const V* x = sums + 8 * k;
      const V a = paired(paired(x[0], x[1]), paired(x[2], x[3]));
      const V b = paired(paired(x[4], x[5]), paired(x[6], x[7]));
      sums[k] = add(V(math::hn::ConcatUpperLower(math::tag::f32, b.raw, a.raw)),
                    V(math::hn::ConcatLowerUpper(math::tag::f32, b.raw, a.raw)));
    });
  }
#else
  if constexpr (V::kWidth > 1) {
    math::unrolled<std::countr_zero(unsigned{V::kWidth})>([&](auto round) EAVES_INLINE {
      math::unrolled<(Count >> (decltype(round)::kValue + 1))>([&](auto k) EAVES_INLINE {
        sums[k] = add(evens(sums[2 * k], sums[2 * k + 1]), odds(sums[2 * k], sums[2 * k + 1]));
      });
    });
  }
#endif
  math::unrolled<Count / V::kWidth>([&](auto k)
                                        EAVES_INLINE { store(to + k * V::kWidth, sums[k]); });
}

template <class V, int Rows, class S, class T>
EAVES_FN void dot_tile(Matrix<T> c, Matrix<T> a, const S* const (&b)[kVectors], int columns,
                       const ProductSize& size) {
  constexpr int kSums = (Rows * kVectors + V::kWidth - 1) / V::kWidth * V::kWidth;
  V sums[kSums];
  math::unrolled<kSums>([&](auto k) EAVES_INLINE { sums[k] = 0; });
  const auto step = [&](std::int64_t at, auto masked) EAVES_INLINE {
    V right[kVectors];
    math::unrolled<kVectors>([&](auto j) EAVES_INLINE {
      right[j] = masked(load<V>(b[j] + at));
      if (size.ahead != 0) prefetch<1>(b[j] + at, size.ahead);
    });
    math::unrolled<Rows>([&](auto i) EAVES_INLINE {
      const V left = masked(load<V>(a.row(i) + at));
      math::unrolled<kVectors>([&](auto j) EAVES_INLINE {
        sums[i * kVectors + j] = sums[i * kVectors + j] + left * right[j];
      });
    });
  };
  std::int64_t at = 0;
  for (; at + V::kWidth <= size.depth; at += V::kWidth)
    step(at, [](V x) EAVES_INLINE { return x; });
  T totals[kSums];
  if constexpr (V::kWidth > 1) {
    if (at < size.depth) {
      const std::int64_t from = std::max<std::int64_t>(size.depth - V::kWidth, 0);
      const LaneMask live = !LaneMask::first(at - from) && LaneMask::first(size.depth - from);
      step(from, [&](V x) EAVES_INLINE { return select(live, x, 0); });
    }
  }
  store_lane_sums(totals, sums);
  math::unrolled<Rows>([&](auto i) EAVES_INLINE {
    T* row = c.row(i);
    for (int j = 0; j < columns && size.fresh; ++j) row[j * c.column_step] = 0;
    if (columns == kVectors && c.column_step == 1) {
      math::unrolled<kVectors>([&](auto j) EAVES_INLINE { row[j] += totals[i * kVectors + j]; });
    } else {
      for (int j = 0; j < columns; ++j) row[j * c.column_step] += totals[i * kVectors + j];
    }
  });
}

template <class V, int Rows, int Vectors, class S, class T>
EAVES_FN void mix_tile(Matrix<T> c, Matrix<T> a, Matrix<S> b, const ProductSize& size) {
  V sums[Rows][Vectors];
  const auto each = [&](auto f) EAVES_INLINE {
    math::unrolled<Rows>([&](auto i) EAVES_INLINE {
      math::unrolled<Vectors>([&](auto j) EAVES_INLINE { f(i, j); });
    });
  };
  each([&](int i, int j) EAVES_INLINE { sums[i][j] = 0; });
  const auto step = [&](std::int64_t k) EAVES_INLINE {
    V right[Vectors];
    math::unrolled<Vectors>(
        [&](auto j) EAVES_INLINE { right[j] = in_register(load<V>(b.row(k) + j * V::kWidth)); });
    each([&](int i, int j)
             EAVES_INLINE { sums[i][j] = sums[i][j] + V(a.row(i)[k * a.column_step]) * right[j]; });
  };
  std::int64_t k = 0;
  if (size.forecast == nullptr && size.ahead == 0) {
#pragma GCC unroll 4
    for (; k < size.depth; ++k) step(k);
  }
  for (; k < size.depth; ++k) {
    if (size.forecast != nullptr && k % (Vectors > 2 ? 2 : 4) == 0) size.forecast->step();
    if (size.ahead != 0) prefetch<Vectors * V::kWidth * sizeof(S)>(b.row(k), size.ahead);
    step(k);
  }
  each([&](int i, int j) EAVES_INLINE {
    T* to = c.row(i) + j * V::kWidth;
    store(to, size.fresh ? sums[i][j] : load<V>(to) + sums[i][j]);
  });
}

}  // namespace products

/// c += a @ transposed(b). All rows are contiguous; those shorter than a vector are read to its
/// end.
template <class V, class S, class T>
void multiply_rows(Matrix<T> c, Matrix<T> a, Matrix<S> b, const ProductSize size) {
  using products::kVectors;
  for (std::int64_t j = 0; j < size.columns; j += kVectors) {
    const int columns = static_cast<int>(std::min<std::int64_t>(kVectors, size.columns - j));
    const S* rows[kVectors];
    for (int k = 0; k < kVectors; ++k) rows[k] = b.row(j + std::min(k, columns - 1));
    ProductSize rest = size;
    products::for_row_groups(size.rows, [&](auto count, std::int64_t i) EAVES_INLINE {
      products::dot_tile<V, count.kValue>(Matrix<T>{c.row(i) + j, c.row_step},
                                          Matrix<T>{a.row(i), a.row_step}, rows, columns, rest);
      rest.ahead = 0;
    });
  }
}

/// The same for a `b` that is not in the cache. The rows of a step lie far apart, so that each
/// continues a run of memory. Long ones are added in blocks, which keeps rounding errors small.
template <class V, class S, class T>
void stream_rows(Matrix<T> c, Matrix<T> a, Matrix<S> b, const ProductSize size) {
  using products::kVectors;
  constexpr std::int64_t kBlock = 1024;
  const std::int64_t gap = ceil_div(size.columns, kVectors);
  for (std::int64_t j = 0; j < gap; ++j) {
    const int columns = static_cast<int>(ceil_div(size.columns - j, gap));
    ProductSize part = size;
    for (std::int64_t k = 0; k < size.depth; k += part.depth, part.fresh = false) {
      part.depth = size.depth - k < kBlock + 256 ? size.depth - k : kBlock;
      part.ahead = size.ahead;
      const S* rows[kVectors];
      for (int n = 0; n < kVectors; ++n) rows[n] = b.row(j + gap * std::min(n, columns - 1)) + k;
      products::for_row_groups(size.rows, [&](auto count, std::int64_t i) EAVES_INLINE {
        products::dot_tile<V, count.kValue>(Matrix<T>{c.row(i) + j, c.row_step, gap},
                                            Matrix<T>{a.row(i) + k, a.row_step}, rows, columns,
                                            part);
        part.ahead = 0;
      });
    }
  }
}

/// c += a @ b. The rows of `b` and `c` are contiguous, and used up to a whole vector.
template <class V, class S, class T>
void multiply(Matrix<T> c, Matrix<T> a, Matrix<S> b, const ProductSize size) {
  std::int64_t j = 0;
  const auto strips = [&](auto vectors) EAVES_INLINE {
    constexpr int kVectors = decltype(vectors)::kValue;
    for (; j + (kVectors - 1) * V::kWidth < size.columns; j += kVectors * V::kWidth) {
      ProductSize rest = size;
      products::for_row_groups(size.rows, [&](auto count, std::int64_t i) EAVES_INLINE {
        products::mix_tile<V, count.kValue, kVectors>(
            Matrix<T>{c.row(i) + j, c.row_step}, Matrix<T>{a.row(i), a.row_step, a.column_step},
            Matrix<S>{b.data + j, b.row_step}, rest);
        rest.ahead = 0;
      });
    }
  };
  strips(math::Index<products::kVectors + (kLanes == 16 ? 0 : 1)>{});
  strips(math::Index<2>{});
  strips(math::Index<1>{});
}

}  // namespace eaves::cpu
