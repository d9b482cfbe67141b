#pragma once

#include "platform/plan.h"

namespace eaves::cpu {

/// The `max` or `min` fold of bools, a byte to a lane. The plan has one folded axis, and the input
/// is contiguous along axis 0. False if it has not been done.
bool try_fold_flags(const Plan& plan);

}  // namespace eaves::cpu
