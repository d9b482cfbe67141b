// Converts matrices from one coding to another, in one pass: it undoes scales, may apply SwiGLU,
// finds new scales for blocks, and stores. Arrays have the axes column and row, then the batch's.
#pragma once

#include "platform/tiles/steps.h"

namespace eaves::tiles {

/// One quantised result.
struct Stage {
  enum Rule : std::uint8_t {
    plain,       ///< It has no scales of its own.
    symmetric,   ///< A block's largest magnitude becomes the highest level.
    asymmetric,  ///< Its ends become the lowest and the highest.
    power_down,  ///< The power of two that takes that magnitude into the levels' last binade.
    power_up,    ///< The least power of two under which nothing saturates.
    measure,     ///< Writes each block's highest value as its scale, and minus its lowest as zero.
  };

  Rule rule = plain;
  int64_t block[2] = {1, 1};  ///< Columns and rows.
  double low = 0;
  double high = 0;
  double least_scale = 0;
  double most_scale = math::kInfinity;
  const float* ends = nullptr;  ///< Of the whole tensor, as `measure` gives them, for every block.
  // For floating levels that are not rounded to even.
  Rounding rounding = Rounding::even;
  int fraction_bits = 0;
  int least_exponent = 0;

  Coded codes;  ///< Without data, the next stage gets them, rounded to this dtype.
  Array scales;
  Array zeros;

  /// What to divide a block by, and what to add. It is NaN for a block that is not finite.
  template <class T>
  struct Grid {
    T divisor;
    T stored;
    T zero;
  };

  template <class T>
  EAVES_FN Grid<T> grid_for(T top, T depth) const {
    if (rule == measure) return {1, top, depth};
    if (ends != nullptr) top = ends[0], depth = ends[1];
    if (ends != nullptr && rule == symmetric && depth > top) top = depth;
    return grid_by(rule, top, depth);
  }

  /// Of a block's own ends. A loop over blocks is vectorised if `how` is a constant.
  template <class T>
  EAVES_FN Grid<T> grid_by(Rule how, T top, T depth) const {
    const bool is_finite = top < math::kInfinity && depth < math::kInfinity;
    if (how >= power_down) {
      if (!is_finite) return {T(math::kNan), 255, 0};
      int code = binade_of(top) - binade_of(high) + 127;
      code = code < 0 ? 0 : code;
      if (how == power_up && top > static_cast<T>(high) * exponent_value(code)) ++code;
      return {top == 0 ? 1 : exponent_value(code), static_cast<T>(code), 0};
    }
    T scale = how == symmetric ? top / static_cast<T>(high) : (top + depth) / T(high - low);
    if (how == asymmetric && scale == math::kInfinity)
      scale = (top / 2 + depth / 2) / T((high - low) / 2);
    if (scale < static_cast<T>(least_scale)) scale = static_cast<T>(least_scale);
    if (scale > static_cast<T>(most_scale)) scale = static_cast<T>(most_scale);
    if (!(how == symmetric ? top < math::kInfinity : is_finite)) scale = T(math::kNan);
    const T divisor = scale == 0 ? 1 : scale;
    if (how == symmetric) return {divisor, scale, 0};
    return {divisor, divisor, static_cast<T>(high) - top / divisor};
  }

  EAVES_FN void put_scale(char* to, float scale) const {
    if (scales.dtype == DType::uint8) return void(*to = static_cast<char>(static_cast<int>(scale)));
    *reinterpret_cast<float*>(to) = scale;
  }

  /// Of the levels around `x`.
  EAVES_FN float spacing_at(float x) const {
    const int binade = binade_of(x) < least_exponent ? least_exponent : binade_of(x);
    return exponent_value(binade - fraction_bits + 127);
  }

  static EAVES_FN int binade_of(double x) {
    return static_cast<int>(math::bits_as<std::uint32_t>(static_cast<float>(x)) >> 23 & 255) - 127;
  }
};

/// `swish(min(gate, limit), alpha) * (clamp(up, -limit, limit) + bias)`, of a row's two halves.
struct Gate {
  bool is_on = false;
  bool is_left = true;
  double alpha = 1;
  double limit = math::kInfinity;
  double bias = 0;

  template <class V>
  EAVES_FN V operator()(V gate, V up) const {
    const V bound = limit;
    const V slope = alpha;
    const V x = at_most(gate, bound);
    const V share = sigmoid(slope * x);
    return select(share == 0, V(0), x * share) * (at_most(at_least(up, -bound), bound) + V(bias));
  }
};

struct QuantizeKernel {
  Work work;
  Coded source;
  Gate gate;
  Steps steps;  ///< After the gate.
  int stages = 1;
  Stage stage[2];

  Batch batch;
  Groups groups;  ///< Of rows. They take the batch's place, and the last gives zeros.
  int64_t rows = 0;
  int64_t columns = 0;
  // Of a tile, which has whole blocks. If those have several rows, it has one row of them.
  int64_t band = 1;
  int64_t width = 1;

  EAVES_FN int64_t bands() const {
    return groups ? groups.numbers(rows, band) : batch.count() * ceil_div(rows, band);
  }

  EAVES_FN Window window_of(int64_t task) const {
    const int64_t across = ceil_div(columns, width);
    const Range part = Range{0, columns}.piece(task % across, width);
    const int64_t number = task / across;
    if (!groups) {
      const int64_t each = ceil_div(rows, band);
      return {Range{0, rows}.piece(number % each, band), part, number / each};
    }
    const int64_t group = groups.owner(number, band);
    return {groups.rows(group).piece(number - groups.first_number(group, band), band), part, group,
            groups.bounds[group]};
  }

  template <class V>
  struct Tiles {
    EAVES_FN Tiles(const QuantizeKernel& job, Arena& arena)
        : x(arena.tile<V>(job.band, job.width)), spare(arena, job.band, job.width) {
      if (job.gate.is_on || job.stages > 1) y = arena.tile<V>(job.band, job.width);
      int64_t blocks = 0;
      for (int k = 0; k < job.stages; ++k) {
        if (job.stage[k].rule != Stage::plain)
          blocks = greater(blocks, ceil_div(job.width, job.stage[k].block[0]));
      }
      tops = arena.tile<V>(job.band, blocks);
      depths = arena.tile<V>(job.band, blocks);
    }

    Tile<V> x;
    Spare<V> spare;
    Tile<V> y, tops, depths;
  };

  template <class V>
  EAVES_FN void operator()(int64_t task, auto& team, const Tiles<V>& t) const {
    const Window window = window_of(task);
    if (window.rows.count == 0) return;
    const bool is_padding = groups && window.item == groups.count - 1;
    is_padding ? fill(team, t.x, window.rows.count, window.columns.count, 0)
               : load(team, t, window);
    for (int k = 0; k < stages; ++k) {
      const Stage& now = stage[k];
      const bool scales = now.rule != Stage::plain && !is_padding;
      const Tile<V> y = scales && k + 1 < stages && now.codes.values ? t.y : t.x;
      if (scales) rescale(team, t, now, y, window);
      if (now.codes.values) now.codes.store(team, y, batch, window);
    }
  }

 private:
  template <class V>
  EAVES_FN void load(auto& team, const Tiles<V>& t, const Window& window) const {
    const Tile<V> x = t.x;
    const Tile<V> y = t.y;
    for (int half = 0; half < (gate.is_on ? 2 : 1); ++half) {
      Window part = window;
      part.columns.first += half * columns;
      source.read(team, gate.is_on && (half == 0) != gate.is_left ? y : x, t.spare, batch, part);
    }
    if (gate.is_on) {
      team.each(window.rows.count, window.columns.count,
                [x, y, f = gate](int64_t i, int64_t j)
                    EAVES_INLINE { x.set(i, j, f(x(i, j), y(i, j))); });
    }
    steps.apply(team, x, t.spare, batch, window);
  }

  // The highest of f(x) in each block. NaN counts as infinity.
  template <class V>
  static EAVES_FN void measure(auto& team, const Tiles<V>& t, const Stage& how, Tile<V> to,
                               const Window& window, bool magnitudes, double sign) {
    using T = typename V::Element;
    const Tile<V> x = t.x;
    const Tile<V> line = t.spare.raw;
    const auto size = [=](int64_t i, int64_t j) EAVES_INLINE {
      return at_most(V(math::kInfinity), magnitudes ? abs(x(i, j)) : V(sign) * x(i, j));
    };
    const auto keep = [=](int64_t i, int64_t run, T top) EAVES_INLINE { to.at(i, run) = top; };
    const int64_t count = window.columns.count;
    if (how.block[1] == 1)
      return team.runs(window.rows.count, count, how.block[0], Highest{}, size, keep);
    team.down(window.rows.count, count, Highest{}, size, [=](int64_t j, V top) EAVES_INLINE {
      (how.block[0] == 1 ? to : line).set(0, j, top);
    });
    if (how.block[0] == 1) return;
    team.runs(
        1, count, how.block[0], Highest{},
        [=](int64_t, int64_t j) EAVES_INLINE { return line(0, j); }, keep);
  }

  template <class V>
  EAVES_FN void rescale(auto& team, const Tiles<V>& t, const Stage& how, Tile<V> y,
                        const Window& window) const {
    using T = typename V::Element;
    const Tile<V> x = t.x;
    const bool has_zero = how.rule == Stage::asymmetric || how.rule == Stage::measure;
    for (int k = 0; k < (has_zero ? 2 : 1) && how.ends == nullptr; ++k)
      measure(team, t, how, k == 0 ? t.tops : t.depths, window, !has_zero, k == 0 ? 1 : -1);
    const int64_t down = how.block[1] == 1 ? window.rows.count : 1;
    const int64_t count = window.columns.count;
    const int64_t left = window.columns.first / how.block[0];
    int64_t top = window.rows.first / how.block[1];
    if (groups && how.block[1] > 1) {
      top = groups.first_number(window.item, how.block[1]) +
            (window.rows.first - window.group_start) / how.block[1];
    }
    char* const scales = how.scales.line(top) + how.scales.offset(batch, 2, window.item);
    char* const zeros = how.zeros.line(top) + how.zeros.offset(batch, 2, window.item);
    team.cells(down, ceil_div(count, how.block[0]), [&](int64_t i, int64_t j) EAVES_INLINE {
      const auto grid = how.grid_for<T>(t.tops.at(i, j), has_zero ? t.depths.at(i, j) : 0);
      t.tops.at(i, j) = grid.divisor;
      t.depths.at(i, j) = grid.zero;
      // Scales of the whole tensor have one place, which the first block writes.
      if (how.ends != nullptr && (top + i != 0 || left + j != 0 || window.item != 0)) return;
      how.put_scale(scales + i * how.scales.stride[1] + (left + j) * how.scales.stride[0],
                    static_cast<float>(grid.stored));
      if (!has_zero) return;
      *reinterpret_cast<float*>(zeros + i * how.zeros.stride[1] +
                                (left + j) * how.zeros.stride[0]) = static_cast<float>(grid.zero);
    });
    if (how.rule == Stage::measure) return;

    const auto each = [&](auto f) EAVES_INLINE { team.each(window.rows.count, count, f); };
    const Tile<V> wide = {t.spare.wide.data, down == 1 ? 0 : t.spare.wide.step};
    team.spread(t.spare.wide, t.tops, down, count, 0, how.block[0]);
    each([=](int64_t i, int64_t j) EAVES_INLINE { y.set(i, j, x(i, j) / wide(i, j)); });
    if (has_zero) {
      team.spread(t.spare.wide, t.depths, down, count, 0, how.block[0]);
      each([=](int64_t i, int64_t j) EAVES_INLINE { y.set(i, j, y(i, j) + wide(i, j)); });
    }
    if (how.rounding != Rounding::even) {
      const Tile<V> gaps = t.spare.wide;
      team.cells(window.rows.count, count, [&](int64_t i, int64_t j) EAVES_INLINE {
        gaps.at(i, j) = how.spacing_at(static_cast<float>(y.at(i, j)));
      });
      each([=, mode = how.rounding](int64_t i, int64_t j)
               EAVES_INLINE { y.set(i, j, rounded(mode, y(i, j) / gaps(i, j)) * gaps(i, j)); });
    }
    const DType through = how.codes.values.dtype;
    if (how.codes.values || size_of(through) != 2) return;
    team.cells(window.rows.count, count, [=](int64_t i, int64_t j) EAVES_INLINE {
      const auto value = static_cast<float>(y.at(i, j));
      y.at(i, j) = through == DType::bfloat16 ? widen(math::to_bfloat16(value))
                                              : widen(math::to_float16(value));
    });
  }
};

}  // namespace eaves::tiles
