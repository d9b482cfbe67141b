#pragma once

#include "platform/optional_jobs.h"

namespace eaves::cpu {

/// For a single row, whose weights never leave the registers. False, having done nothing, if its
/// sizes or values do not suit.
bool try_weight_only_row(const Plan& plan, const WeightOnlyKernel& job);

}  // namespace eaves::cpu
