#include "skeleton/sequence.h"

#include "skeleton/pieces.h"
#include "skeleton/planning.h"

namespace eaves {
namespace {

template <class Job>
void fill_line(const Launch& launch, const Job& job, const Tensor& target,
               const Tensor& input = {}) {
  if (!Launch::computes() || target.numel() == 0) return;
  const Tensor outputs[] = {target.is_contiguous()
                                ? target
                                : Tensor::empty(target.shape(), target.dtype(), target.device())};
  Plan plan;
  lay_out(plan, target.shape(), {}, outputs, 0, {}, {});
  if (input.defined()) plan.in[plan.inputs++] = operand_of(input);
  launch.run(plan, job);
  if (!target.is_contiguous()) write_whole(launch, outputs[0], target);
}

}  // namespace

Tensor sequence(const SequenceKernel& job, std::int64_t count, DType dtype, Device device,
                Site site) {
  Launch launch(site, {});
  launch.move_to(device);
  Tensor result = launch.exact_output(0, count, 0, dtype);
  fill_line(launch, job, result);
  return result;
}

Tensor counting(std::int64_t count, Device device, Site site) {
  return sequence({.whole = true, .step = 1}, count, DType::int64, device, site);
}

Tensor run_owners(const Tensor& ends, std::int64_t count, Site site) {
  const Input inputs[] = {ends};
  Launch launch(site, inputs);
  Tensor result = launch.exact_output(0, count, 0, DType::int64);
  fill_line(launch, OwnersKernel{ends.numel()}, result, ends);
  return result;
}

}  // namespace eaves
