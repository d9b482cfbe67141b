// Kernels without a functor, for norms, products, segment sums, distances, heads and
// triangles.
#pragma once

#include <cstdint>
#include <span>

#include "eaves/dtype.h"

namespace eaves {

/// A FoldKernel for `max` or `min`, of the magnitudes of a floating input 0.
struct MagnitudeFoldKernel {};

// A platform may lack the rest: see skeleton/algebra_kernels.h.

/// Element i of output 0, a vector, is the 1-norm or the 2-norm of the ith run, in float32.
struct NormListKernel {
  struct Run {
    const char* data;
    std::int64_t count;
    DType dtype;
  };
  std::span<const Run> runs;
  bool squares;
};

/// A FoldKernel for the sum of the magnitudes, or the squares, of a floating input 0.
struct PowerSumKernel {
  /// It is the quicker way for contiguous rows of this many values or more.
  static constexpr std::int64_t kShortest = 512;
  bool squares;
};

/// Element i of a line of output 0 is the product of the ith `segment` of that line of input 0, in
/// float64 or int64.
struct ProductKernel {
  std::int64_t segment;
  bool skips_zeros;
};

/// Output 0 is the segment sums of input 0, or their exponentials, with `fill` above the diagonal.
/// The plan's axes are the columns and the rows, and then the batch. The input runs along axis 1.
struct SegmentSumKernel {
  bool exp;
  double fill;
};

/// Takes the same input 0, and the grad of those sums as input 1. Below the diagonal, the grad
/// times the slope is summed, and output 0 is each column's sum less that row's, along axis 1.
struct SegmentBalanceKernel {
  bool exp;
};

/// Output 0 is the distances between the rows of inputs 0 and 1, in float32. The plan's shape is
/// the output's columns, its rows, the depth, and then the batch. Each operand's first two strides
/// are those of its own columns and rows.
struct DistanceKernel {
  double p;
};

/// Row i of output 0 is the sum over j of `input2[i, j] * (input0[i] - input1[j])`, or of the
/// differences' `signs`, in float32. The plan is a DistanceKernel's with input 2 as its output.
struct DistanceGradientKernel {
  bool signs;
};

/// Output 0 is `(input 0 + input 1) * scale`. The plan's axes are the channels, tokens, heads and
/// batch. Input 0 is float32 or bfloat16, with contiguous channels in a multiple of kUnit, and the
/// heads inside the tokens. Input 1 differs only by channel and head.
struct SplitHeadsKernel {
  static constexpr std::int64_t kUnit = 16;
  double scale;
};

/// Output 0 is input 0 with zeros from column `row + edge` on, or if `upper`, before it. The plan's
/// axes are the columns, which are contiguous in both, the rows and the batch.
struct TriangleKernel {
  std::int64_t edge;
  bool upper;
};

}  // namespace eaves
