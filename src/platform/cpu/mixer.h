// Weighted sums, and maxima, of rows that lie anywhere.
#pragma once

#include <span>

#include "platform/cpu/transfer.h"
#include "platform/plan.h"

namespace eaves::cpu {

struct Term {
  const char* row;
  const char* later;  ///< Fetched as the row is read.
  double weight;
  std::int64_t step;
  DType dtype;
};

class Mixer {
 public:
  Mixer(DType compute, Fold fold, std::int64_t longest_row);

  /// Writes `count` values of the compute type to `out`, in the terms' order: zeros if there are
  /// none. Float32 sums go on in float64 after each block of terms.
  void mix(char* out, std::span<const Term> terms, std::int64_t count);

 private:
  template <class V>
  void mix_block(char* out, std::span<const Term> terms, std::int64_t count);

  DType compute_;
  Fold fold_;
  std::int64_t longest_row_;
  Scratch staged_;
  Scratch totals_;
};

}  // namespace eaves::cpu
