// The kernels of skeleton/compaction.h. Their operands are contiguous, and the plan has no axes.
#pragma once

#include "math/number.h"
#include "platform/plan.h"

namespace eaves {

/// Marks are counted in blocks of this many elements.
inline constexpr std::int64_t kMarkBlock = 1024;

/// Sets a bit for each element that is not zero, or that `starts` a run, and counts each block's.
/// The last block's spare bits are cleared.
struct MarkKernel {
  const void* x;
  int size;
  std::int64_t length;
  bool starts;
  std::uint64_t magnitude;  ///< An element's bits, but for a floating sign.
  std::uint64_t highest;    ///< The greatest magnitude that is not NaN.
  std::uint32_t* bits;
  std::int64_t* counts;
};

/// Whether two elements differ as numbers, from their bits.
template <class T>
EAVES_FN bool differ(T a, T b, T magnitude, T highest) {
  return ((a != b) & (T((a | b) & magnitude) != 0)) | (T(a & magnitude) > highest);
}

struct MarkedSet {
  const std::uint32_t* bits;
  const std::int64_t* ends;  ///< The running sums of the blocks' counts.
  std::int64_t length;
  std::int64_t count;

  EAVES_FN std::int64_t blocks() const { return ceil_div(length, kMarkBlock); }
  EAVES_FN std::int64_t before(std::int64_t block) const { return block > 0 ? ends[block - 1] : 0; }
};

/// Copies the marked elements together. One that `spreads` puts them back, with zeros between.
struct CompactKernel {
  MarkedSet marks;
  int size;
  const void* from;
  void* to;
  bool spreads;
};

/// Writes the marked elements' indices in `shape`, as [rank, count].
struct LocateKernel {
  MarkedSet marks;
  int rank;
  std::int64_t shape[kMaxRank];
  std::int64_t* indices;
};

/// Gives each element the number of the last mark up to it, counted from 0.
struct NumberKernel {
  MarkedSet marks;
  std::int64_t* numbers;
};

}  // namespace eaves
