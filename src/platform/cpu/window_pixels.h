// Windows on channels-last images.
#pragma once

#include "platform/jobs.h"

namespace eaves::cpu {

/// False, having done nothing, unless axis 0 is the channels of dense rows of pixels.
bool try_pixel_rows(const Plan& plan, const WindowKernel& job);

}  // namespace eaves::cpu
