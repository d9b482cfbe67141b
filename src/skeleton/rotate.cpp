#include "skeleton/rotate.h"

#include "core/layout.h"
#include "core/promotion.h"
#include "core/variable.h"
#include "platform/jobs.h"
#include "skeleton/basic.h"
#include "skeleton/map.h"
#include "skeleton/planning.h"

namespace eaves {
namespace {

Tensor turn(const Tensors& in, const RotateKernel& job, DType dtype, Site site) {
  const std::vector<Input> inputs = as_inputs(in);
  Launch launch(site, inputs);
  const Tensor& x = in[0];
  const Dims order = memory_order(x);
  const Tensor outputs[] = {launch.output(0, x.shape(), order, dtype)};
  if (!Launch::computes() || x.numel() == 0) return outputs[0];
  Plan plan;
  plan.compute = compute_type(dtype);
  lay_out_lines(plan, x.shape(), inputs, outputs, order, x.rank() - 1);
  launch.run(plan, job);
  return outputs[0];
}

Tensor turned_part(const Tensor& x, const RotateKernel& job) { return x.narrow(-1, 0, job.width); }

Tensor tangent_of(const Tensors& in, const Tensors& tangents, const RotateKernel& job, Site site) {
  const Tensor& x = in[0];
  if (!tangents[1].defined() && !tangents[2].defined()) {
    return turn({tangents[0], in[1], in[2]}, job, x.dtype(), site);
  }
  const DType wide = compute_type(x.dtype());
  const Tensor total =
      turn({value_or(tangents[0], filled_like(0, x)), in[1], in[2]}, job, wide, site);
  const Tensor zeros = filled_like(0, in[1]);
  const Tensor more =
      turn({turned_part(x, job), value_or(tangents[1], zeros), value_or(tangents[2], zeros)}, job,
           wide, site);
  assign(turned_part(total, job), plus(turned_part(total, job), more));
  return as_dtype(total, x.dtype());
}

Tensors gradients_of(const Tensors& in, const Tensor& grad, unsigned wanted, RotateKernel job,
                     Site site) {
  Tensors gradients(3);
  for (int i = 1; i < 3; ++i) {
    if (!has(wanted, i)) continue;
    Tensor factor = turned_part(in[0], job);
    if (i == 2) {
      factor =
          turn({factor, filled_like(0, in[1]), filled_like(1, in[1])}, job, factor.dtype(), site);
    }
    gradients[i] = multiplied(
        turned_part(grad, job), factor,
        {in[i].dtype(), compute_type(promote(in[i].dtype(), grad.dtype())), in[i].shape()});
  }
  job.transposed = true;
  if (has(wanted, 0)) gradients[0] = turn({grad, in[1], in[2]}, job, grad.dtype(), site);
  return gradients;
}

}  // namespace

Tensor rotate(const Tensor& x, const Tensor& cos, const Tensor& sin, bool interleaved, Site site) {
  const RotateKernel job = {cos.size(-1), interleaved, false};
  const auto forward = [=](const Tensors& in) {
    return Tensors{turn(in, job, in[0].dtype(), site)};
  };
  if (!is_variable(x) && !is_variable(cos) && !is_variable(sin)) return forward({x, cos, sin})[0];
  const auto jvp = [=](const Tensors& in, const Tensors& tangents, bool values) {
    return Jvp{values ? forward(in) : Tensors(1), {tangent_of(in, tangents, job, site)}};
  };
  const auto vjp = [=](const Tensors& in, const Tensors& grads, unsigned wanted) {
    return gradients_of(in, grads[0], wanted, job, site);
  };
  const Input inputs[] = {x, cos, sin};
  return Launch(site, inputs).trace(forward, {jvp, vjp})[0];
}

}  // namespace eaves
