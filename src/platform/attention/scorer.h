// The scores of one block of rows, a span of keys at a time, and their running softmax. Each row
// has a lane, so the softmax needs no shuffles, and keys and values are only widened.
#pragma once

#include "platform/attention/geometry.h"
#include "platform/tiles/steps.h"

namespace eaves::tiles::attention {

/// The rows of ScoreTiles::state, which has a number for each lane.
enum State { kTop, kTotal, kMean, kDecay, kShare, kBegin, kEnd, kExtra, kStates };

template <class V>
struct ScoreTiles {
  /// With `turns`, scores go through `rows`.
  EAVES_FN ScoreTiles(const Geometry& job, Arena& arena, bool turns)
      : state(arena.tile<V>(kStates, job.block_rows)),
        positions(arena.take<int64_t>(job.span)),
        scores(arena.tile<V>(job.span, job.block_rows)),
        k(arena.tile<V>(job.span, job.depth())),
        q_lanes(arena.tile<V>(job.depth(), job.block_rows)) {
    const int64_t widest = greater(greater(job.depth(), job.values), 1);
    const bool scales = job.scales[kQ] || job.scales[kK] || job.scales[kV];
    turns = turns || job.in[kBias] || job.mask;
    rows = arena.tile<V>(job.block_rows, greater(widest, turns ? job.span : 0), Arena::far);
    if (turns) other = arena.tile<V>(job.span, job.block_rows);
    if (scales) spare = Spare<V>(arena, greater(job.span, job.block_rows), widest);
  }

  Tile<V> state;
  int64_t* positions;
  Tile<V> scores, k, q_lanes, rows, other;
  Spare<V> spare;
};

template <class V, class Team>
class Scorer {
 protected:
  using T = typename V::Element;

  EAVES_FN Scorer(const Geometry& job, Team& team, const ScoreTiles<V>& tiles, const Place& place)
      : job_(job), team_(team), t_(tiles), place_(place), count_(place.rows.count) {}

  /// Leaves the scaled queries in `q` too.
  EAVES_FN void begin(Tile<V> q) {
    const int64_t first = place_.rows.first / job_.group;
    const Tile<V> state = t_.state;
    team_.items(count_, [&](int64_t j) {
      const int64_t token = (place_.rows.first + j) / job_.group;
      state.at(kBegin, j) = job_.begin_for(place_, token) - job_.begin_for(place_, first);
      state.at(kEnd, j) = job_.end_for(place_, token) - job_.end_for(place_, first);
      state.at(kTop, j) = -math::kInfinity;
      state.at(kTotal, j) = state.at(kMean, j) = 0;
    });
    read_queries(t_.q_lanes, q, job_.in);
  }

  EAVES_FN void read_rows(Tile<V> to, const Array& x, Range columns) {
    const Plane plane = job_.query_plane(x, place_);
    const int64_t offset = columns.first * x.stride[0];
    team_.read(to, count_, columns.count, x.format(), [&](int64_t i) -> const char* {
      return x ? job_.query_line(plane, place_.rows.first + i) + offset : nullptr;
    });
  }

  EAVES_FN void write_rows(const Array& x, Tile<V> from, Range columns, int64_t offset = 0) {
    const Plane plane = job_.query_plane(x, place_);
    offset += columns.first * x.stride[0];
    team_.write(from, count_, columns.count, x.format(),
                [&](int64_t i) { return job_.query_line(plane, place_.rows.first + i) + offset; });
  }

  EAVES_FN void write_lanes(const Array& x, Tile<V> from, Range columns, int64_t offset = 0) {
    if (!x) return;
    team_.transpose(t_.rows, from, columns.count, count_);
    write_rows(x, t_.rows, columns, offset);
  }

  /// One number for each row.
  EAVES_FN void read_state(State to, const Array& x) {
    read_rows(t_.rows, x, {0, 1});
    team_.items(count_, [&](int64_t j) { t_.state.at(to, j) = t_.rows.at(j, 0); });
  }

  /// Of the queries, or of their tangents.
  EAVES_FN void read_queries(Tile<V> lanes, Tile<V> rows, const Array* from) {
    read_rows(rows, from[kQ], {0, job_.channels});
    if (job_.scales[kQ]) {
      read_rows(t_.spare.raw, job_.scales[kQ], {0, job_.scale_runs[kQ]});
      rescale(rows, count_, job_.channels, kQ);
    }
    if (job_.rope > 0) read_rows(rows.from(0, job_.channels), from[kQRope], {0, job_.rope});
    const V scale = job_.scale;
    team_.each(count_, job_.depth(),
               [=](int64_t i, int64_t j) EAVES_INLINE { rows.set(i, j, rows(i, j) * scale); });
    team_.transpose(lanes, rows, count_, job_.depth());
  }

  /// Calls f() for each span that a row may see.
  template <class F>
  EAVES_FN void for_each_span(F f) {
    for (int64_t first = place_.slots.first; first < place_.slots.end();) {
      keys_ = job_.span_from(place_, first, job_.span);
      const int64_t slot = first;
      first += keys_.count;
      keys_.first = job_.lists.indices ? 0 : job_.position(place_, slot);
      if (job_.lists.indices) {
        team_.items(keys_.count,
                    [&](int64_t i) { t_.positions[i] = job_.position(place_, slot + i); });
        int64_t used = keys_.count;
        while (used > 0 && t_.positions[used - 1] < 0) --used;
        static_cast<void>(team_.agree(t_.positions));
        keys_.count = used;
      }
      if (keys_.count > 0) f();
    }
  }

  EAVES_FN int64_t position(int64_t i) const {
    return job_.lists.indices ? t_.positions[i] : keys_.first + i;
  }

  /// The rows of this span that the tiles lack. Without lists they often hold some of it already.
  EAVES_FN Range missing() {
    const int64_t owner = job_.lists.indices ? -1 : place_.sequence * job_.key_heads + place_.head;
    Kept& kept = team_.kept;
    if (owner < 0 || kept.owner != owner || kept.rows.first != keys_.first)
      kept = {owner, {keys_.first, 0}};
    const Range rows = {kept.rows.count, greater(keys_.count - kept.rows.count, 0)};
    kept.rows.count += rows.count;
    return rows;
  }

  /// Keys or values, or their tangents.
  EAVES_FN void read_keys(Tile<V> to, const Array* from, Slot slot, Range rows) {
    const auto read = [&](Tile<V> tile, const Array& x, int64_t columns) EAVES_INLINE {
      const Plane plane = job_.key_plane(x, place_);
      team_.read(tile, rows.count, columns, x.format(), [&](int64_t i) -> const char* {
        return x ? job_.key_line(plane, place_, position(rows.first + i)) : nullptr;
      });
    };
    if (rows.count == 0) return;
    to = to.from(rows.first);
    const int64_t columns = slot == kK ? job_.channels : job_.values;
    read(to, from[slot], columns);
    if (job_.scales[slot]) {
      read(t_.spare.raw, job_.scales[slot], job_.scale_runs[slot]);
      rescale(to, rows.count, columns, slot);
    }
    if (slot == kK && job_.rope > 0) read(to.from(0, columns), from[kKRope], job_.rope);
  }

  /// A mask, or its tangent, as numbers to add.
  EAVES_FN void read_mask(Tile<V> to, const Array& x) {
    const Tile<V> rows = t_.rows;
    const bool is_shared = x.stride[1] == 0 && (x.stride[2] == 0 || job_.group == 1);
    const int64_t count = is_shared ? 1 : count_;
    const Plane plane = job_.query_plane(x, place_);
    const int64_t offset = (place_.keys.first + keys_.first) * x.stride[0];
    team_.read(rows, count, keys_.count, x.format(),
               [&](int64_t i) { return job_.query_line(plane, place_.rows.first + i) + offset; });
    if (x.dtype == DType::boolean) {
      team_.each(count, keys_.count, [=](int64_t i, int64_t j) EAVES_INLINE {
        rows.set(i, j, select(rows(i, j) == 0, V(-math::kInfinity), V(0)));
      });
    }
    if (!is_shared) return team_.transpose(to, rows, count, keys_.count);
    team_.each(keys_.count, count_,
               [=](int64_t i, int64_t j) EAVES_INLINE { to.set(i, j, V(rows.at(0, i))); });
  }

  /// Starts the scores with the masks. False if they hide the whole span.
  EAVES_FN bool start_scores() {
    const Array& bias = job_.in[kBias];
    if (!bias && !job_.mask) return true;
    const Tile<V> scores = t_.scores;
    const Tile<V> other = t_.other;
    const Tile<V> extra = t_.state.from(kExtra);
    for (int k = bias ? 0 : 1; k < (job_.mask ? 2 : 1); ++k)
      read_mask(k == 1 && bias ? other : scores, k == 0 ? bias : job_.mask);
    if (bias && job_.mask) {
      team_.each(keys_.count, count_, [=](int64_t i, int64_t j) EAVES_INLINE {
        scores.set(i, j, scores(i, j) + other(i, j));
      });
    }
    team_.down(
        keys_.count, count_, Highest{},
        [=](int64_t i, int64_t j)
            EAVES_INLINE { return select(scores(i, j) == -math::kInfinity, V(0), V(1)); },
        [=](int64_t j, V x) EAVES_INLINE { extra.set(0, j, x); });
    across(
        team_, 1, count_, Highest{}, [=](int64_t, int64_t j) EAVES_INLINE { return extra(0, j); },
        [=](int64_t, T x) EAVES_INLINE { other.at(0, 0) = x; });
    return team_.agree(other.data) > 0;
  }

  /// After start_scores(), and once the keys are there.
  EAVES_FN void score() {
    const Tile<V> scores = t_.scores;
    const Tile<V> state = t_.state;
    team_.product(scores, t_.k, t_.q_lanes, keys_.count, count_, job_.depth(),
                  !job_.in[kBias] && !job_.mask);
    const int64_t first = place_.rows.first / job_.group;
    const int64_t begin = job_.begin_for(place_, first);
    const int64_t end = job_.end_for(place_, first);
    // All rows see the keys between these.
    const int64_t low = job_.begin_for(place_, job_.last_token(place_));
    const bool is_open = !job_.lists.indices && (low <= keys_.first || low <= place_.prefix);
    const int64_t from = is_open ? clamped(end - keys_.first, 0, keys_.count) : 0;
    team_.each(keys_.count - from, count_, [&](int64_t row, int64_t j) EAVES_INLINE {
      const int64_t i = from + row;
      const int64_t key = position(i);
      if (key >= 0 && (key < place_.prefix || (key >= low && key < end))) return;
      const auto sees = V(key - begin) >= state(kBegin, j) && V(key - end) < state(kEnd, j);
      scores.set(i, j, select(sees, scores(i, j), V(-math::kInfinity)));
    });
  }

  /// Turns the scores into weights under the new maximum, and adds them to the totals.
  EAVES_FN void absorb() {
    const Tile<V> scores = t_.scores;
    const Tile<V> state = t_.state;
    team_.down(
        keys_.count, count_, Highest{},
        [=](int64_t i, int64_t j) EAVES_INLINE { return scores(i, j); },
        [=](int64_t j, V x) EAVES_INLINE {
          const V top = at_least(state(kTop, j), x);
          state.set(kDecay, j, weight_of(state(kTop, j), top));
          state.set(kTop, j, top);
          state.set(kExtra, j, select(top == -math::kInfinity, V(0), top));
        });
    team_.down(
        keys_.count, count_, Sum{},
        [=](int64_t i, int64_t j) EAVES_INLINE {
          const V weight = falling_exp(scores(i, j) - state(kExtra, j));
          return scores.set(i, j, weight), weight;
        },
        [=](int64_t j, V x)
            EAVES_INLINE { state.set(kTotal, j, state(kTotal, j) * state(kDecay, j) + x); });
  }

  EAVES_FN void finish() {
    const Tile<V> state = t_.state;
    team_.each(1, count_, [=](int64_t, int64_t j) EAVES_INLINE {
      const V share = share_of(state(kTotal, j));
      state.set(kShare, j, share);
      // The largest weight's move is nearly this, and their difference magnifies each rounding.
      state.set(kMean, j,
                select(share == 0, state(kMean, j) * share, state(kMean, j) / state(kTotal, j)));
    });
  }

  /// After finish(): turns the weights, or the scores if they are `raw`, into probabilities.
  EAVES_FN void normalize(bool raw) {
    const Tile<V> scores = t_.scores;
    const Tile<V> state = t_.state;
    team_.each(keys_.count, count_, [=](int64_t i, int64_t j) EAVES_INLINE {
      const V x = scores(i, j);
      scores.set(i, j, (raw ? weight_of(x, state(kTop, j)) : x) * state(kShare, j));
    });
  }

  const Geometry& job_;
  Team& team_;
  const ScoreTiles<V>& t_;
  const Place place_;
  const int64_t count_;
  Range keys_ = {};  ///< The span's positions; with lists, only their count.

 private:
  // By the scales that are in the spare tile.
  EAVES_FN void rescale(Tile<V> x, int64_t rows, int64_t columns, Slot slot) {
    const int64_t width = columns / job_.scale_runs[slot];
    if (width > 1) team_.spread(t_.spare.wide, t_.spare.raw, rows, columns, 0, width);
    const Tile<V> factors = width > 1 ? t_.spare.wide : t_.spare.raw;
    team_.each(rows, columns,
               [=](int64_t i, int64_t j) EAVES_INLINE { x.set(i, j, x(i, j) * factors(i, j)); });
  }
};

}  // namespace eaves::tiles::attention
