// The CUDA for_each_index kernel.
#pragma once

#include "platform/cuda/device.h"
#include "platform/elements.h"

namespace eaves::cuda {

template <class F, int N>
__global__ void __launch_bounds__(kBlock) index_kernel(const __grid_constant__ Job job, F f) {
  for_each_task(job.plan.count(0, job.plan.rank), 1,
                [&](std::int64_t i, int /*lane*/) { compute_element<F, N>(job.plan, f, i); });
}

}  // namespace eaves::cuda
