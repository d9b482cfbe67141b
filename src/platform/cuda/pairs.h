#pragma once

#include "platform/cuda/runtime.h"

namespace eaves::cuda {

/// Keys with a value each, in scratch of 32 bytes a pair, and CUB's stable radix sort of them.
class Pairs {
 public:
  Pairs(const Plan& plan, std::int64_t count);

  /// Sorting moves them.
  std::uint64_t* keys() const { return keys_[current_]; }
  std::int64_t* values() const { return values_[current_]; }

  /// By the keys' lowest `bits`.
  void sort(int bits);

 private:
  const Plan& plan_;
  std::int64_t count_;
  Scratch memory_;
  std::uint64_t* keys_[2];
  std::int64_t* values_[2];
  int current_ = 0;
};

/// The first of 0 to `count` for which `is_before` does not hold.
template <class F>
EAVES_DEVICE std::int64_t partition_point(std::int64_t count, F is_before) {
  std::int64_t low = 0;
  while (low < count) {
    const std::int64_t middle = low + (count - low) / 2;
    const bool later = is_before(middle);
    low = later ? middle + 1 : low;
    count = later ? count : middle;
  }
  return low;
}

}  // namespace eaves::cuda
