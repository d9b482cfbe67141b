#include <algorithm>

#include "core/layout.h"
#include "core/overlap.h"
#include "core/promotion.h"
#include "skeleton/map.h"
#include "skeleton/planning.h"

namespace eaves {

void run_map_lists(KernelSlot* kernel, const void* functor, std::span<const Tensors* const> inputs,
                   std::span<const Tensors* const> outputs, Site site) {
  std::vector<Input> all;
  std::vector<const Tensor*> read;
  std::vector<const Tensor*> written;
  for (const Tensors* list : outputs) {
    for (const Tensor& y : *list) written.push_back(&y), all.emplace_back(y, "tensors");
  }
  for (const Tensors* list : inputs) {
    if (std::ranges::find(outputs, list) != outputs.end()) continue;
    for (const Tensor& x : *list) read.push_back(&x), all.emplace_back(x, "tensors");
  }
  const Launch launch(site, all);
  launch.require_constants();
  for (const Tensor* y : written) {
    require(y->device() == launch.device(), "tensors", "all on one device", y->device(), site);
  }
  require_apart(written, read, "tensors", site);
  if (!Launch::computes()) return;

  std::vector<Plan> plans;
  plans.reserve(inputs[0]->size());
  for (std::size_t i = 0; i < inputs[0]->size(); ++i) {
    const Tensor& first = (*inputs[0])[i].is_number() ? (*outputs[0])[i] : (*inputs[0])[i];
    if (first.numel() == 0) continue;
    Input sources[kMaxInputs];
    Tensor targets[kMaxOutputs];
    for (std::size_t k = 0; k < inputs.size(); ++k) sources[k] = (*inputs[k])[i];
    for (std::size_t k = 0; k < outputs.size(); ++k) {
      if (!outputs[k]->empty()) targets[k] = (*outputs[k])[i];
    }
    Plan& plan = plans.emplace_back();
    plan.compute = compute_type(first.dtype());
    plan.cache_bytes = INT64_MAX;  // In place, so nothing streams.
    Axes folded = 0;
    for (std::size_t k = 0; k < outputs.size(); ++k) {
      if (!targets[k].defined() || targets[k].numel() == first.numel()) continue;
      plan.summed |= 1U << k;
      folded = repeated_axes(targets[k].shape(), first.shape());
    }
    if (folded != 0) {  // Sums are cut by their own shape, so each runs alone.
      plan.fold = Fold::sum;
      plan.divisor = 1;
      lay_out_fold(plan, first.shape(), {sources, inputs.size()}, {targets, outputs.size()},
                   memory_order(first), folded);
      launch.run(kernel, plan, functor);
      plans.pop_back();
      continue;
    }
    lay_out(plan, first.shape(), {sources, inputs.size()}, {targets, outputs.size()},
            memory_order(first), {}, {});
    if (plans.size() > 1) (&plan - 1)->next = &plan;
  }
  if (!plans.empty()) launch.run(kernel, plans[0], functor);
}

}  // namespace eaves
