// Weighted sums of rows that an index picks, and the dot products that are their weights'
// gradients.
#pragma once

#include "platform/tiles/tile.h"

namespace eaves::tiles {

/// A task has some lines, each of which is one head of one result, and for sums, some channels.
struct MixKernel {
  /// Its axes are channel, head, row and page. An index below zero picks nothing.
  struct Table {
    Array rows;
    int64_t page_size = 0;           ///< Zero without pages.
    const int64_t* index = nullptr;  ///< [results, choices]

    EAVES_FN const char* line(int64_t entry, int64_t head) const {
      const int64_t row = index[entry];
      if (page_size == 0) return rows.line(head, row);
      return rows.line(head, row % page_size, row / page_size);
    }
  };

  Work work;
  Table table;
  Array row_scales;  ///< One for each of the table's rows.
  Table bias;        ///< Added to each row that is picked.
  Array weights;     ///< Head, choice and result. Without data they are one.
  // These have the axes channel, head and result.
  Array addends[2];
  Array y;
  /// With this, `y` is read, from the row that `sources` names if there are any, and `weights` get
  /// its products with the rows.
  bool gives_dots = false;
  const int64_t* sources = nullptr;

  int64_t results = 0;
  int64_t choices = 0;
  int64_t heads = 1;
  int64_t channels = 0;
  int64_t lines = 1;
  int64_t width = 1;

  EAVES_FN int64_t parts() const { return gives_dots ? 1 : ceil_div(channels, width); }

  template <class V>
  struct Tiles {
    EAVES_FN Tiles(const MixKernel& job, Arena& arena)
        : factors(arena.tile<V>(2, job.lines)),
          sums(arena.tile<V>(job.lines, job.width)),
          rows(arena.tile<V>(job.lines, job.width)) {}

    Tile<V> factors, sums, rows;
  };

  template <class V>
  EAVES_FN void operator()(int64_t task, auto& team, const Tiles<V>& tiles) const {
    using T = typename V::Element;
    const Tiles<V> t = tiles;
    const Range own = Range{0, results * heads}.piece(task / parts(), lines);
    const Range part = Range{0, channels}.piece(task % parts(), width);
    const auto result = [&](int64_t i) {
      return heads == 1 ? own.first + i : (own.first + i) / heads;
    };
    const auto head = [&](int64_t i) { return own.first + i - result(i) * heads; };
    const auto line_in = [&](const Array& x, int64_t i) {
      const int64_t row = sources != nullptr ? sources[result(i)] : result(i);
      return x.line(head(i), row) + part.first * x.stride[0];
    };
    const auto add_rows = [&](int64_t which) EAVES_INLINE {
      team.each(own.count, part.count, [=](int64_t i, int64_t j) EAVES_INLINE {
        t.sums.set(i, j, t.sums(i, j) + V(t.factors.at(which, i)) * t.rows(i, j));
      });
    };
    const Array& start = gives_dots ? y : addends[0];
    team.read(t.sums, own.count, part.count, start.format(),
              [&](int64_t i) { return start ? line_in(start, i) : nullptr; });
    if (addends[1]) {
      team.read(t.rows, own.count, part.count, addends[1].format(),
                [&](int64_t i) { return line_in(addends[1], i); });
      fill(team, t.factors, 1, own.count, 1);
      add_rows(0);
    }
    for (int64_t choice = 0; choice < choices; ++choice) {
      const auto entry = [&](int64_t i) { return result(i) * choices + choice; };
      const auto weight_at = [&](int64_t i) {
        return weights.line(choice, result(i)) + head(i) * weights.stride[0];
      };
      team.items(own.count, [&](int64_t i) {
        const int64_t row = table.index[entry(i)];
        T weight = row < 0 ? 0 : 1;
        if (row >= 0 && weights && !gives_dots)
          weight = value_at<T>(weight_at(i), weights.format(), 0);
        const bool scales = row >= 0 && row_scales;
        t.factors.at(1, i) = weight;
        t.factors.at(0, i) =
            weight * (scales ? value_at<T>(row_scales.data, row_scales.format(), row) : 1);
      });
      for (int which = 0; which < (bias.rows ? 2 : 1); ++which) {
        const Table& from = which == 0 ? table : bias;
        team.read(t.rows, own.count, part.count, from.rows.format(), [&](int64_t i) -> const char* {
          if (from.index[entry(i)] < 0) return nullptr;
          return from.line(entry(i), head(i)) + part.first * from.rows.stride[0];
        });
        if (!gives_dots) {
          add_rows(which);
          continue;
        }
        across(
            team, own.count, part.count, Sum{},
            [=](int64_t i, int64_t j) EAVES_INLINE { return t.sums(i, j) * t.rows(i, j); },
            [&](int64_t i, T dot) {
              T& total = t.factors.at(0, i);
              total = which == 0 ? total * dot : total + dot;
              put_value(weight_at(i), weights.dtype, t.factors.at(1, i) == 0 ? 0 : total);
            });
      }
    }
    if (gives_dots) return;
    team.write(t.sums, own.count, part.count, y.format(), [&](int64_t i) { return line_in(y, i); });
  }
};

}  // namespace eaves::tiles
