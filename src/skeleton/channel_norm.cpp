#include "skeleton/channel_norm.h"

#include "core/layout.h"
#include "core/promotion.h"
#include "core/variable.h"
#include "platform/optional_jobs.h"
#include "skeleton/basic.h"
#include "skeleton/channel_steps.h"
#include "skeleton/copy.h"
#include "skeleton/planning.h"
#include "skeleton/reduce.h"

namespace eaves {
namespace {

Tensor image_like(const Tensor& x, DType dtype) {
  return allocate(x.shape(), dense_strides(x.shape(), image_order(x)), dtype, x.device());
}

bool suits_kernel(const Tensor& x) {
  return x.numel() > 0 && x.dtype() != DType::float64 && lies_in(x, image_order(x)) &&
         has_kernel(typeid(ChannelNormKernel), x.device().kind);
}

void execute(const Launch& launch, const ChannelNorm& norm, bool backward, const Tensors& inputs,
             const Tensors& outputs, bool given = false) {
  const Tensor& x = inputs[0];
  const auto operand = [&](const Tensor& t) {
    Operand found = operand_of(t);
    if (t.rank() > 1) found.stride[0] = size_of(t.dtype());
    if (t.numel() == 1 && t.rank() <= 1) found.stride[0] = 0;
    return found;
  };
  Plan plan;
  plan.rank = 1;
  plan.shape[0] = x.numel();
  plan.compute = DType::float32;
  plan.summed = ~1U;
  plan.inputs = plan.outputs = 0;
  for (const Tensor& t : inputs) plan.in[plan.inputs++] = operand(t);
  for (const Tensor& t : outputs) plan.out[plan.outputs++] = operand(t);
  const bool channels_last = image_order(x) != contiguous_order(x.rank());
  launch.run(plan, ChannelNormKernel{norm, backward, channels_last, x.size(0), x.size(1),
                                     reduced_count(x, ~3U), given});
}

Tensors backward(const ChannelNorm& norm, const ChannelOperands& in, const Tensors& grads,
                 unsigned wanted, Site site, const Tensors& statistics = {}) {
  const Tensor& x = in.x;
  Tensors gradients(3);
  if (has(wanted, 0)) gradients[0] = image_like(x, x.dtype());
  for (int i = 1; i < 3; ++i) {
    const Tensor& parameter = i == 1 ? in.weight : in.bias;
    if (!has(wanted, i)) continue;
    gradients[i] = Tensor::empty(parameter.shape(), parameter.dtype(), x.device());
    if (x.numel() == 0) assign(gradients[i], 0);
  }
  if (!Launch::computes() || x.numel() == 0) return gradients;
  const bool moves_stats = grads.size() > 1 && (grads[1].defined() || grads[2].defined());
  if (moves_stats || !suits_kernel(x)) {
    ChannelSteps(norm, in, site).backward(grads, gradients);
    return gradients;
  }
  Tensor grad = grads[0];
  if (!lies_in(grad, image_order(x))) {
    // The kernel may write the gradient over the grad.
    grad = gradients[0].defined() ? gradients[0] : image_like(x, x.dtype());
    copy_into(grad, grads[0], site);
  }
  Tensors operands = {x, in.weight, in.bias, grad};
  operands.insert(operands.end(), statistics.begin(), statistics.end());
  execute(Launch(site, as_inputs(operands)), norm, true, operands, gradients, !statistics.empty());
  return gradients;
}

Tensors with_room_for_stats(const Tensor& y, const ChannelNorm& norm, const Tensor& x,
                            bool wanted) {
  if (!wanted) return {y};
  const Dims shape = norm.across_batch ? Dims(x.size(1)) : Dims{x.size(0), norm.groups};
  const auto room = [&] { return Tensor::empty(shape, compute_type(x.dtype()), x.device()); };
  return {y, room(), room()};
}

}  // namespace

Tensors normalize_channels(const ChannelNorm& norm, const ChannelOperands& in, DType dtype,
                           bool with_stats, Site site) {
  const Tensor& x = in.x;
  const Input inputs[] = {{x, "x"},
                          {in.weight, "weight"},
                          {in.bias, "bias"},
                          {in.factor, "scale"},
                          {in.zero_point, "zero_point"}};
  Launch launch(site, inputs);
  if (launch.traced()) {
    const auto operands = [](const Tensors& t) {
      return ChannelOperands{t[0], t[1], t[2], t[3], t[4]};
    };
    const auto forward = [=](const Tensors& t) {
      return normalize_channels(norm, operands(t), dtype, with_stats, site);
    };
    const auto jvp = [=](const Tensors& t, const Tensors& tangents, bool values) {
      Jvp both = {values ? forward(t) : Tensors(),
                  with_room_for_stats(image_like(t[0], dtype), norm, t[0], with_stats)};
      if (Launch::computes()) ChannelSteps(norm, operands(t), site).jvp(tangents, both.tangents);
      return both;
    };
    const auto vjp = [=](const Tensors& t, const Tensors& grads, unsigned wanted) {
      return backward(norm, operands(t), grads, wanted, site);
    };
    return launch.trace(forward, norm.quantizes ? Rules() : Rules{jvp, vjp});
  }
  const bool has_job = suits_kernel(x);
  launch.store_float8();
  Tensor y = launch.output(0, x.shape(), image_order(x), dtype);
  if (has_job && !lies_in(y, image_order(x))) y = image_like(x, dtype);
  Tensors results = with_room_for_stats(y, norm, x, with_stats);
  if (!Launch::computes()) return results;
  if (has_job) {
    execute(launch, norm, false, {x, in.weight, in.bias, in.factor, in.zero_point}, results);
  } else {
    ChannelSteps(norm, in, site).forward(results);
  }
  return results;
}

Tensor normalize_by_given(const Function& steps, const Tensors& in, double eps, Site site) {
  const bool is_traced = is_variable(in[0]) || is_variable(in[1]) || is_variable(in[2]);
  if (is_variable(in[3]) || is_variable(in[4]) || !suits_kernel(in[0])) return steps(in)[0];
  const Input inputs[] = {
      in[0], {in[1], "weight"}, {in[2], "bias"}, {in[3], "running_mean"}, {in[4], "running_var"}};
  if (!is_traced) {
    const Tensor& x = in[0];
    // Other layouts have no planes worth a visit each.
    if (!x.is_contiguous() || reduced_count(x, ~3U) < 16 || x.dtype() == DType::float16)
      return steps(in)[0];
    Launch launch(site, inputs);
    Tensor y = launch.output(0, x.shape(), image_order(x), x.dtype());
    if (!y.is_contiguous()) y = image_like(x, y.dtype());
    if (Launch::computes()) execute(launch, {x.size(1), true, eps}, false, in, {y}, true);
    return y;
  }
  const auto forward_mode = [=](const Tensors& t, const Tensors& tangents, bool values) {
    return jvp(steps, t, tangents, {values});
  };
  const auto vjp = [=](const Tensors& t, const Tensors& grads, unsigned wanted) {
    // Nothing ties the samples together, and one of them is likelier to fit in a cache.
    const bool has_small_samples = reduced_count(t[0], ~3U) <= 1024;
    return backward({t[0].size(1), has_small_samples, eps}, {t[0], t[1], t[2]}, grads, wanted, site,
                    {t[3], t[4]});
  };
  return Launch(site, inputs).trace(steps, {forward_mode, vjp})[0];
}

}  // namespace eaves
