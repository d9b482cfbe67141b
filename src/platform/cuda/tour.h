// Which positions each thread of a map or a fold visits. Folded positions are dealt out to slices.
// If a warp does not hold all slices of a result, they leave partial results, which another launch
// folds. The order depends on the shape and the alignment alone, and there are no atomics.
#pragma once

#include "platform/cuda/run.h"

namespace eaves::cuda {

struct Tour {
  struct Visits {
    std::int64_t first;
    std::int64_t slice;
    int count;  ///< Zero for a thread past the end.
  };

  /// Threads count through the inner positions, then the slices, then the outer positions.
  EAVES_DEVICE Visits visits() const {
    std::int64_t rest = thread_number();
    const bool exists = rest < threads;
    const std::int64_t within = inner.take(rest);
    const std::int64_t slice = slices.take(rest);
    return {within + inner.value() * (slice + folded * rest), slice,
            exists ? fewest_visits + (slice < longer_slices ? 1 : 0) : 0};
  }

  /// Whether this thread stores its team's result.
  EAVES_DEVICE bool leads(const Visits& mine) const {
    return mine.count > 0 && (mine.slice & ((1 << team_bits) - 1)) == 0;
  }

  /// The bytes from the first partial result to this thread's, in units of `size` bytes.
  EAVES_DEVICE std::int64_t part_offset(const Visits& mine, int size) const {
    return (mine.slice >> team_bits) * part_stride * size;
  }

  Divider inner;
  Divider slices;
  std::int64_t folded;
  std::int64_t stride;  ///< From one of a thread's positions to its next.
  std::int64_t threads;
  std::int64_t longer_slices;
  std::int64_t part_stride;
  int fewest_visits;
  int team_bits;  ///< 2^this neighbouring slices combine their results.
  bool along;     ///< Runs lie along a folded axis, so that each gives one result.
};

/// For work without folds. A thread visits `visits` positions, a block apart, if they exist.
Tour plain_tour(std::int64_t positions, int visits);

/// One pass of a fold over a plan's `summed` outputs.
class FoldPass {
 public:
  /// Partial results are of `values`; those of output 1 of an indexed fold, int64.
  FoldPass(const Plan& plan, int width, DType values);

  /// The plan to run, whose summed outputs may be partial.
  const Plan& plan() const { return pass_; }
  const Tour& tour() const { return tour_; }
  LayoutOptions options() const { return options_; }

  /// Folds the partial results, if there are any, into the real outputs.
  void finish() const;

 private:
  Operand make_partials(int output, DType dtype);
  Operand with_parts(const Operand& x, std::int64_t part_stride) const;

  const Plan& given_;
  Plan pass_;
  LayoutOptions options_;
  Tour tour_;
  std::int64_t parts_;
  Scratch partials_[kMaxOutputs];
};

/// Folds input 0 as FoldKernel does. If there is an input 1, it holds the elements' positions.
void fold(const Plan& plan);

/// The value of the lane whose number differs from this one's by the bit `distance`.
template <class V>
EAVES_DEVICE V partner(V x, int distance) {
  return __shfl_xor_sync(kWholeWarp, x.raw, distance);
}

/// Stores a thread's sums at `to`, after adding up its team's. The whole warp calls it.
template <class V>
EAVES_OUTLINED void deposit(const Tour& tour, Tour::Visits mine, Format format, Address to,
                            int count, Values<V> sums) {
  to += tour.part_offset(mine, sizeof(typename V::Element));
  if (!tour.along) return store_sums(to, format.step, format.dtype, count, sums);
  V total = sums[0];
  EAVES_UNROLL
  for (int i = 1; i < kRun<V>; ++i) total = total + sums[i];
  for (int distance = 1; distance < 1 << tour.team_bits; distance *= 2)
    total = total + partner(total, distance);
  if (tour.leads(mine)) store_one(to, format.dtype, total);
}

}  // namespace eaves::cuda
