#include "skeleton/deformable.h"

#include "core/layout.h"
#include "core/promotion.h"
#include "platform/deformable.h"
#include "skeleton/basic.h"
#include "skeleton/launch.h"
#include "skeleton/planning.h"

namespace eaves {
namespace {

using Job = DeformableKernel;

Dims result_shape(const Tensor& value, const Tensor& weights) {
  return with_item(value.shape(), 1, weights.size(1));
}

void execute(const Launch& launch, Job::Direction direction, const Dims& heights,
             const Dims& widths, const Tensors& in, const Tensors& out) {
  if (!Launch::computes()) return;
  const Tensor& value = in[0];
  if (value.numel() == 0 || in[2].numel() == 0) {
    for (const Tensor& y : out) {
      if (y.defined()) assign(y, 0);
    }
    return;
  }
  Job job = {direction, 0, in[2].size(4), heights.size(), {}};
  for (int l = 0; l < job.levels; ++l) {
    job.level[l] = {job.pixels, heights[l], widths[l]};
    job.pixels += heights[l] * widths[l];
  }
  Plan plan;
  plan.rank = plan.inputs = plan.outputs = 0;
  for (const std::int64_t size : result_shape(value, in[2])) plan.shape[plan.rank++] = size;
  plan.compute = compute_type(value.dtype());
  for (const Tensor& x : in) plan.in[plan.inputs++] = operand_of(x);
  for (const Tensor& y : out) plan.out[plan.outputs++] = operand_of(y);
  launch.run(plan, job);
}

}  // namespace

Tensor attend_deformably(const Tensor& value, const Dims& heights, const Dims& widths,
                         const Tensor& locations, const Tensor& weights, Site site) {
  const Input inputs[] = {value, locations, weights};
  Launch launch(site, inputs);
  const Dims shape = result_shape(value, weights);
  if (!launch.traced()) {
    Tensor y = launch.output(0, shape, contiguous_order(4), value.dtype(), false);
    execute(launch, Job::forward, heights, widths, {value, locations, weights}, {y});
    return y;
  }
  const auto forward = [=](const Tensors& in) {
    return Tensors{attend_deformably(in[0], heights, widths, in[1], in[2], site)};
  };
  const auto jvp = [=](const Tensors& in, const Tensors& tangents, bool values) {
    Tensors all = in;
    for (int i = 0; i < 3; ++i)
      all.push_back(tangents[i].defined() ? tangents[i] : filled_like(0, in[i]));
    const Tensors out = {fresh(shape, in[0])};
    execute(Launch(site, as_inputs(all)), Job::jvp, heights, widths, all, out);
    return Jvp{values ? forward(in) : Tensors(1), out};
  };
  const auto vjp = [=](const Tensors& in, const Tensors& grads, unsigned wanted) {
    const Tensors all = {in[0], in[1], in[2], grads[0]};
    Tensors out(3);
    for (int i = 0; i < 3; ++i) {
      if (has(wanted, i)) out[i] = fresh(in[i].shape(), in[i]);
    }
    execute(Launch(site, as_inputs(all)), Job::backward, heights, widths, all, out);
    return out;
  };
  return launch.trace(forward, {jvp, vjp})[0];
}

}  // namespace eaves
