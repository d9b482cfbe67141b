// The for_each_index kernel: a thread for each index.
#pragma once

#include "platform/cuda/runtime.h"
#include "platform/elements.h"

namespace eaves::cuda {

template <class F, int N>
EAVES_KERNEL(kBlock)
index_kernel(const __grid_constant__ Plan plan, const __grid_constant__ F f, std::int64_t count) {
  if (thread_number() < count) compute_element<F, N>(plan, f, thread_number());
}

template <class F, int N>
void run_each_index(const Plan& given, const F& f) {
  const ResidentPlan plan(given);
  const std::int64_t count = plan.count(0, plan.rank);
  launch(plan, index_kernel<F, N>, grid_for(count), static_cast<const Plan&>(plan), f, count);
}

}  // namespace eaves::cuda
