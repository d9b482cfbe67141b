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
                     const QuantizedLayer& layer, const Tensor& scales) {
  const auto in_floats = [](const Tensor& t) {
    return as_dtype(t.is_contiguous() ? t : arranged(t), DType::float32);
  };
  const Tensor rows = in_floats(x);
  const Tensor factors = scales.defined() ? in_floats(scales) : scales;
  Plan plan;
  plan.inputs = 0;
  for (const Tensor& in : {rows, layer.weight, layer.scales, layer.offsets, layer.bias, factors})
    plan.in[plan.inputs++] = operand_of(in);
  plan.outputs = 1;
  plan.out[0] = operand_of(y);
  plan.rank = 3;
  std::ranges::copy(Dims{y.size(0), y.size(1), layer.depth()}, plan.shape);
  launch.run(plan, WeightOnlyKernel{layer.group(), layer.sign});
}

}  // namespace eaves
