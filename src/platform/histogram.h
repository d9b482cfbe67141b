// The kernel of skeleton/histogram.h. Its plan has no axes.
#pragma once

#include "math/number.h"
#include "platform/plan.h"

namespace eaves {

/// Counts a line's elements in int64. An integer is its own bin, and a floating value has its
/// `EqualBins`. Only the CPU takes `weights`, which it adds in float64.
struct HistogramKernel {
  Operand x;
  Operand weights;  ///< Without data if there are none.
  std::int64_t length;
  std::int64_t bins;
  const void* limits;  ///< For floating values: the low and the high one, in their compute type.
  void* totals;
  bool* strays;  ///< The CPU sets it, and writes nothing, if an integer has no bin.
};

/// PyTorch's arithmetic, so that a value on an edge falls on the same side.
template <class T>
class EqualBins {
 public:
  EAVES_FN explicit EqualBins(const HistogramKernel& job)
      : low_(static_cast<const T*>(job.limits)[0]),
        high_(static_cast<const T*>(job.limits)[1]),
        bins_(static_cast<int>(job.bins)) {
    if (low_ == high_) low_ -= 1, high_ += 1;
  }

  /// One past the last bin for a value that has none.
  EAVES_FN int operator()(T x) const {
    const auto count = static_cast<T>(bins_);
    const T place = (x - low_) * count / (high_ - low_);
    // Limits that are too large to move apart give NaN.
    const auto bin = static_cast<int>(((place >= 0) & (place < 2 * count)) ? place : count / 2);
    const int last = bins_ - 1;
    return ((x >= low_) & (x <= high_)) ? (bin < last ? bin : last) : bins_;
  }

 private:
  T low_;
  T high_;
  int bins_;
};

}  // namespace eaves
