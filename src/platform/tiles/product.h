// Products of coded matrices, in batches or in groups. Operands are widened a tile at a time, and a
// tile of the result goes through its steps before it is stored.
#pragma once

#include "platform/tiles/steps.h"

namespace eaves::tiles {

struct ProductKernel {
  /// Its lines run along the depth, or else along the result's rows or columns.
  struct Side {
    Coded coded;
    bool in_depth = true;
    /// If only two values in four are stored: the place of each among its four, in two bits.
    Array positions;

    EAVES_FN Window window(Range own, Range depth, const Window& result) const {
      return {in_depth ? own : depth, in_depth ? depth : own, result.item, result.group_start};
    }
  };

  Work work;
  Side a;
  Side b;
  Coded result;
  /// Integer operands: a tile's sums are exact in float32, and are added up in float64.
  bool is_exact = false;
  Array whole_bias;  ///< Joins those sums.
  bool sums_batch = false;

  Batch batch;
  // Groups take the batch's place, from item `first_item` on. Those of rows from `live_groups` on
  // give zeros.
  Groups groups;
  bool splits_depth = false;
  int64_t first_item = 0;
  int64_t live_groups = 0;

  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  int64_t tile_rows = 0;
  int64_t tile_columns = 0;
  int64_t tile_depth = 0;  ///< A multiple of 8, and at most 256 for exact sums.

  EAVES_FN int64_t bands() const {
    if (groups && !splits_depth) return groups.numbers(rows, tile_rows);
    return ceil_div(rows, tile_rows) * (groups ? groups.count : (sums_batch ? 1 : batch.count()));
  }

  struct Task {
    Window window;
    Range depth;
    bool is_padding;
  };

  EAVES_FN Task task_of(int64_t task) const {
    const int64_t across = ceil_div(columns, tile_columns);
    const Range part = Range{0, columns}.piece(task % across, tile_columns);
    const int64_t number = task / across;
    if (groups && !splits_depth) {
      const int64_t group = groups.owner(number, tile_rows);
      const int64_t local = number - groups.first_number(group, tile_rows);
      const Range own = local < 0 ? Range{} : groups.rows(group).piece(local, tile_rows);
      return {{own, part, first_item + group}, {0, depth}, group >= live_groups};
    }
    const int64_t item = number / ceil_div(rows, tile_rows);
    const Range own = Range{0, rows}.piece(number % ceil_div(rows, tile_rows), tile_rows);
    const Range inner = groups ? groups.rows(item) : Range{0, depth};
    return {{own, part, item, inner.first}, inner, false};
  }

  template <class V>
  struct Tiles {
    EAVES_FN Tiles(const ProductKernel& job, Arena& arena, bool widens = true)
        : sums(arena.tile<V>(job.tile_rows, job.tile_columns)) {
      const int64_t m = job.tile_rows;
      const int64_t n = job.tile_columns;
      const int64_t k = widens ? job.tile_depth : 0;
      left = job.a.in_depth ? arena.tile<V>(m, k) : arena.tile<V>(k, m);
      right = arena.tile<V>(k, n);
      if (job.b.in_depth) lying = arena.tile<V>(widens ? n : 0, k);
      if (job.is_exact) totals = arena.take<double>(m * n, Arena::far);
      int64_t size[2] = {m, n};
      const auto cover = [&](const Side& side, int64_t own) {
        if (side.coded.steps.count == 0 && !side.positions) return;
        size[0] = greater(size[0], side.in_depth ? own : k);
        size[1] = greater(size[1], side.in_depth ? k : own);
      };
      cover(job.a, m), cover(job.b, n);
      spare = Spare<V>(arena, size[0], size[1]);
    }

    Tile<V> sums, left, right, lying;
    double* totals = nullptr;
    Spare<V> spare;
  };

  template <class V>
  EAVES_FN void operator()(int64_t number, auto& team, const Tiles<V>& t) const {
    const Task task = task_of(number);
    if (task.window.rows.count == 0) return;
    start(team, t, task.window);
    for_each_part(task, tile_depth, [&](const Window& window, Range inner) EAVES_INLINE {
      add(team, t, window, inner);
    });
    finish(team, t, task);
  }

  /// Calls f(window, inner) for the products that a task adds up, each at most `most` deep.
  template <class F>
  EAVES_FN void for_each_part(const Task& task, int64_t most, F f) const {
    for (int64_t item = 0; item < (sums_batch ? batch.count() : 1) && !task.is_padding; ++item) {
      Window window = task.window;
      window.item += item;
      for (int64_t i = 0; i < ceil_div(task.depth.count, most); ++i)
        f(window, task.depth.piece(i, most));
    }
  }

  template <class V>
  EAVES_FN void start(auto& team, const Tiles<V>& t, const Window& window) const {
    const int64_t n = window.columns.count;
    if (!is_exact) return fill(team, t.sums, window.rows.count, n, 0);
    team.items(window.rows.count * n, [totals = t.totals](int64_t i) { totals[i] = 0; });
  }

  template <class V>
  EAVES_FN void finish(auto& team, const Tiles<V>& t, const Task& task) const {
    const Window& window = task.window;
    const int64_t n = window.columns.count;
    const Tile<V> sums = t.sums;
    double* const totals = t.totals;
    if (is_exact && whole_bias && !task.is_padding) {
      const char* corner = whole_bias.data + whole_bias.offset(batch, 2, window.item);
      const int64_t down = whole_bias.stride[1];
      const int64_t across = whole_bias.stride[0];
      corner += window.rows.first * down + window.columns.first * across;
      if (whole_bias.dtype == DType::int32) {  // The usual one, without a choice for each value.
        team.cells(window.rows.count, n, [=](int64_t i, int64_t j) EAVES_INLINE {
          totals[i * n + j] +=
              *reinterpret_cast<const std::int32_t*>(corner + i * down + j * across);
        });
      } else {
        team.cells(window.rows.count, n, [&](int64_t i, int64_t j) {
          totals[i * n + j] += value_at<double>(corner + i * down, whole_bias.format(), j);
        });
      }
    }
    if (is_exact && result.values.dtype == DType::int32) {
      char* const corner = result.corner(batch, window);
      const int64_t* stride = result.values.stride;
      return team.cells(window.rows.count, n, [&](int64_t i, int64_t j) EAVES_INLINE {
        *reinterpret_cast<std::int32_t*>(corner + i * stride[1] + j * stride[0]) =
            static_cast<std::int32_t>(static_cast<int64_t>(totals[i * n + j]));
      });
    }
    if (is_exact) {
      team.cells(window.rows.count, n, [=](int64_t i, int64_t j) EAVES_INLINE {
        sums.at(i, j) = static_cast<typename V::Element>(totals[i * n + j]);
      });
    }
    if (!task.is_padding) result.steps.apply(team, sums, t.spare, batch, window);
    result.store(team, sums, batch, window);
  }

 private:
  template <class V>
  EAVES_FN void read_sparse(auto& team, const Tiles<V>& t, const Window& window) const {
    const Tile<V> kept = t.spare.raw;
    const Tile<V> to = t.lying;
    const Range half = {window.columns.first / 2, window.columns.count / 2};
    const char* values = b.coded.corner(batch, {window.rows, half});
    team.read(kept, window.rows.count, half.count, b.coded.values.format(),
              [&](int64_t i) { return values + i * b.coded.values.stride[1]; });
    fill(team, to, window.rows.count, window.columns.count, 0);
    const char* corner =
        b.positions.line(window.rows.first) + half.first / 4 * b.positions.stride[0];
    team.cells(window.rows.count, half.count / 4, [&](int64_t i, int64_t j) EAVES_INLINE {
      const unsigned places =
          static_cast<std::uint8_t>(corner[i * b.positions.stride[1] + j * b.positions.stride[0]]);
      for (int64_t n = 0; n < 4; ++n)
        to.at(i, 8 * j + n / 2 * 4 + (places >> 2 * n & 3)) += kept.at(i, 4 * j + n);
    });
  }

  template <class V>
  EAVES_FN void add(auto& team, const Tiles<V>& t, const Window& window, Range inner) const {
    using F = Factor<typename V::Element>;
    const int64_t m = window.rows.count;
    const int64_t n = window.columns.count;
    for (int k = 0; k < (b.positions ? 1 : 2); ++k) {
      const Side& side = k == 0 ? a : b;
      side.coded.read(team, k == 0 ? t.left : (b.in_depth ? t.lying : t.right), t.spare, batch,
                      side.window(k == 0 ? window.rows : window.columns, inner, window));
    }
    if (b.positions) read_sparse(team, t, b.window(window.columns, inner, window));
    // Lanes need rows of `b`, unless so few rows use them that dot products cost less.
    const bool dots = b.in_depth && a.in_depth && (m <= 16 || !kHasLanes<V>);
    if (b.in_depth && !dots) team.transpose(t.right, t.lying, n, inner.count);
    team.product(t.sums, a.in_depth ? F(t.left) : t.left.transposed(),
                 dots ? t.lying.transposed() : F(t.right), m, n, inner.count, is_exact);
    if (!is_exact) return;
    team.cells(m, n, [n, sums = t.sums, totals = t.totals](int64_t i, int64_t j) EAVES_INLINE {
      totals[i * n + j] += sums.at(i, j);
    });
  }
};

}  // namespace eaves::tiles
