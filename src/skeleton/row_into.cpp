#include "skeleton/row_into.h"

#include "core/layout.h"
#include "skeleton/basic.h"
#include "skeleton/planning.h"

namespace eaves {

void run_row_into(KernelSlot* kernel, const void* functor, int axis, DType compute, Inputs inputs,
                  const Tensors& outputs, Site site) {
  const Launch launch(site, inputs);
  launch.require_constants();
  if (!Launch::computes()) return;
  if (inputs[0]->numel() == 0) {
    for (const Tensor& y : outputs) {
      if (y.defined()) assign(y, 0);
    }
    return;
  }
  Dims others;
  for (const std::int64_t i : memory_order(*inputs[0])) {
    if (i != axis) others.push_back(i);
  }
  Plan plan;
  plan.compute = compute;
  lay_out(plan, inputs[0]->shape(), inputs, outputs, axis, others, {}, true);
  launch.run(kernel, plan, functor);
}

}  // namespace eaves
