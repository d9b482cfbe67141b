// The CUDA map kernel.
#pragma once

#include "platform/cuda/device.h"
#include "platform/traits.h"

namespace eaves::cuda {

// A team takes one position of the kept axes and runs along the folded ones, if there are any.
template <class V, class F, int N>
__global__ void __launch_bounds__(kBlock)
    map_kernel(const __grid_constant__ Job job, F f, int team) {
  const Plan& plan = job.plan;
  const auto call = [&](const auto& at) {
    return math::with_indices<N>(
        [&](auto... i) { return as_pack(f(load<V>(job, i, at.in[i])...)); });
  };
  constexpr int kOutputs = decltype(call(Offsets<N, 1>()))::kSize;
  const std::int64_t folded = plan.folded_count();
  for_each_task(plan.inner_count() * plan.outer_count(), team, [&](std::int64_t kept, int lane) {
    Offsets<N, kOutputs> start;
    start.move_to_fold(plan, kept);
    Wide<V> sums[kOutputs];
    for (auto& sum : sums) sum = 0;
    for (std::int64_t position = lane; position < folded; position += team) {
      auto at = start;
      at.move(plan, plan.inner, plan.inner + plan.folded, position);
      const auto results = call(at);
      math::unrolled<kOutputs>([&](auto k) {
        if ((plan.summed >> k) & 1U) {
          sums[k] = sums[k] + item(results, k).raw;
        } else {
          store(plan.out[k], at.out[k], item(results, k));
        }
      });
    }
    math::unrolled<kOutputs>([&](auto k) {
      if (((plan.summed >> k) & 1U) == 0) return;
      if (team > 1) sums[k] = fold_warp(sums[k], [](auto a, auto b) { return a + b; });
      if (lane == 0) store(plan.out[k], start.out[k], sums[k]);
    });
  });
}

template <class F, int N>
void run_map(const Plan& plan, const F& f) {
  const int team = fold_team(plan);
  visit_compute<kIntegersOf<F>>(plan, [&](auto number) {
    launch(map_kernel<decltype(number), F, N>, plan, plan.inner_count() * plan.outer_count() * team,
           f, team);
  });
}

}  // namespace eaves::cuda
