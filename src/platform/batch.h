#pragma once

#include "platform/plan.h"

namespace eaves {

/// Where `x` starts at position `item` of the plan's axes from `first` on.
inline char* batch_item(const Plan& plan, const Operand& x, int first, std::int64_t item) {
  char* data = x.data;
  for (int i = first; i < plan.rank && data != nullptr; item /= plan.shape[i++]) {
    data += item % plan.shape[i] * x.stride[i];
  }
  return data;
}

}  // namespace eaves
