// Folds of plain layouts that have a faster way than the general one.
#pragma once

#include "platform/plan.h"

namespace eaves::cpu {

/// Runs the fold if it is one of those, which depends on its shape, strides and dtypes alone.
bool try_fold_shortcut(const Plan& plan);

}  // namespace eaves::cpu
