#include "platform/cpu/packed.h"

#include "platform/cpu/box.h"
#include "platform/cpu/parallel.h"
#include "platform/cpu/shuffles.h"

namespace eaves::cpu {
namespace {

using V = FineLanes;

constexpr int kRows = PackedProduct::kRows;
constexpr int kColumns = PackedProduct::kColumns;
constexpr int kSpacing = PackedProduct::kWords + 16;  // Of packed rows.
constexpr int kStrip = 48;  // Rows that are packed at once, if they lie side by side.
constexpr int kRound = 16;  // Words between calls on the forecast.

// One block of the result, kRows by at most kColumns.
struct Step {
  Matrix<float> c;
  const float* a;
  const float* b;  // [words, kColumns]
  std::int64_t words;
  bool fresh;
  std::int64_t lines_per_round;
};

template <bool Pairs, int Vectors>
void multiply_block(const Step block, Forecast& forecast) {
  V sums[kRows][Vectors];
  const auto each = [&](auto f) EAVES_INLINE {
    math::unrolled<kRows>([&](auto i) EAVES_INLINE {
      math::unrolled<Vectors>([&](auto j) EAVES_INLINE { f(i, j); });
    });
  };
  each([&](int i, int j) EAVES_INLINE {
    sums[i][j] = 0;
    prefetch<1>(block.c.row(i) + j * kLanes, 0);
  });
  for (std::int64_t k = 0; k < block.words;) {
    forecast.step(block.lines_per_round);
#pragma GCC unroll 1
    for (const std::int64_t end = std::min(block.words, k + kRound); k < end; ++k) {
      const float* b = block.b + k * kColumns;
      V right[Vectors];
      math::unrolled<Vectors>([&](auto j) EAVES_INLINE { right[j] = V::load(b + j * kLanes); });
      prefetch<sizeof right>(b, 1024);
      each([&](int i, int j) EAVES_INLINE {
        const V left = block.a[i * kSpacing + k];
        sums[i][j] =
            Pairs ? add_pairs(left, right[j], sums[i][j]) : mul_add(left, right[j], sums[i][j]);
      });
    }
  }
  each([&](int i, int j) EAVES_INLINE {
    float* to = block.c.row(i) + j * kLanes;
    (block.fresh ? sums[i][j] : V::load(to) + sums[i][j]).store(to);
  });
}

}  // namespace

bool PackedProduct::has_pairs() {
#if EAVES_AVX512
  // Intel's CPUs take longer over a pair than over two float32.
  return __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd");
#else
  return false;
#endif
}

PackedProduct::PackedProduct(bool pairs, std::int64_t most_columns)
    : pairs_(pairs),
      left_(kStrip * kSpacing * sizeof(float)),
      right_(round_up(most_columns, kColumns) * kWords * sizeof(float), Scratch::uninitialised),
      spare_(kStrip * kSpacing * sizeof(float)) {}

// Rows of words, kSpacing apart.
void PackedProduct::read_in_depth(float* to, Factor x, std::int64_t count) const {
  const Gather gather = gather_for(x.dtype, pairs_ ? DType::bfloat16 : DType::float32);
  for (std::int64_t i = 0; i < count; ++i, to += kSpacing) {
    gather(reinterpret_cast<char*>(to), x.from(i).data, {1, depth_, 0, x.depth_step, false});
    if (pairs_) reinterpret_cast<BFloat16*>(to)[depth_] = {};
  }
}

// One word for each index. Up to kColumns more may be written.
void PackedProduct::read_across(float* to, Factor x, std::int64_t count, std::int64_t word) const {
  const auto read = [&](void* row, DType dtype, std::int64_t k) {
    const char* source = x.data + k * x.depth_step;
    if (count > kStrip && x.index_step == size_of(x.dtype))
      prefetch_run(source, 8 * x.depth_step, count * x.index_step);
    gather_for(x.dtype, dtype)(static_cast<char*>(row), source, {1, count, 0, x.index_step, false});
  };
  if (pairs_) {
    alignas(64) char rows[2][2 * kMostColumns + kTileSlack];
    read(rows[0], DType::bfloat16, 2 * word);
    2 * word + 1 < depth_ ? read(rows[1], DType::bfloat16, 2 * word + 1)
                          : static_cast<void>(std::memset(rows[1], 0, 2 * count));
    for (std::int64_t i = 0; i < count; i += kColumns) {
      zip<std::uint16_t, kVectorBytes>(reinterpret_cast<char*>(to + i), rows[0] + 2 * i,
                                       rows[1] + 2 * i);
    }
  } else {
    read(to, DType::float32, word);
  }
}

void PackedProduct::pack_rows(Factor a, std::int64_t rows) {
  if (a.runs_in_depth()) return read_in_depth(left_.get<float>(), a, rows);
  for (std::int64_t k = 0; k < words_; ++k)
    read_across(spare_.get<float>() + k * kStrip, a, rows, k);
  Box box = {left_.get(), spare_.get()};
  box.add({words_, 4, 4 * kStrip});
  box.add({rows, 4 * kSpacing, 4});
  move_box(box, 4);
}

// Into panels of [words, kColumns].
void PackedProduct::pack_columns(Factor b, std::int64_t columns) {
  if (!b.runs_in_depth()) {
    for (std::int64_t k = 0; k < words_; ++k) {
      read_across(spare_.get<float>(), b, columns, k);
      for (std::int64_t j = 0; j < columns; j += kColumns) {
        copy_bytes(right_.get() + 4 * (j * words_ + k * kColumns), spare_.get() + 4 * j,
                   4 * kColumns);
      }
    }
    return;
  }
  for (std::int64_t j = 0; j < columns; j += kColumns) {
    read_in_depth(spare_.get<float>(), b.from(j), std::min<std::int64_t>(kColumns, columns - j));
    foresee(b.from(j + kColumns), std::min<std::int64_t>(kColumns, columns - j - kColumns));
    Box box = {right_.get() + 4 * j * words_, spare_.get()};
    box.add({std::min<std::int64_t>(kColumns, round_up(columns - j, kLanes)), 4, 4 * kSpacing});
    box.add({words_, 4 * kColumns, 4});
    move_box(box, 4, &forecast_);
  }
}

void PackedProduct::foresee(Factor a, std::int64_t rows) {
  forecast_.finish();
  const std::int64_t size = size_of(a.dtype);
  if (a.depth_step == size) {
    for (std::int64_t i = 0; i < rows; ++i) forecast_.add(a.from(i).data, depth_ * size);
  } else if (a.index_step == size && rows > 0) {
    for (std::int64_t k = 0; k < depth_; ++k) forecast_.add(a.data + k * a.depth_step, rows * size);
  }
}

void PackedProduct::add(Matrix<float> c, Factor a, Factor b, const ProductSize& size) {
  depth_ = size.depth;
  words_ = pairs_ ? ceil_div(depth_, 2) : depth_;
  pack_columns(b, size.columns);
  const std::int64_t strip = a.runs_in_depth() ? kRows : kStrip;
  const std::int64_t rounds =
      strip / kRows * ceil_div(size.columns, kColumns) * ceil_div(words_, kRound);
  const auto whole = pairs_ ? multiply_block<true, 2> : multiply_block<false, 2>;
  const auto half = pairs_ ? multiply_block<true, 1> : multiply_block<false, 1>;
  for (std::int64_t first = 0; first < size.rows; first += strip) {
    const std::int64_t rows = std::min(strip, size.rows - first);
    pack_rows(a.from(first), rows);
    foresee(a.from(first + rows), std::min(strip, size.rows - first - rows));
    const std::int64_t lines = ceil_div(forecast_.waiting(), rounds);
    for (std::int64_t i = 0; i < rows; i += kRows) {
      for (std::int64_t j = 0; j < size.columns; j += kColumns) {
        (size.columns - j > kLanes ? whole : half)({{c.row(first + i) + j, c.row_step},
                                                    left_.get<float>() + i * kSpacing,
                                                    right_.get<float>() + j * words_,
                                                    words_,
                                                    size.fresh,
                                                    lines},
                                                   forecast_);
      }
    }
  }
}

}  // namespace eaves::cpu
