#pragma once

#include "platform/jobs.h"

namespace eaves::cpu {

/// The window kernel for narrow images, where a row is over before the general one has set it up.
/// False unless only the two innermost axes have taps, and a plane of them fits in the L2 cache.
bool try_small_planes(const Plan& plan, const WindowKernel& job);

}  // namespace eaves::cpu
