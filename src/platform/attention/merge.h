#pragma once

#include "platform/attention/geometry.h"

namespace eaves::tiles::attention {

/// Joins attention over several sets of keys. A part's weight is `exp(top) * total`. Arrays have
/// the axes channel, part and then the rows'.
struct MergeKernel {
  static constexpr int kLists = 8;

  struct List {
    Array y;
    Array top;
    Array total;  ///< Without it, `top` is the log-sum-exp.
  };

  Work work;
  List lists[kLists];
  int64_t parts;
  int64_t each;  ///< The parts in a list.
  Batch rows;
  int64_t channels;
  int64_t block;  ///< The rows of a task.
  Array y;
  Array logsumexp;

  template <class V>
  struct Tiles {
    EAVES_FN Tiles(const MergeKernel& job, Arena& arena)
        : state(arena.tile<V>(2, job.block)),
          sums(arena.tile<V>(job.block, job.channels)),
          part(arena.tile<V>(job.block, job.channels)),
          weights(arena.tile<V>(job.parts, job.block)),
          totals(arena.tile<V>(job.parts, job.block)) {}

    Tile<V> state, sums, part, weights, totals;
  };

  template <class V>
  EAVES_FN void operator()(int64_t task, auto& team, const Tiles<V>& tiles) const {
    using T = typename V::Element;
    const auto [first, count] = Range{0, rows.count()}.piece(task, block);
    const Tiles<V> t = tiles;
    const auto line = [&, first = first](const Array& x, int64_t part, int64_t i) {
      return x.line(part % each) + x.offset(rows, 2, first + i);
    };
    team.cells(parts, count, [&](int64_t p, int64_t i) {
      const auto& [values, top, total] = lists[p / each];
      t.weights.at(p, i) = value_at<T>(line(top, p, i), top.format(), 0);
      t.totals.at(p, i) = total ? value_at<T>(line(total, p, i), total.format(), 0) : 1;
    });
    team.down(
        parts, count, Highest{}, [=](int64_t p, int64_t i) EAVES_INLINE { return t.weights(p, i); },
        [=](int64_t i, V x) EAVES_INLINE { t.state.set(0, i, x); });
    team.down(
        parts, count, Sum{},
        [=](int64_t p, int64_t i) EAVES_INLINE {
          const V weight = weight_of(t.weights(p, i), t.state(0, i)) * t.totals(p, i);
          return t.weights.set(p, i, weight), weight;
        },
        [=](int64_t i, V x) EAVES_INLINE {
          t.state.set(0, i, t.state(0, i) + log(x));
          t.state.set(1, i, share_of(x));
        });
    fill(team, t.sums, count, channels, 0);
    for (int64_t p = 0; p < parts; ++p) {
      const Array& x = lists[p / each].y;
      team.read(t.part, count, channels, x.format(),
                [&](int64_t i) { return t.weights.at(p, i) == 0 ? nullptr : line(x, p, i); });
      team.each(count, channels, [=](int64_t i, int64_t j) EAVES_INLINE {
        t.sums.set(i, j, t.sums(i, j) + V(t.weights.at(p, i) * t.state.at(1, i)) * t.part(i, j));
      });
    }
    team.write(t.sums, count, channels, y.format(), [&](int64_t i) { return line(y, 0, i); });
    team.items(logsumexp ? count : 0, [&](int64_t i) {
      put_value(line(logsumexp, 0, i), logsumexp.dtype, t.state.at(0, i));
    });
  }
};

}  // namespace eaves::tiles::attention
