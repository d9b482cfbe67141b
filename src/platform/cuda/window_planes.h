#pragma once

#include "platform/jobs.h"

namespace eaves::cuda {

/// The window kernel for many planes with a few taps each. False, having done nothing, for others.
bool try_planes(const Plan& plan, const WindowKernel& job);

}  // namespace eaves::cuda
