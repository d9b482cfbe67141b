#include "skeleton/sequence.h"

#include "skeleton/dense.h"
#include "skeleton/pieces.h"
#include "skeleton/planning.h"
#include "skeleton/reduce.h"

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

Tensor counting(std::int64_t count, DType dtype, Device device, std::int64_t step) {
  const Aside aside;
  const SequenceKernel::Line line = {0, 0, static_cast<double>(step)};
  const SequenceKernel job = {.lines = {line, line},
                              .whole = !is_floating(dtype),
                              .step = static_cast<std::uint64_t>(step)};
  return sequence(job, count, dtype, device);
}

Tensor positions_on(const Tensor& x, Axes axes, DType dtype) {
  return counting(reduced_count(x, axes), dtype, x.device()).view(reduced_shape(x.shape(), ~axes));
}

Tensor run_owners(const Tensor& ends, std::int64_t count, Site site) {
  const Aside aside;
  const Tensor list = dense_input(ends, DType::int64, ends.device());
  const Input inputs[] = {list};
  Launch launch(site, inputs);
  Tensor result = launch.exact_output(0, count, 0, DType::int64);
  fill_line(launch, OwnersKernel{ends.numel()}, result, list);
  return result;
}

}  // namespace eaves
