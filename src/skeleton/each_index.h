// The for_each_index skeleton: one scalar body for each index of a result, on any platform. It is
// for irregular work that is small or rare; it has no vectors and no derivatives.
//
//   struct Reverse {
//     std::int64_t last;
//     EAVES_FN double operator()(const std::int64_t* index, const Elements* in) const {
//       const std::int64_t from = last - index[0];
//       return in[0].at<double>(&from);
//     }
//   };
#pragma once

#include "core/layout.h"
#include "platform/elements.h"
#include "skeleton/launch.h"
#include "skeleton/planning.h"

namespace eaves {

/// The inputs have the result's rank and any sizes. The functor keeps its reads within them.
template <class F, int N>
Tensor for_each_index(const F& f, const Dims& shape, DType dtype, const Input (&inputs)[N],
                      Site site = EAVES_CALLER) {
  Launch launch(site, inputs);
  Tensor result = launch.exact_output(0, shape, contiguous_order(shape.size()), dtype);
  KernelSlot* const slot = kernel<IndexKernel<F, N>>();
  if (!Launch::computes() || result.numel() == 0) return result;
  Plan plan;
  plan.rank = shape.size();
  std::copy(shape.begin(), shape.end(), plan.shape);
  plan.inputs = N;
  plan.outputs = 1;
  for (int k = 0; k < N; ++k) plan.in[k] = operand_of(*inputs[k]);
  plan.out[0] = operand_of(result);
  launch.run(slot, plan, &f);
  return result;
}

}  // namespace eaves
