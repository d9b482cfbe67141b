// Jobs that add up a token's scores over its heads, to choose keys by. Each block has whole tokens.
#pragma once

#include "platform/attention/scorer.h"

namespace eaves::tiles::attention {

template <class V>
struct RankingTiles : ScoreTiles<V> {
  EAVES_FN RankingTiles(const Geometry& job, Arena& arena)
      : ScoreTiles<V>(job, arena, true), summed(arena.tile<V>(job.unit, job.span)) {}

  Tile<V> summed;
};

template <class V, class Team>
class Ranker : public Scorer<V, Team> {
 public:
  using Base = Scorer<V, Team>;

  EAVES_FN Ranker(const Geometry& job, Team& team, const RankingTiles<V>& tiles, const Place& place)
      : Base(job, team, tiles, place), summed_(tiles.summed) {
    this->begin(tiles.rows);
  }

  /// Calls f(keys) with the sums of `weights * relu(scores)`.
  template <class F>
  EAVES_FN void index(const Array& weights, F f) {
    const Tile<V> scores = t_.scores;
    const Tile<V> state = t_.state;
    this->read_state(kShare, weights);
    this->for_each_span([&]() EAVES_INLINE {
      find_scores();
      team_.each(keys_.count, count_, [=](int64_t i, int64_t j) EAVES_INLINE {
        scores.set(i, j, at_least(scores(i, j), V(0)) * state(kShare, j));
      });
      sum_heads();
      f(keys_);
    });
  }

  /// Calls f(keys) with the sums of the probabilities.
  template <class F>
  EAVES_FN void weigh(F f) {
    for (int pass = 0; pass < 2; ++pass) {
      this->for_each_span([&]() EAVES_INLINE {
        if (!find_scores()) return;
        if (pass == 0) return this->absorb();
        this->normalize(true);
        sum_heads();
        f(keys_);
      });
      if (pass == 0) this->finish();
    }
  }

 private:
  using Base::count_;
  using Base::job_;
  using Base::keys_;
  using Base::t_;
  using Base::team_;

  EAVES_FN bool find_scores() {
    if (!this->start_scores()) return false;
    this->read_keys(t_.k, job_.in, kK, this->missing());
    return this->score(), true;
  }

  EAVES_FN void sum_heads() {
    const Tile<V> rows = t_.rows;
    const int64_t group = job_.group;
    team_.transpose(rows, t_.scores, keys_.count, count_);
    team_.each(count_ / group, keys_.count, [&](int64_t i, int64_t j) EAVES_INLINE {
      V sum = 0;
      for (int64_t head = 0; head < group; ++head) sum = sum + rows(i * group + head, j);
      summed_.set(i, j, sum);
    });
  }

  Tile<V> summed_;
};

/// Writes the indexer's score of each key that a query sees, for the queries in a window of the
/// token axis. `scores` is contiguous, of the compute type: [batch, window, width].
struct IndexerKernel : Geometry {
  Array weights;
  Range window;
  void* scores;
  int64_t width;

  template <class V>
  using Tiles = RankingTiles<V>;

  template <class V, class Team>
  EAVES_FN void operator()(int64_t task, Team& team, const Tiles<V>& tiles) const {
    const Place place = place_of(task);
    const Range tokens = {place.rows.first / group, place.rows.count / group};
    const int64_t first = place.queries.first + tokens.first - window.first;
    if (tokens.count == 0 || first >= window.count || first + tokens.count <= 0) return;
    const int64_t item = queries.offsets == nullptr ? place.sequence : 0;
    const Tile<V> to = {static_cast<typename V::Element*>(scores) + item * window.count * width,
                        width};
    Ranker<V, Team>(*this, team, tiles, place).index(weights, [&](Range found) EAVES_INLINE {
      for (int64_t i = greater(-first, 0); i < lesser(tokens.count, window.count - first); ++i) {
        team.items(lesser(found.count, end_for(place, tokens.first + i) - found.first),
                   [&](int64_t j) { to.at(first + i, found.first + j) = tiles.summed.at(i, j); });
      }
    });
  }
};

/// Ranks blocks of `size` tokens by the probabilities of the compressed keys that overlap them.
/// `selection` and `chosen` have the axes block or rank, token and key head, and then the batch's.
struct BlockRankKernel : Geometry {
  int64_t size;
  int64_t candidates;
  int64_t count;
  Array selection;  ///< A mask of the blocks.
  Array chosen;     ///< int64

  template <class V>
  struct Tiles : RankingTiles<V> {
    EAVES_FN Tiles(const BlockRankKernel& job, Arena& arena)
        : RankingTiles<V>(job, arena),
          best(arena.tile<V>(job.unit, job.count)),
          places(arena.take<int64_t>(job.unit * job.count)),
          weights(arena.tile<V>(job.unit, job.candidates)) {}

    Tile<V> best;
    int64_t* places;
    Tile<V> weights;
  };

  template <class V, class Team>
  EAVES_FN void operator()(int64_t task, Team& team, const Tiles<V>& t) const {
    using T = typename V::Element;
    const Place place = place_of(task);
    const Range tokens = {place.rows.first / group, place.rows.count / group};
    if (tokens.count == 0) return;
    const int64_t stride = sight.stride;
    const int64_t extent = sight.extent;
    fill(team, t.weights, tokens.count, candidates, 0);
    Ranker<V, Team>(*this, team, t, place).weigh([&](Range found) EAVES_INLINE {
      const int64_t first = found.first * stride / size;
      const int64_t end = ceil_div((found.end() - 1) * stride + extent, size);
      team.cells(tokens.count, lesser(end, candidates) - first, [&](int64_t i, int64_t j) {
        const int64_t start = (first + j) * size;
        T sum = 0;
        for (int64_t key = greater(found.first, (start - extent + stride) / stride);
             key < found.end() && key * stride < start + size; ++key) {
          const int64_t overlap =
              lesser(key * stride + extent, start + size) - greater(key * stride, start);
          sum += t.summed.at(i, key - found.first) * static_cast<T>(overlap);
        }
        t.weights.at(i, first + j) += sum / static_cast<T>(stride);
      });
    });
    team.items(tokens.count, [&](int64_t i) {
      const int64_t token = tokens.first + i;
      const auto line_in = [&](const Array& x) {
        return x.line(place.queries.first + token, place.head) + x.offset(batch, 3, place.sequence);
      };
      Leaders<T> leaders = {&t.best.at(i, 0), t.places + i * count, count};
      for (int64_t j = 0; j < candidates && j * size <= token + place.shift; ++j) {
        T bias = selection ? value_at<T>(line_in(selection), selection.format(), j) : 0;
        if (selection.dtype == DType::boolean) bias = bias == 0 ? -math::kInfinity : 0;
        if (bias != -math::kInfinity) leaders.offer(t.weights.at(i, j) + bias, j);
      }
      for (int64_t j = 0; j < count; ++j) {
        *reinterpret_cast<int64_t*>(line_in(chosen) + j * chosen.stride[0]) =
            j < leaders.filled ? leaders.places[j] : -1;
      }
    });
  }
};

}  // namespace eaves::tiles::attention
