// The maximum of each window, and where it lies.
#pragma once

#include "platform/side.h"
#include "platform/task.h"

namespace eaves::tasks {

/// Whether `x` takes the place of `best`, which came before it.
template <class V>
EAVES_FN auto beats(V x, V best, bool last_nan) {
  // NOLINTNEXTLINE(misc-redundant-expression): these are tests for NaN
  return last_nan ? x > best || x != x : x > best || (x != x && best == best);
}

/// A task for each output. The stacks' axes are batch, channels, depth, height and width.
struct FindWinner {
  Stack<3> x;
  Stack<3> values;
  Stack<3> indices;
  std::int64_t batch;
  std::int64_t channels;
  Side depth;
  Side height;
  Side width;
  bool last_nan;
  bool index_channels;  ///< Indices count through the channels-last image, not the plane.

  EAVES_FN std::int64_t outputs() const {
    return batch * channels * depth.count * height.count * width.count;
  }

  EAVES_FN void operator()(std::int64_t task) const {
    is_floating(x.first.dtype) ? find<double>(task) : find<std::int64_t>(task);
  }

  template <class T>
  EAVES_FN void find(std::int64_t task) const {
    const std::int64_t k = take_digit(task, width.count);
    const std::int64_t j = take_digit(task, height.count);
    const std::int64_t i = take_digit(task, depth.count);
    const std::int64_t channel = take_digit(task, channels);
    std::int64_t winner = -1;
    T best = 0;
    for (std::int64_t d = depth.begin(i); d < depth.end(i); d += depth.dilation) {
      const Table plane = x(task, channel, d);
      for (std::int64_t h = height.begin(j); h < height.end(j); h += height.dilation) {
        for (std::int64_t w = width.begin(k); w < width.end(k); w += width.dilation) {
          const T value = plane.at<T>(h, w);
          if (winner >= 0 && !beats(value, best, last_nan)) continue;
          best = value;
          winner = (d * height.size + h) * width.size + w;
        }
      }
    }
    values(task, channel, i).put(j, k, best);
    indices(task, channel, i).put(j, k, index_channels ? winner * channels + channel : winner);
  }
};

}  // namespace eaves::tasks

namespace eaves {

/// All of those tasks, for dtypes that float32 holds. A platform may lack it.
struct WinnersKernel : tasks::FindWinner {
  /// The most positions from the start of a window's first row to the end of its last.
  static constexpr std::int64_t kLongestReach = 1 << 24;
};

/// Each row of `result`, as [length, columns], becomes the sums of that row of `grad`, as
/// [count, columns], at the `indices` along the first of those axes. It is dense, and float32 or
/// bfloat16. A platform may lack it.
struct UnpoolKernel {
  Table grad;
  Table indices;
  Table result;
  std::int64_t slabs;
  std::int64_t count;
  std::int64_t length;
  std::int64_t columns;
  std::int64_t reach;  ///< A guess at how far behind the furthest place so far the next may be.
  bool* failed;        ///< Set if an index is out of range.
};

}  // namespace eaves
