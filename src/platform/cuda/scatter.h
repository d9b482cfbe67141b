#pragma once

#include "platform/index_jobs.h"

namespace eaves::cuda {

/// The kernel of the job, for other kernels that end in a scatter.
void scatter(const Plan& plan, const CombineKernel& job);

}  // namespace eaves::cuda
