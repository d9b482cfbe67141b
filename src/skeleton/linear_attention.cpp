#include "skeleton/linear_attention.h"

#include "core/layout.h"
#include "core/promotion.h"
#include "platform/jobs.h"
#include "skeleton/basic.h"
#include "skeleton/launch.h"
#include "skeleton/planning.h"

namespace eaves {
namespace {

using Job = LinearAttentionKernel;

Dims result_shape(const Tensor& q, const Tensor& v) {
  return with_item(q.shape(), q.rank() - 2, v.size(-2));
}

void execute(const Launch& launch, Job::Direction direction, double eps, const Tensors& in,
             const Tensors& out) {
  const Tensor& q = in[0];
  if (!Launch::computes()) return;
  if (q.numel() == 0 || in[2].numel() == 0) {
    for (const Tensor& y : out) {
      if (y.defined()) assign(y, 0);
    }
    return;
  }
  const auto reversed = [](const Tensor& x) {
    return operand_of(x.defined() ? x.permute(contiguous_order(x.rank())) : x);
  };
  Plan plan;
  plan.rank = 0;
  for (const std::int64_t axis : contiguous_order(q.rank())) plan.shape[plan.rank++] = q.size(axis);
  while (plan.rank < 4) plan.shape[plan.rank++] = 1;
  plan.compute = compute_type(q.dtype());
  plan.inputs = plan.outputs = 0;
  for (const Tensor& x : in) plan.in[plan.inputs++] = reversed(x);
  for (const Tensor& y : out) plan.out[plan.outputs++] = reversed(y);
  launch.run(plan, Job{direction, eps, in[2].size(-1), in[2].size(-2)});
}

}  // namespace

Tensor attend_linearly(const Tensor& q, const Tensor& k, const Tensor& v, double eps, Site site) {
  const Input inputs[] = {q, k, v};
  Launch launch(site, inputs);
  const Dims shape = result_shape(q, v);
  if (!launch.traced()) {
    Tensor y = launch.output(0, shape, contiguous_order(shape.size()), q.dtype(), false);
    execute(launch, Job::forward, eps, {q, k, v}, {y});
    return y;
  }
  const auto forward = [=](const Tensors& in) {
    return Tensors{attend_linearly(in[0], in[1], in[2], eps, site)};
  };
  const auto jvp = [=](const Tensors& in, const Tensors& tangents, bool values) {
    Tensors all = in;
    for (int i = 0; i < 3; ++i) {
      all.push_back(tangents[i].defined() ? tangents[i] : filled_like(0, in[i]));
    }
    const Tensors out = {values ? fresh(shape, in[0]) : Tensor(), fresh(shape, in[0])};
    execute(Launch(site, as_inputs(all)), Job::jvp, eps, all, out);
    return Jvp{{out[0]}, {out[1]}};
  };
  const auto vjp = [=](const Tensors& in, const Tensors& grads, unsigned wanted) {
    const Tensors all = {in[0], in[1], in[2], grads[0]};
    Tensors out(3);
    for (int i = 0; i < 3; ++i) {
      if (has(wanted, i)) out[i] = fresh(in[i].shape(), in[i]);
    }
    execute(Launch(site, as_inputs(all)), Job::backward, eps, all, out);
    return out;
  };
  return launch.trace(forward, {jvp, vjp})[0];
}

}  // namespace eaves
