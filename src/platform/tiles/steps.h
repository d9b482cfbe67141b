// Short programs of elementwise steps, which tile jobs run on what they read or are about to write:
// zero points, scales, biases and activations.
#pragma once

#include "math/activations.h"
#include "platform/tiles/tile.h"

namespace eaves::tiles {

/// Where a tile lies: in matrix `item` of a batch, or in group `item`.
struct Window {
  Range rows;
  Range columns;
  int64_t item = 0;
  int64_t group_start = 0;
};

enum class Rounding : std::uint8_t { even, away, floor, ceil, trunc };

template <class V>
EAVES_FN V rounded(Rounding how, V x) {
  if (how == Rounding::even) return round(x);
  if (how == Rounding::floor) return floor(x);
  if (how == Rounding::ceil) return ceil(x);
  const V whole = trunc(x);
  if (how == Rounding::trunc) return whole;
  return select(abs(x - whole) >= 0.5, whole + copysign(V(1), x), whole);
}

struct Step {
  enum Op : std::uint8_t { add, subtract, multiply, divide, round, activate };

  Op op = add;
  Activation activation = Activation::none;
  Rounding rounding = Rounding::even;
  /// The axis along which blocks start afresh in each group, and are numbered as Groups does.
  int restarts = -1;
  Array values;  ///< One for each block. Without data, all are `constant`.
  double constant = 0;
  int64_t block[2] = {1, 1};  ///< Columns and rows.

  /// The block of position `i` along `axis`, and how far into it that is.
  EAVES_FN Range place(int axis, int64_t i, const Window& window) const {
    const int64_t size = block[axis];
    if (values.stride[axis] == 0) return {0, 0};
    if (axis != restarts) return size == 1 ? Range{i, 0} : Range{i / size, i % size};
    i -= window.group_start;
    return {window.group_start / size + window.item + i / size, i % size};
  }
};

/// Room for a step's values. Both are as large as the tile that it works on.
template <class V>
struct Spare {
  Spare() = default;
  EAVES_FN Spare(Arena& arena, int64_t rows, int64_t columns)
      : raw(arena.tile<V>(rows, columns)), wide(arena.tile<V>(rows, columns)) {}

  Tile<V> raw;
  Tile<V> wide;
};

/// The step's value for each element of the window.
template <class V>
EAVES_FN Tile<V> values_of(const Step& step, auto& team, const Spare<V>& spare, const Batch& batch,
                           const Window& window) {
  const Array& x = step.values;
  const int64_t columns = window.columns.count;
  if (!x) return fill(team, spare.raw, 1, columns, step.constant), Tile<V>{spare.raw.data, 0};
  const int64_t top = step.place(1, window.rows.first, window).first;
  const bool is_shared = step.place(1, window.rows.end() - 1, window).first == top;
  const int64_t rows = is_shared ? 1 : window.rows.count;
  const auto [left, phase] = step.place(0, window.columns.first, window);
  const int64_t width = x.stride[0] == 0 ? columns : step.block[0];
  const char* corner = x.data + x.offset(batch, 2, window.item) + left * x.stride[0];
  team.read(spare.raw, rows, ceil_div(phase + columns, width), x.format(), [&](int64_t i) {
    return corner + step.place(1, window.rows.first + i, window).first * x.stride[1];
  });
  if (width > 1) team.spread(spare.wide, spare.raw, rows, columns, phase, width);
  const Tile<V> found = width > 1 ? spare.wide : spare.raw;
  return {found.data, is_shared ? 0 : found.step};
}

struct Steps {
  static constexpr int kMost = 9;

  int count = 0;
  Step step[kMost];

  void push(const Step& next) { step[count++] = next; }

  template <class V>
  EAVES_FN void apply(auto& team, Tile<V> x, const Spare<V>& spare, const Batch& batch,
                      const Window& window) const {
    if (window.rows.count == 0 || window.columns.count == 0) return;
    const auto each = [&](auto f) EAVES_INLINE {
      team.each(window.rows.count, window.columns.count,
                [=](int64_t i, int64_t j) EAVES_INLINE { x.set(i, j, f(x(i, j), i, j)); });
    };
    for (int k = 0; k < count; ++k) {
      const Step::Op op = step[k].op;
      if (op == Step::round) {
        const Rounding how = step[k].rounding;
        each([=](V a, int64_t, int64_t) EAVES_INLINE { return rounded(how, a); });
      } else if (op == Step::activate) {
        const Activation how = step[k].activation;
        each([=](V a, int64_t, int64_t) EAVES_INLINE { return activated(how, a); });
      } else {
        const Tile<V> y = values_of(step[k], team, spare, batch, window);
        if (op == Step::multiply) {
          each([=](V a, int64_t i, int64_t j) EAVES_INLINE { return a * y(i, j); });
        } else if (op == Step::divide) {
          each([=](V a, int64_t i, int64_t j) EAVES_INLINE { return a / y(i, j); });
        } else {
          const V sign = op == Step::add ? 1 : -1;
          each([=](V a, int64_t i, int64_t j) EAVES_INLINE { return a + sign * y(i, j); });
        }
      }
    }
  }
};

/// Matrices, and the steps that turn what they store into what they mean.
struct Coded {
  Array values;
  Steps steps;

  EAVES_FN char* corner(const Batch& batch, const Window& window) const {
    return values.line(window.rows.first) + values.offset(batch, 2, window.item) +
           values.format().offset(window.columns.first);
  }

  template <class V>
  EAVES_FN void read(auto& team, Tile<V> to, const Spare<V>& spare, const Batch& batch,
                     const Window& window) const {
    const char* start = corner(batch, window);
    const int64_t step = values.stride[1];
    team.read(to, window.rows.count, window.columns.count, values.format(),
              [=](int64_t i) { return start + i * step; });
    steps.apply(team, to, spare, batch, window);
  }

  /// The reverse, without the steps.
  template <class V>
  EAVES_FN void store(auto& team, Tile<V> from, const Batch& batch, const Window& window) const {
    char* start = corner(batch, window);
    const int64_t step = values.stride[1];
    team.write(from, window.rows.count, window.columns.count, values.format(),
               [=](int64_t i) { return start + i * step; });
  }
};

}  // namespace eaves::tiles
