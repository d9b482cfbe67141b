#include "platform/cpu/tap_batch.h"

#include <algorithm>
#include <array>

#include "math/pack.h"
#include "platform/cpu/transfer.h"
#include "platform/cpu/vector.h"

namespace eaves::cpu {
namespace {

using tasks::Border;
using tasks::Filter;

// Loops go over whole groups, so that the compiler's vectors need no tails.
constexpr int kGroup = 16;

template <class F>
EAVES_FN void for_samples(int count, F f) {
  for (int first = 0; first < count; first += kGroup) {
#ifndef __clang__
#pragma GCC ivdep
#endif
#pragma GCC unroll 1
    for (int i = 0; i < kGroup; ++i) f(first + i);
  }
}

}  // namespace

template <Filter F, Border B>
void TapBatch::find_taps(AxisTaps& taps, const double* coordinates, tasks::Ruler ruler, int count) {
  constexpr int kWidth = kLanes / 2;
  using Doubles = Vector<double, kWidth>;
  const auto put = []<class T>(T* to, Doubles x) EAVES_INLINE {
    const auto narrow = __builtin_convertvector(x, Vector<T, kWidth>);
    std::memcpy(to, &narrow, sizeof narrow);
  };
  for (int i = 0; i < count; i += kWidth) {
    Doubles given;
    std::memcpy(&given, coordinates + i, sizeof given);
    const auto spot = ruler.locate(given, F, B);
    math::unrolled<taps_of(F)>([&](auto k) EAVES_INLINE {
      const auto tap = ruler.tap(spot, k, F, B);
      put(taps.pixels[k] + i, tap.pixel);
      put(taps.weights[k] + i, tap.weight);
      put(taps.slopes[k] + i, tap.slope);
    });
  }
}

void TapBatch::read_coordinates(double* to, int axis) const {
  if (all_.frames == nullptr) {
    const Table from = all_.coordinates(run_);
    return gather_for(from.dtype, DType::float64)(
        reinterpret_cast<char*>(to),
        from.data + first_ * from.row_step + all_.rulers[axis].column * from.step,
        {1, count_, 0, from.row_step});
  }
  const tasks::Frame frame = all_.frames[run_];
  const auto columns = static_cast<std::int64_t>(frame.columns);
  const auto rows = static_cast<std::int64_t>(frame.rows);
  std::int64_t cell_row = first_;
  std::int64_t column = take_digit(cell_row, columns);
  std::int64_t row = take_digit(cell_row, rows);
  std::int64_t cell = take_digit(cell_row, all_.frame_width);
  for (int i = 0; i < count_; ++i) {
    to[i] = frame.coordinate(axis, static_cast<double>(cell_row * rows + row),
                             static_cast<double>(cell * columns + column));
    if (++column == columns) column = 0, ++row;
    if (row == rows) row = 0, ++cell;
    if (cell == all_.frame_width) cell = 0, ++cell_row;
  }
}

void TapBatch::read(float* to, const Table& from, std::int64_t row) const {
  gather_for(from.dtype, DType::float32)(reinterpret_cast<char*>(to),
                                         from.data + row * from.row_step + first_ * from.step,
                                         {1, count_, 0, from.step});
}

void TapBatch::locate(std::int64_t run, std::int64_t first, int count) {
  run_ = run;
  first_ = first;
  count_ = count;
  if (all_.weights.data != nullptr) {
    float given[kSize + kTileSlack / sizeof(float)];
    read(given, all_.weights, run);
    std::copy_n(given, count, weights_);
  } else {
    std::fill_n(weights_, kSize, static_cast<float>(all_.weight_of(run, first)));
  }
  static const auto kFinders = math::with_indices<12>([](auto... i) {
    return std::array{
        &find_taps<Filter(decltype(i)::kValue / 4), Border(decltype(i)::kValue % 4)>...};
  });
  const auto find = kFinders[4 * static_cast<int>(all_.filter) + static_cast<int>(all_.border)];
  for (int axis = 0; axis < all_.axes; ++axis) {
    alignas(64) double coordinates[kSize + kTileSlack / sizeof(double)];
    read_coordinates(coordinates, axis);
    std::fill_n(coordinates + count, kGroup, 0.0);
    find(axes_[axis], coordinates, all_.rulers[axis], count);
  }

  // From the outermost axis in, each tap so far becomes several. The first is replaced last.
  const int each = taps_of(all_.filter);
  const auto outside = static_cast<std::uint32_t>(all_.pixels);
  std::fill_n(pixels[0], kSize, 0);
  for (int axis = all_.axes - 1, made = 1; axis >= 0; --axis, made *= each) {
    const auto size = static_cast<std::uint32_t>(all_.rulers[axis].size);
    for (int tap = made * each - 1; tap >= 0; --tap) {
      const std::int32_t* outer = pixels[tap / each];
      const std::int32_t* own = axes_[axis].pixels[tap % each];
      std::int32_t* to = pixels[tap];
      const std::uint32_t most = axis == 0 ? outside : ~0U;
      for_samples(count, [=](int i) EAVES_INLINE {
        const std::uint32_t pixel = (outer[i] * size + own[i]) | (outer[i] | own[i]) >> 31;
        to[i] = static_cast<std::int32_t>(pixel < most ? pixel : most);
      });
    }
  }
}

void TapBatch::multiply(float (*to)[kSize], const float* factors, int sloped) const {
  const int each = taps_of(all_.filter);
  std::copy_n(factors, kSize, to[0]);
  for (int axis = all_.axes - 1, made = 1; axis >= 0; --axis, made *= each) {
    for (int tap = made * each - 1; tap >= 0; --tap) {
      const float* outer = to[tap / each];
      const AxisTaps& taps = axes_[axis];
      const float* own = axis == sloped ? taps.slopes[tap % each] : taps.weights[tap % each];
      float* product = to[tap];
      for_samples(count_, [=](int i) EAVES_INLINE { product[i] = outer[i] * own[i]; });
    }
  }
}

void TapBatch::weigh() { multiply(shares, weights_, -1); }

void TapBatch::weigh_slope(int axis) {
  if (axis < all_.axes) return multiply(shares, weights_, axis);
  float ones[kSize];
  std::fill_n(ones, kSize, 1.0F);
  multiply(shares, ones, -1);
}

void TapBatch::weigh_moves() {
  float factors[kSize + kTileSlack / sizeof(float)] = {};
  if (all_.weight_moves.data != nullptr) read(factors, all_.weight_moves, run_);
  multiply(shares, factors, -1);
  for (int axis = 0; axis < all_.axes && all_.moves.first.data != nullptr; ++axis) {
    Table moves = all_.moves(run_);
    std::swap(moves.row_step, moves.step);
    read(factors, moves, all_.rulers[axis].column);
    for_samples(count_, [&](int i) EAVES_INLINE { factors[i] *= weights_[i]; });
    alignas(64) float part[kMostTaps][kSize];
    multiply(part, factors, axis);
    for (int tap = 0; tap < taps_; ++tap)
      for_samples(count_, [&](int i) EAVES_INLINE { shares[tap][i] += part[tap][i]; });
  }
}

}  // namespace eaves::cpu
