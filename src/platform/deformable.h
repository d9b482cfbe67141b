// The job of multi-scale deformable attention, and its bilinear sampling.
#pragma once

#include <cmath>

#include "math/number.h"
#include "platform/plan.h"

namespace eaves {

/// An image within the pixel axis.
struct Level {
  std::int64_t start;
  std::int64_t height;
  std::int64_t width;
};

/// The plan's shape is batch, queries, heads and channels. Operands keep their own axes: value
/// [batch, pixels, heads, channels], locations [batch, queries, heads, levels, points, 2], weights
/// the same without the last, and y the plan's. Gradients are contiguous, or null if not wanted.
struct DeformableKernel {
  enum Direction {
    forward,   ///< (value, locations, weights) -> (y)
    jvp,       ///< (value, locations, weights, and their tangents) -> (dy)
    backward,  ///< (value, locations, weights, grad) -> the gradients of the first three
  };
  Direction direction;
  std::int64_t pixels;
  std::int64_t points;
  int levels;
  Level level[kMaxRank];
};

/// The four pixels around a location, which runs from 0 to 1 across the level.
template <class T>
struct Corners {
  EAVES_FN Corners(const Level& level, double x, double y) {
    const Side across(x, level.width);
    const Side down(y, level.height);
    const auto within = [](std::int64_t i, std::int64_t size) EAVES_INLINE {
      return static_cast<std::uint64_t>(i) < static_cast<std::uint64_t>(size);
    };
    const auto corner = [&](int k, int row, int column) EAVES_INLINE {
      const T wide = column == 0 ? across.first : across.second;
      const T high = row == 0 ? down.first : down.second;
      const bool inside = static_cast<int>(within(down.cell + row, level.height)) &
                          static_cast<int>(within(across.cell + column, level.width));
      // Without a branch, which edges would make unpredictable.
      pixel[k] = ((down.cell + row) * level.width + across.cell + column) | (inside ? 0 : -1);
      share[k] = wide * high;
      along_x[k] = high * static_cast<T>(column == 0 ? -level.width : level.width);
      along_y[k] = wide * static_cast<T>(row == 0 ? -level.height : level.height);
    };
    corner(0, 0, 0);
    corner(1, 0, 1);
    corner(2, 1, 0);
    corner(3, 1, 1);
  }

  std::int64_t pixel[4];  ///< Within the level; -1 outside it, where values are zero.
  T share[4];
  T along_x[4];  ///< The slopes of the shares.
  T along_y[4];

 private:
  // In float64, where a float32 location gives an exact position. NaN gives shares of NaN.
  struct Side {
    EAVES_FN Side(double location, std::int64_t size) {
      const auto extent = static_cast<double>(size);
      double position = location * extent - 0.5;
      position = position < -2 ? -2 : position;
      position = position > extent ? extent : position;
      const double low = std::floor(position);
      cell = static_cast<std::int64_t>(low > -2 ? low : -2);
      first = static_cast<T>(low + 1 - position);
      second = static_cast<T>(position - low);
    }

    std::int64_t cell;
    T first;
    T second;
  };
};

}  // namespace eaves
