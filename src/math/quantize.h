// The quantising step that fused operators end with, for numbers and for rows.
#pragma once

#include <optional>

#include "eaves/dtype.h"
#include "math/row.h"

namespace eaves::math {

/// The values that a quantised dtype takes.
struct Levels {
  double low;
  double high;
  bool whole;  ///< Whether they are integers. Otherwise the store rounds.

  /// NaN stays, and an integer dtype stores it as zero.
  EAVES_FN auto operator()(auto x) const {
    const auto bounded = at_most(at_least(x, low), high);
    return whole ? round(bounded) : bounded;
  }
};

/// None for a dtype that nothing is quantised to.
inline std::optional<Levels> levels_of(DType dtype) {
  if (dtype == DType::int8) return Levels{-128, 127, true};
  if (dtype == DType::uint8) return Levels{0, 255, true};
  if (dtype == DType::int16) return Levels{-32768, 32767, true};
  if (dtype == DType::float8_e4m3fn) return Levels{-448, 448, false};
  if (dtype == DType::float8_e5m2) return Levels{-57344, 57344, false};
  return {};
}

/// The row of `f(x)`, for an `f` that has members.
template <class F, Row R>
struct Applied {
  static constexpr bool kIsRow = true;

  F f;
  R x;

  EAVES_FN auto& pass() const { return x.pass(); }
  EAVES_FN auto at(std::int64_t i) const { return f(x.at(i)); }
};

template <class F, Row R>
EAVES_FN Applied<F, R> applied(F f, R x) {
  return {f, x};
}

struct RowQuantizer {
  Levels levels;
  /// Whether each row gets the scale that takes its largest magnitude to the highest level.
  /// Otherwise the scale is 1.
  bool dynamic;
  double least_scale;  ///< The least whose reciprocal is finite.

  /// Gives `x / scale + zero_point` in levels, and the scale: NaN for a row that is not finite.
  EAVES_FN auto operator()(Row auto x, auto zero_point) const {
    decltype(peak(x)) scale = 1;
    auto factor = scale;
    if (dynamic) {
      const auto size = abs(x);
      const auto top = peak(select(size < kInfinity, size, kInfinity));
      scale = at_least(select(top < kInfinity, top / levels.high, kNan), least_scale);
      factor = 1 / scale;
      scale = select(top == 0, 0, scale);
    }
    return pack(applied(levels, x * factor + zero_point), scale);
  }
};

}  // namespace eaves::math
