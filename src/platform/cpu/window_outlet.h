#pragma once

#include "platform/cpu/outlet.h"
#include "platform/jobs.h"

namespace eaves::cpu {

/// Where every window kernel writes. Sums of uint8 pixels are rounded, and not cut off.
class WindowOutlet : public ValueOutlet {
 public:
  WindowOutlet(const Plan& plan, Fold fold, DType compute, std::int64_t longest_run)
      : ValueOutlet(plan.out[0], 0, compute, longest_run, should_stream(plan)) {
    if (fold == Fold::sum && plan.out[0].dtype == DType::uint8) round_to_bytes();
  }
};

}  // namespace eaves::cpu
