#pragma once

#include "platform/cuda/run.h"

namespace eaves::cuda {

/// Indices past int64 must not pass for negative ones.
EAVES_DEVICE std::int64_t load_index(DType dtype, Address from) {
  if (dtype == DType::int32) return memory_at<const std::int32_t>(from);
  const std::int64_t index = load_one<Integer>(from, dtype).raw;
  return dtype == DType::uint64 && index < 0 ? INT64_MAX : index;
}

}  // namespace eaves::cuda
