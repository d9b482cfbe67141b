// Takes the heads of a token from a projection to attention or to its cache, in one pass: it may
// dequantise, normalise, rotate and quantise them. Arrays have the axes channel and head, and then
// the tokens'. A task is a token.
#pragma once

#include "platform/tiles/steps.h"

namespace eaves::tiles {

struct PlaceKernel {
  enum Norm : std::uint8_t { no_norm, rms, layer };
  /// Which channels pair up. `unzipped` pairs neighbours, but stores them half the width apart.
  enum Pairs : std::uint8_t { halves, neighbours, unzipped };

  Work work;
  Coded source;
  Norm norm = no_norm;
  double eps = 0;
  Steps weights;
  Pairs pairs = halves;
  int64_t turned = 0;  ///< The tables' width.
  Step cos;
  Step sin;
  Coded plain;
  /// Its last axes are the row and the page. Only what goes here takes its steps.
  Coded cache;
  const int64_t* slots = nullptr;  ///< Those below zero are skipped.
  int64_t page_size = 1;

  Batch tokens;
  int64_t heads = 0;
  int64_t channels = 0;

  template <class V>
  struct Tiles {
    EAVES_FN Tiles(const PlaceKernel& job, Arena& arena)
        : moments(arena.tile<V>(1, job.heads)),
          x(arena.tile<V>(job.heads, job.channels)),
          y(arena.tile<V>(job.turned > 0 ? job.heads : 0, job.channels)),
          spare(arena, job.heads, job.channels),
          other(arena, job.turned > 0 ? job.heads : 0, job.turned) {}

    Tile<V> moments, x, y;
    Spare<V> spare, other;
  };

  template <class V>
  EAVES_FN void operator()(int64_t token, auto& team, const Tiles<V>& t) const {
    const int64_t slot = cache.values ? slots[token] : -1;
    if (slot < 0 && !plain.values) return;
    const Window window = {{0, heads}, {0, channels}, token};
    source.read(team, t.x, t.spare, tokens, window);
    if (norm != no_norm) normalize(team, t);
    weights.apply(team, t.x, t.spare, tokens, window);
    if (turned > 0) rotate(team, t, token);
    const Tile<V> y = turned > 0 ? t.y : t.x;
    if (plain.values) plain.store(team, y, tokens, window);
    if (slot < 0) return;
    cache.steps.apply(team, y, t.spare, tokens, window);
    team.write(y, heads, channels, cache.values.format(),
               [&](int64_t i) { return cache.values.line(i, slot % page_size, slot / page_size); });
  }

 private:
  template <class V>
  EAVES_FN void normalize(auto& team, const Tiles<V>& t) const {
    using T = typename V::Element;
    const Tile<V> x = t.x;
    const Tile<V> moments = t.moments;
    const auto keep_mean = [=, count = static_cast<T>(channels)](int64_t i, T sum)
                               EAVES_INLINE { moments.at(0, i) = sum / count; };
    // The second pass removes what rounding left of the mean.
    for (int pass = 0; pass < (norm == layer ? 2 : 0); ++pass) {
      across(
          team, heads, channels, Sum{}, [=](int64_t i, int64_t j) EAVES_INLINE { return x(i, j); },
          keep_mean);
      team.each(heads, channels, [=](int64_t i, int64_t j) EAVES_INLINE {
        x.set(i, j, x(i, j) - V(moments.at(0, i)));
      });
    }
    // Large rows are brought down by a power of two, so that their squares do not overflow.
    across(
        team, heads, channels, Highest{},
        [=](int64_t i, int64_t j) EAVES_INLINE { return abs(x(i, j)); },
        [=](int64_t i, T top)
            EAVES_INLINE { moments.at(0, i) = top > T(0x1p48) ? T(0x1p-80) : 1; });
    across(
        team, heads, channels, Sum{},
        [=](int64_t i, int64_t j) EAVES_INLINE { return square(x(i, j) * V(moments.at(0, i))); },
        [&](int64_t i, T sum) EAVES_INLINE {
          const double shrink = moments.at(0, i);
          moments.at(0, i) = static_cast<T>(
              shrink / std::sqrt(sum / static_cast<double>(channels) + eps * shrink * shrink));
        });
    team.each(heads, channels, [=](int64_t i, int64_t j) EAVES_INLINE {
      x.set(i, j, x(i, j) * V(moments.at(0, i)));
    });
  }

  template <class V>
  EAVES_FN void rotate(auto& team, const Tiles<V>& t, int64_t token) const {
    const Window window = {{0, heads}, {0, turned}, token};
    const Tile<V> c = values_of(cos, team, t.spare, tokens, window);
    const Tile<V> s = values_of(sin, team, t.other, tokens, window);
    const Tile<V> x = t.x;
    const Tile<V> y = t.y;
    const int64_t half = turned / 2;
    // Pair j is read at `from * j`, and written at `to * j`.
    const auto turn = [&](int64_t from, int64_t to) EAVES_INLINE {
      for (int side = 0; side < 2; ++side) {
        team.cells(heads, half, [=](int64_t i, int64_t j) EAVES_INLINE {
          const auto a = x.at(i, from * j);
          const auto b = x.at(i, from * j + (from == 1 ? half : 1));
          const int64_t at = to * j + side * (to == 1 ? half : 1);
          y.at(i, at) = (side == 0 ? a : b) * c.at(i, at) + (side == 0 ? -b : a) * s.at(i, at);
        });
      }
    };
    if (pairs == halves) turn(1, 1);
    if (pairs == neighbours) turn(2, 2);
    if (pairs == unzipped) turn(2, 1);
    team.cells(heads, channels - turned, [=, first = turned](int64_t i, int64_t j) EAVES_INLINE {
      y.at(i, first + j) = x.at(i, first + j);
    });
  }
};

}  // namespace eaves::tiles
