// The kernels that take no functor. Each struct names one and holds its arguments.
//
// "Lines" are plans from lay_out_lines: axis 0 is the axis worked along.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>

#include "platform/plan.h"

namespace eaves {

/// Copies each piece to its box in output 0. They have the output's dtype and cover it once.
struct CopyKernel {
  struct Piece {
    const char* data;
    std::int64_t start[kMaxAxes];
    std::int64_t size[kMaxAxes];
    std::int64_t stride[kMaxAxes];
  };
  std::span<const Piece> pieces;
};

/// Copies input 0 to output 0, and waits for it. One of them is on the host. Axis 0 is contiguous
/// in both, axis 1 steps over it, and there is no other. Only devices with memory of their own have
/// it.
struct TransferKernel {};

/// What index values mean.
struct Indexing {
  std::int64_t bound;  ///< Those from 0 to `bound - 1` are in range,
  bool wraps = false;  ///< and, with this, those from `-bound` on, which count from the end.

  constexpr std::int64_t lowest() const { return wraps ? -bound : 0; }

  /// The position, or -1 if it is out of range.
  constexpr std::int64_t resolve(std::int64_t index) const {
    if (wraps && index < 0) index += bound;
    return index >= 0 && index < bound ? index : -1;
  }
};

// A GPU cannot tell the host about a bad index without waiting. It leaves `*found` and `*failed`
// alone, and fails its stream with a message that names the `argument`.

/// Sets `*found` to the first value of input 0 that is not from `low` to `high`, if there is one.
struct CheckRangeKernel {
  std::int64_t low;
  std::int64_t high;
  const char* argument;
  std::optional<std::int64_t>* found;
};

/// Output 0 = input 0, moved `step` bytes for each unit of the index, input 1. Where that is out of
/// range it is input 2, or if there is none, `*failed` is set.
struct GatherKernel {
  Indexing indexing;
  std::int64_t step;
  const char* argument;
  bool* failed;
};

/// The running sums of lines, in float64 or int64.
struct ScanKernel {};

/// Sorts lines stably, with NaN highest, and stores `count` of each from rank `first` on: values in
/// output 0 and positions in output 1. With `nan_wins`, a line's first NaN takes every rank.
struct SortKernel {
  std::int64_t first;
  std::int64_t count;
  bool descending;
  bool nan_wins;
  bool keeps_order = false;  ///< For the skeleton: results lie as the input does, not contiguous.
};

/// Which input positions each output position of one axis reads, and with what weights.
struct TapTable {
  std::int64_t input_size;
  const std::int64_t* begin;  ///< Output i has the taps from begin[i] to begin[i + 1] - 1.
  const std::int64_t* position;
  const double* weight;

  /// The most taps that one of the first `outputs` has, and at least 1.
  std::int64_t most_taps(std::int64_t outputs) const {
    std::int64_t most = 1;
    for (std::int64_t i = 0; i < outputs; ++i) most = std::max(most, begin[i + 1] - begin[i]);
    return most;
  }

  /// For an axis of size 1 that passes through.
  static TapTable single() {
    static constexpr std::int64_t kEnds[] = {0, 1};
    static constexpr double kWeight = 1;
    return {1, kEnds, kEnds, &kWeight};
  }
};

/// Each output is the weighted sum, or the maximum, of the inputs under the product of its taps.
/// The plan has the output's shape. Axes without a table pass straight through. A sum of uint8 is
/// rounded half up, and saturates.
struct WindowKernel {
  Fold fold;
  const TapTable* tables[kMaxAxes];
};

/// Output 0 = input 0 times input 1, plus input 2 if there is one. The plan's axes are columns,
/// rows and depth, on one of which each operand has no stride, and then any batch axes.
struct GemmKernel {};

/// Turns pairs within the first `width` elements of lines. Inputs: x, cos and sin.
struct RotateKernel {
  std::int64_t width;
  bool interleaved;  ///< Pairs are neighbours, rather than half the width apart.
  bool transposed;
};

/// Attention without a softmax, for each [channels, tokens] head: see skeleton/linear_attention.h.
/// Axis 0 is the tokens and axis 1 the channels; the plan has q's shape.
struct LinearAttentionKernel {
  enum Direction {
    forward,   ///< (q, k, v) -> (y)
    jvp,       ///< (q, k, v, dq, dk, dv) -> (y, dy)
    backward,  ///< (q, k, v, grad) -> (dq, dk, dv)
  };
  Direction direction;
  double eps;
  std::int64_t keys;            ///< The tokens of k and v.
  std::int64_t value_channels;  ///< The channels of v and y.
};

}  // namespace eaves
