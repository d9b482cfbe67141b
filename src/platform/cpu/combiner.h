// Sums, means, products and extrema of rows that lie anywhere.
#pragma once

#include "platform/cpu/mixer.h"
#include "platform/index_jobs.h"

namespace eaves::cpu {

/// An equal share of a row of `width`, short enough to stay in the L1 cache.
constexpr std::int64_t longest_part(std::int64_t width) {
  return round_up(ceil_div(width, ceil_div(width, 4096)), 32);
}

class Combiner {
 public:
  Combiner(DType compute, Combine combine, std::int64_t longest_row);

  /// Writes `count` values of the compute type to `out`: zeros if there are no terms. Only sums
  /// and means use the weights.
  void combine(char* out, std::span<const Term> terms, std::int64_t count);

 private:
  template <class T, Combine Kind>
  void fold(T* totals, std::span<const Term> terms, std::int64_t count);

  template <class T>
  void combine_as(T* out, std::span<const Term> terms, std::int64_t count);

  DType compute_;
  Combine combine_;
  Mixer mixer_;
  Scratch staged_;
  Scratch products_;
};

}  // namespace eaves::cpu
