#pragma once

#include "platform/optional_jobs.h"

namespace eaves::cpu {

/// For a single row, whose weights never leave the registers. False, having done nothing, if its
/// sizes or values do not suit.
/// The plan's x is already scaled. `codes` are null, or the int8 values that it came from.
bool try_weight_only_row(const Plan& plan, const WeightOnlyKernel& job, const float* codes);

}  // namespace eaves::cpu
