// For launches whose arguments list several jobs. Each entry has the blocks before its `end_block`
// that no earlier one has.
#pragma once

#include "platform/cuda/runtime.h"

namespace eaves::cuda {

struct Listed {
  int entry;
  std::int64_t block;  ///< Among the entry's.
};

template <class Entry>
EAVES_DEVICE Listed find_block(const Entry* entries, int count, unsigned block) {
  int low = 0;
  for (int high = count - 1; low < high;) {
    const int middle = (low + high) / 2;
    const bool later = entries[middle].end_block <= block;
    low = later ? middle + 1 : low;
    high = later ? high : middle;
  }
  return {low, block - (low == 0 ? 0 : entries[low - 1].end_block)};
}

}  // namespace eaves::cuda
