// Softmax attention: forward, JVP and backward. Scores are never stored. The backward goes over the
// keys twice, unless they are only one span.
#pragma once

#include "platform/attention/dropout.h"
#include "platform/attention/scorer.h"

namespace eaves::tiles::attention {

enum class Direction { forward, jvp, backward };

/// What the forward and the JVP write. Each split has a part of its own in the first three, and
/// gives its maximum and its total in place of the log-sum-exp.
enum Result { kY, kLse, kDy, kDlse, kSplitTotal = kDy };

struct Softmax : Geometry {
  Array seeds[kSlots];  ///< The tangents, or the grads of kY and kLse.
  Array out[kSlots];    ///< The results, or the gradients. A bias's and a sink's are not summed.
  int64_t split_step[3] = {};
  Dropout dropout;
  double level = 0;  ///< If not zero, probabilities are rounded to up to 127 steps of this size.

  // The backward has a task for each sequence, key head and part. It adds up the gradients of keys
  // and values in `sums`, which is contiguous and zero: [parts, batch, key heads, keys, width]. If
  // there is none, it does so in a tile, and writes them itself.
  int64_t parts = 1;
  void* sums = nullptr;

  EAVES_FN int64_t values_column() const { return round_up(depth(), 16); }
  EAVES_FN int64_t sums_width() const { return values_column() + round_up(values, 16); }
};

template <class V>
struct SoftmaxTiles : ScoreTiles<V> {
  EAVES_FN SoftmaxTiles(const Softmax& job, Arena& arena, Direction direction)
      : ScoreTiles<V>(job, arena, job.dropout.is_on) {
    const int64_t lanes = job.block_rows;
    const int64_t widest = greater(job.depth(), job.values);
    v = arena.tile<V>(job.span, job.values);
    sums = arena.tile<V>(direction == Direction::backward ? job.depth() : job.values, lanes);
    if (direction == Direction::forward) return;
    moves = arena.tile<V>(job.span, lanes);
    seed_lanes = arena.tile<V>(widest, lanes);
    if (direction == Direction::jvp) {
      changes = arena.tile<V>(job.values, lanes);
      dk = arena.tile<V>(job.span, job.depth());
      dv = arena.tile<V>(job.span, job.values);
      return;
    }
    q = arena.tile<V>(lanes, job.depth());
    grad = arena.tile<V>(lanes, job.values);
    if (job.sums == nullptr) own = arena.tile<V>(job.keys.size, job.sums_width(), Arena::far);
  }

  // Moves are the scores' tangents, or the probabilities' gradients.
  Tile<V> v, sums, moves, seed_lanes, changes, dk, dv, q, grad, own;
};

template <class V, class Team>
class Attender : Scorer<V, Team> {
 public:
  EAVES_FN Attender(const Softmax& job, Team& team, const SoftmaxTiles<V>& tiles,
                    const Place& place)
      : Base(job, team, tiles, place), job_(job), t_(tiles) {}

  template <bool Moves>
  EAVES_FN void forward(int64_t split) {
    const Tile<V> sums = t_.sums;
    const Tile<V> state = t_.state;
    this->begin(t_.rows);
    if (job_.in[kSinks] && split == 0) add_sinks(Moves);
    if (Moves) this->read_queries(t_.seed_lanes, t_.rows, job_.seeds);
    bool fresh = true;
    // Rounded probabilities need their total first.
    const bool rounds = !Moves && job_.level != 0;
    for (int pass = 0; pass < (rounds ? 2 : 1); ++pass) {
      this->for_each_span([&]() EAVES_INLINE {
        if (!find_scores(Moves)) return;
        if (Moves) move_scores();
        pass == 0 ? this->absorb() : round_probabilities();
        if (rounds && pass == 0) return;
        if (Moves) weigh_moves(true);
        if (job_.dropout.is_on) draw(), drop(t_.scores);
        add_values(sums, t_.v, t_.scores, fresh, !rounds);
        if (Moves) {
          if (job_.dropout.is_on) drop(t_.moves);
          add_values(t_.changes, t_.v, t_.moves, fresh, true);
          if (job_.seeds[kV]) add_values(t_.changes, t_.dv, t_.scores, false, false);
        }
        fresh = false;
      });
      if (pass == 0) this->finish();
    }
    const Tile<V> changes = t_.changes;
    team_.each(job_.values, count_, [=](int64_t i, int64_t j) EAVES_INLINE {
      const V share = rounds ? V(1) : state(kShare, j);
      const V y = fresh ? V(0) : sums(i, j) * share;
      sums.set(i, j, y);
      if (Moves) changes.set(i, j, fresh ? V(0) : changes(i, j) * share - state(kMean, j) * y);
    });
    if (job_.splits == 1) {
      team_.each(1, count_, [=](int64_t, int64_t j) EAVES_INLINE {
        state.set(kTop, j, state(kTop, j) + log(state(kTotal, j)));
      });
    }
    for (int k = kY; k <= kDlse; ++k) {
      const bool is_wide = k == kY || (k == kDy && Moves);
      const Tile<V> from = is_wide ? (k == kY ? sums : changes)
                                   : state.from(k == kLse ? kTop : (Moves ? kMean : kTotal));
      this->write_lanes(job_.out[k], from, {0, is_wide ? job_.values : 1},
                        k < kDlse ? split * job_.split_step[k] : 0);
    }
  }

  /// Adds to `totals`, which has a row for each of the sequence's keys.
  EAVES_FN void backward(Tile<V> totals) {
    const Tile<V> state = t_.state;
    const Tile<V> sums = t_.sums;
    this->begin(t_.q);
    if (job_.in[kSinks]) add_sinks(false);
    this->read_rows(t_.grad, job_.seeds[kY], {0, job_.values});
    team_.transpose(t_.seed_lanes, t_.grad, count_, job_.values);
    fill(team_, sums, job_.depth(), count_, 0);
    const bool again =
        job_.lists.indices || job_.span_from(place_, 0, job_.span).count < place_.slots.count;
    bool is_seen = false;
    for (int pass = 0; pass < 2; ++pass) {
      this->for_each_span([&]() EAVES_INLINE {
        if (pass == 0 || again) is_seen = find_scores_and_moves();
        if (!is_seen) return;
        if (pass == 0) return this->absorb(), weigh_moves(false);
        this->normalize(again);
        pull(totals);
      });
      if (pass == 1) break;
      this->finish();
      if (!job_.seeds[kLse]) continue;
      this->read_state(kExtra, job_.seeds[kLse]);
      team_.each(1, count_, [=](int64_t, int64_t j) EAVES_INLINE {
        state.set(kMean, j, state(kMean, j) - state(kExtra, j));
      });
    }
    const V scale = job_.scale;
    team_.each(job_.depth(), count_,
               [=](int64_t i, int64_t j) EAVES_INLINE { sums.set(i, j, sums(i, j) * scale); });
    this->write_lanes(job_.out[kQ], sums, {0, job_.channels});
    this->write_lanes(job_.out[kQRope], sums.from(job_.channels), {0, job_.rope});
    if (!job_.out[kSinks]) return;
    this->read_state(kExtra, job_.in[kSinks]);
    team_.each(1, count_, [=](int64_t, int64_t j) EAVES_INLINE {
      const V probability = weight_of(state(kExtra, j), state(kTop, j)) * state(kShare, j);
      state.set(kExtra, j, -probability * state(kMean, j));
    });
    this->write_lanes(job_.out[kSinks], state.from(kExtra), {0, 1});
  }

 private:
  using Base = Scorer<V, Team>;
  using Base::count_;
  using Base::keys_;
  using Base::place_;
  using Base::team_;

  // A sink is one more score, whose value is zero.
  EAVES_FN void add_sinks(bool moves) {
    const Tile<V> state = t_.state;
    this->read_state(kTop, job_.in[kSinks]);
    if (moves) this->read_state(kMean, job_.seeds[kSinks]);
    team_.each(1, count_, [=](int64_t, int64_t j) EAVES_INLINE {
      const V total = weight_of(state(kTop, j), state(kTop, j));
      state.set(kTotal, j, total);
      state.set(kMean, j, state(kMean, j) * total);
    });
  }

  EAVES_FN bool find_scores(bool moves) {
    if (!this->start_scores()) return false;
    const Range rows = this->missing();
    for (int k = 0; k < (moves ? 4 : 2); ++k) {
      const Tile<V> to = k < 2 ? (k == 0 ? t_.k : t_.v) : (k == 2 ? t_.dk : t_.dv);
      if (k < 2 || (k == 2 ? moves_keys() : bool{job_.seeds[kV]}))
        this->read_keys(to, k < 2 ? job_.in : job_.seeds, k % 2 == 0 ? kK : kV, rows);
    }
    this->score();
    return true;
  }

  EAVES_FN bool find_scores_and_moves() {
    if (!find_scores(false)) return false;
    team_.product(t_.moves, t_.v, t_.seed_lanes, keys_.count, count_, job_.values, true);
    if (job_.dropout.is_on) draw(), drop(t_.moves);
    return true;
  }

  EAVES_FN bool moves_keys() const { return job_.seeds[kK] || job_.seeds[kKRope]; }

  EAVES_FN void move_scores() {
    if (job_.seeds[kBias]) this->read_mask(t_.moves, job_.seeds[kBias]);
    const int64_t depth = job_.seeds[kQ] || job_.seeds[kQRope] ? job_.depth() : 0;
    team_.product(t_.moves, t_.k, t_.seed_lanes, keys_.count, count_, depth, !job_.seeds[kBias]);
    if (moves_keys())
      team_.product(t_.moves, t_.dk, t_.q_lanes, keys_.count, count_, job_.depth(), false);
  }

  // Adds the weighted moves to their mean, and with `keeps`, leaves them weighted.
  EAVES_FN void weigh_moves(bool keeps) {
    const Tile<V> scores = t_.scores;
    const Tile<V> moves = t_.moves;
    const Tile<V> state = t_.state;
    team_.down(
        keys_.count, count_, Sum{},
        [=](int64_t i, int64_t j) EAVES_INLINE {
          const V move = scores(i, j) * moves(i, j);
          if (keeps) moves.set(i, j, move);
          return move;
        },
        [=](int64_t j, V x)
            EAVES_INLINE { state.set(kMean, j, state(kMean, j) * state(kDecay, j) + x); });
  }

  EAVES_FN void round_probabilities() {
    const Tile<V> scores = t_.scores;
    const V level = job_.level;
    this->normalize(true);
    team_.each(keys_.count, count_, [=](int64_t i, int64_t j) EAVES_INLINE {
      scores.set(i, j, at_most(round(scores(i, j) / level), V(127)) * level);
    });
  }

  // The dropout's factors, into the other tile.
  EAVES_FN void draw() {
    const int64_t heads = job_.key_heads * job_.group;
    const int64_t item = job_.queries.offsets == nullptr ? place_.sequence : 0;
    team_.cells(count_, keys_.count / math::kRandomBlock + 2, [&](int64_t i, int64_t block) {
      const int64_t row = place_.rows.first + i;
      const int64_t head = item * heads + place_.head * job_.group + row % job_.group;
      const int64_t query = head * job_.queries.size + place_.queries.first + row / job_.group;
      const Range wanted = {query * job_.keys.size + place_.keys.first + keys_.first, keys_.count};
      block += wanted.first / math::kRandomBlock;
      if (block * math::kRandomBlock < wanted.end())
        job_.dropout.draw(&t_.rows.at(i, 0), block, wanted);
    });
    team_.transpose(t_.other, t_.rows, count_, keys_.count);
  }

  EAVES_FN void drop(Tile<V> x) {
    const Tile<V> factors = t_.other;
    team_.each(keys_.count, count_,
               [=](int64_t i, int64_t j) EAVES_INLINE { x.set(i, j, x(i, j) * factors(i, j)); });
  }

  // With `decays`, what earlier spans left is first brought under the new maximum.
  EAVES_FN void add_values(Tile<V> sums, Tile<V> values, Tile<V> weights, bool fresh, bool decays) {
    const Tile<V> state = t_.state;
    if (decays && !fresh) {
      team_.each(job_.values, count_, [=](int64_t i, int64_t j) EAVES_INLINE {
        sums.set(i, j, sums(i, j) * state(kDecay, j));
      });
    }
    team_.product(sums, values.transposed(), weights, job_.values, count_, keys_.count, fresh);
  }

  // Turns the moves into the scores' gradients, and passes those on.
  EAVES_FN void pull(Tile<V> totals) {
    const Tile<V> scores = t_.scores;
    const Tile<V> moves = t_.moves;
    const Tile<V> state = t_.state;
    team_.each(keys_.count, count_, [=](int64_t i, int64_t j) EAVES_INLINE {
      moves.set(i, j, scores(i, j) * (moves(i, j) - state(kMean, j)));
    });
    if (job_.dropout.is_on) drop(scores);
    if (job_.out[kQ] || job_.out[kQRope])
      team_.product(t_.sums, t_.k.transposed(), moves, job_.depth(), count_, keys_.count, false);
    this->write_lanes(job_.out[kBias], moves, {place_.keys.first + keys_.first, keys_.count});
    if (job_.out[kK] || job_.out[kKRope]) add_rows(totals, moves, t_.q, job_.depth(), t_.k);
    if (job_.out[kV])
      add_rows(totals.from(0, job_.values_column()), scores, t_.grad, job_.values, t_.v);
  }

  // Listed keys lie anywhere and may repeat, so their rows go through `spare`, one after another.
  EAVES_FN void add_rows(Tile<V> totals, Tile<V> a, Tile<V> b, int64_t columns, Tile<V> spare) {
    const bool is_listed = bool{job_.lists.indices};
    team_.product(is_listed ? spare : totals.from(keys_.first), a, b, keys_.count, columns, count_,
                  is_listed);
    if (!is_listed) return;
    team_.each(1, columns, [&](int64_t, int64_t j) EAVES_INLINE {
      for (int64_t i = 0; i < keys_.count; ++i) {
        if (const int64_t key = t_.positions[i]; key >= 0)
          totals.set(key, j, totals(key, j) + spare(i, j));
      }
    });
  }

  const Softmax& job_;
  const SoftmaxTiles<V>& t_;
};

template <Direction D>
struct SoftmaxKernel : Softmax {
  template <class V>
  struct Tiles : SoftmaxTiles<V> {
    EAVES_FN Tiles(const Softmax& job, Arena& arena) : SoftmaxTiles<V>(job, arena, D) {}
  };

  template <class V, class Team>
  EAVES_FN void operator()(int64_t task, Team& team, const Tiles<V>& tiles) const {
    if constexpr (D == Direction::backward) {
      pull_head(task, team, tiles);
    } else if (const Place place = place_of(task); place.rows.count > 0) {
      Attender<V, Team>(*this, team, tiles, place)
          .template forward<D == Direction::jvp>(task % splits);
    }
  }

 private:
  template <class V, class Team>
  EAVES_FN void pull_head(int64_t task, Team& team, const Tiles<V>& tiles) const {
    const int64_t part = task % parts;
    const int64_t head = task / parts % key_heads;
    const int64_t sequence = task / parts / key_heads;
    Tile<V> totals = tiles.own;
    if (sums == nullptr) {
      fill(team, totals, keys.size, sums_width(), 0);
    } else {
      const int64_t item = keys.offsets == nullptr ? part * batch.count() + sequence : part;
      totals = Tile<V>{static_cast<typename V::Element*>(sums), sums_width()}.from(
          (item * key_heads + head) * keys.size + keys.of(sequence).first);
    }
    const int64_t count = first_block(sequence + 1) - first_block(sequence);
    for (int64_t block = part; block < count; block += parts) {
      const Place place = place_in(sequence, head, block);
      if (place.rows.count > 0) Attender<V, Team>(*this, team, tiles, place).backward(totals);
    }
    for (int k = 0; k < 3 && sums == nullptr; ++k) {
      const Array& x = out[k == 0 ? kK : (k == 1 ? kKRope : kV)];
      if (!x) continue;
      char* start = x.line(0, head) + x.offset(batch, 3, sequence);
      team.write(totals.from(0, k == 0 ? 0 : (k == 1 ? channels : values_column())), keys.size,
                 k == 0 ? channels : (k == 1 ? rope : values), x.format(),
                 [&](int64_t i) { return start + i * x.stride[1]; });
    }
  }
};

}  // namespace eaves::tiles::attention
