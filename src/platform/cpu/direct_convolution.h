// A convolution's forward with AVX2, where oneDNN 2 takes about a fifth longer.
#pragma once

#include "platform/optional_jobs.h"

namespace eaves::cpu {

/// False, having done nothing, for a job that the library does as well.
bool try_direct_convolution(const Plan& plan, const ConvolutionKernel& job);

}  // namespace eaves::cpu
