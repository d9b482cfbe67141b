#pragma once

#include "platform/tiles/steps.h"

namespace eaves::tiles {

/// Scores the experts and chooses some for each token: see moe_topk. Arrays are matrices.
struct RouterKernel {
  Work work;
  Coded logits;
  Step bias;
  Array finished;
  Coded weights;
  Coded scores;
  Array ids;  ///< int64
  int64_t tokens = 0;
  int64_t experts = 0;
  int64_t k = 0;
  bool by_softmax = true;
  int64_t groups = 1;
  int64_t top_groups = 1;
  int64_t group_terms = 1;  ///< A group's score is the sum of this many of its best.
  bool renormalizes = false;
  double scale = 1;
  double eps = 0;
  int64_t band = 1;

  EAVES_FN int64_t room() const { return k + top_groups + group_terms; }

  template <class V>
  struct Tiles {
    EAVES_FN Tiles(const RouterKernel& job, Arena& arena)
        : sums(arena.tile<V>(1, job.band)),
          best(arena.tile<V>(job.band, job.room())),
          places(arena.take<int64_t>(job.band * job.room())),
          x(arena.tile<V>(job.band, job.experts)),
          y(arena.tile<V>(job.band, job.experts)),
          spare(arena, 1, job.experts) {}

    Tile<V> sums, best;
    int64_t* places;
    Tile<V> x, y;
    Spare<V> spare;
  };

  template <class V>
  EAVES_FN void operator()(int64_t task, auto& team, const Tiles<V>& t) const {
    using T = typename V::Element;
    const Window window = {Range{0, tokens}.piece(task, band), {0, experts}};
    const int64_t rows = window.rows.count;
    const Tile<V> x = t.x;
    const Tile<V> y = t.y;
    const Tile<V> sums = t.sums;
    const auto each = [&](auto f) EAVES_INLINE { team.each(rows, experts, f); };
    const auto fold = [&](auto op, Tile<V> from) EAVES_INLINE {
      across(
          team, rows, experts, op, [=](int64_t i, int64_t j) EAVES_INLINE { return from(i, j); },
          [=](int64_t i, T found) EAVES_INLINE { sums.at(0, i) = found; });
    };
    logits.read(team, x, t.spare, {}, window);
    if (by_softmax) {
      fold(Highest{}, x);
      each([=](int64_t i, int64_t j)
               EAVES_INLINE { y.set(i, j, exp(x(i, j) - V(sums.at(0, i)))); });
      fold(Sum{}, y);
      each([=](int64_t i, int64_t j) EAVES_INLINE { y.set(i, j, y(i, j) / V(sums.at(0, i))); });
    } else {
      each([=](int64_t i, int64_t j) EAVES_INLINE { y.set(i, j, sigmoid(x(i, j))); });
    }
    if (scores.values) scores.store(team, y, {}, window);
    // Where they can, the logits decide, since rounding makes no ties among them.
    if (bias.values || group_terms > 1) {
      const Tile<V> more = values_of(bias, team, t.spare, {}, window);
      each([=](int64_t i, int64_t j) EAVES_INLINE { x.set(i, j, y(i, j) + more(0, j)); });
    }
    team.items(rows, [&](int64_t i) { choose(t, i, window.rows.first + i); });
    weights.store(team, t.best, {}, {window.rows, {0, k}});
  }

 private:
  template <class V>
  EAVES_FN void choose(const Tiles<V>& t, int64_t i, int64_t token) const {
    using T = typename V::Element;
    const T* keys = &t.x.at(i, 0);
    const auto leaders = [&](int64_t first, int64_t count) {
      return Leaders<T>{&t.best.at(i, first), t.places + i * room() + first, count};
    };
    const int64_t size = experts / groups;
    Leaders<T> kept = leaders(k, top_groups);
    for (int64_t group = 0; group < groups && top_groups < groups; ++group) {
      Leaders<T> terms = leaders(k + top_groups, group_terms);
      for (int64_t j = group * size; j < (group + 1) * size; ++j) terms.offer(keys[j], j);
      kept.offer(terms.scores[0] + (terms.filled > 1 ? terms.scores[1] : 0), group);
    }
    Leaders<T> chosen = leaders(0, k);
    for (int64_t group = 0; group < groups; ++group) {
      bool is_kept = top_groups == groups;
      for (int64_t n = 0; n < kept.filled; ++n) is_kept = is_kept || kept.places[n] == group;
      for (int64_t j = group * size; is_kept && j < (group + 1) * size; ++j)
        chosen.offer(keys[j], j);
    }
    double total = eps;
    for (int64_t n = 0; n < k; ++n) total += t.y.at(i, chosen.places[n]);
    const double factor = renormalizes ? scale / total : scale;
    const bool is_done = finished && finished.data[token * finished.stride[0]] != 0;
    for (int64_t n = 0; n < k; ++n) {
      chosen.scores[n] = static_cast<T>(t.y.at(i, chosen.places[n]) * factor);
      *reinterpret_cast<int64_t*>(ids.line(token) + n * ids.stride[0]) =
          is_done ? experts : chosen.places[n];
    }
  }
};

}  // namespace eaves::tiles
