// Kernels without a functor, for norms, products, segment sums and distances.
#pragma once

#include <cstdint>

namespace eaves {

/// A FoldKernel for `max` or `min`, of the magnitudes of a floating input 0.
struct MagnitudeFoldKernel {};

// A platform may lack the rest: see skeleton/algebra_kernels.h.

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

/// Output 0 is the distances between the rows of inputs 0 and 1, in float32. The plan's shape is
/// the output's columns, its rows, the depth, and then the batch. Each operand's first two strides
/// are those of its own columns and rows.
struct DistanceKernel {
  double p;
};

}  // namespace eaves
