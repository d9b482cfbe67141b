#include "skeleton/weight_only.h"

#include <algorithm>

#include "platform/optional_jobs.h"
#include "skeleton/basic.h"
#include "skeleton/copy.h"
#include "skeleton/planning.h"

namespace eaves {

bool suits_weight_only(const Tensor& y, const QuantizedLayer& layer) {
  return y.dtype() != DType::float64 && layer.weight.strides()[1] == 1 && layer.group() > 0 &&
         layer.group() % WeightOnlyKernel::kUnit == 0 &&
         has_kernel(typeid(WeightOnlyKernel), y.device().kind);
}

void run_weight_only(const Launch& launch, const Tensor& y, const Tensor& x,
                     const QuantizedLayer& layer) {
  const Tensor rows = as_dtype(x.is_contiguous() ? x : arranged(x), DType::float32);
  Plan plan;
  plan.inputs = 0;
  for (const Tensor* in : {&rows, &layer.weight, &layer.scales, &layer.offsets, &layer.bias}) {
    plan.in[plan.inputs++] = operand_of(*in);
  }
  plan.outputs = 1;
  plan.out[0] = operand_of(y);
  plan.rank = 3;
  std::ranges::copy(Dims{y.size(0), y.size(1), layer.depth()}, plan.shape);
  launch.run(plan, WeightOnlyKernel{layer.group(), layer.sign});
}

}  // namespace eaves
