#include "skeleton/gemm.h"

#include "core/layout.h"
#include "core/promotion.h"
#include "platform/jobs.h"
#include "platform/optional_jobs.h"
#include "skeleton/basic.h"
#include "skeleton/launch.h"
#include "skeleton/planning.h"
#include "skeleton/reduce.h"

namespace eaves {
namespace {

enum PlanAxis { kColumns, kRows, kDepth };

Dims result_shape(const Tensor& a, const Tensor& b) {
  Dims shape = batch_shape(a, 2);
  broadcast(shape, batch_shape(b, 2));
  shape.push_back(a.size(-2));
  shape.push_back(b.size(-1));
  return shape;
}

void execute(const Launch& launch, const Tensor& target, const Tensor& a, const Tensor& b,
             const Tensor& addend, bool is_rough = false) {
  if (!Launch::computes() || target.numel() == 0) return;
  if (a.size(-1) == 0) return assign(target, value_or(addend, 0));
  const Tensor inputs[] = {a, b, addend};
  Plan plan;
  lay_out_batch(plan, batch_shape(target, 2), {inputs, addend.defined() ? 3U : 2U}, {&target, 1}, 2,
                3);
  std::swap(plan.in[0].stride[kColumns], plan.in[0].stride[kDepth]);
  std::swap(plan.in[1].stride[kRows], plan.in[1].stride[kDepth]);
  plan.shape[kColumns] = b.size(-1);
  plan.shape[kRows] = a.size(-2);
  plan.shape[kDepth] = a.size(-1);
  plan.compute = compute_type(target.dtype());
  if (is_rough && has_kernel(typeid(RoughGemmKernel), launch.device().kind))
    return launch.run(plan, RoughGemmKernel{});
  launch.run(plan, GemmKernel{});
}

Tensor addend_of(const Tensors& tensors) { return tensors.size() > 2 ? tensors[2] : Tensor(); }

Tensor tangent_of(const Tensors& in, const Tensors& tangents, DType dtype, Site site) {
  Tensor sum = addend_of(tangents);
  if (tangents[0].defined()) {
    sum = gemm(tangents[0], in[1], tangents[1].defined() ? compute_type(dtype) : dtype, sum, site);
  }
  if (tangents[1].defined()) return gemm(in[0], tangents[1], dtype, sum, site);
  return as_dtype(sum.expand(result_shape(in[0], in[1])), dtype);
}

// The gradient of `x`, which is `a @ b`, in x's own layout.
Tensor gradient_of(const Tensor& x, const Tensor& a, const Tensor& b, Site site) {
  if (result_shape(a, b) != x.shape()) {
    return sum_to(gemm(a, b, compute_type(x.dtype()), {}, site), x.shape(), x.dtype());
  }
  if (memory_order(x)[0] != x.rank() - 2) return gemm(a, b, x.dtype(), {}, site);
  return transposed(gemm(transposed(b), transposed(a), x.dtype(), {}, site));
}

Tensor multiply(const Tensor& a, const Tensor& b, DType dtype, const Tensor& addend, bool is_rough,
                Site site) {
  const Input inputs[] = {a, b, addend};
  Launch launch(site, {inputs, addend.defined() ? 3U : 2U});
  if (launch.traced()) {
    const auto forward = [=](const Tensors& in) {
      return Tensors{gemm(in[0], in[1], dtype, addend_of(in), site)};
    };
    const auto jvp = [=](const Tensors& in, const Tensors& tangents, bool values) {
      return Jvp{values ? forward(in) : Tensors(1), {tangent_of(in, tangents, dtype, site)}};
    };
    const auto vjp = [=](const Tensors& in, const Tensors& grads, unsigned wanted) {
      Tensors gradients(in.size());
      if (has(wanted, 0)) gradients[0] = gradient_of(in[0], grads[0], transposed(in[1]), site);
      if (has(wanted, 1)) gradients[1] = gradient_of(in[1], transposed(in[0]), grads[0], site);
      if (has(wanted, 2)) gradients[2] = sum_to(grads[0], in[2].shape(), in[2].dtype());
      return gradients;
    };
    return launch.trace(forward, {jvp, vjp})[0];
  }
  const Dims shape = result_shape(a, b);
  Tensor result = launch.exact_output(0, shape, contiguous_order(shape.size()), dtype, 2);
  execute(launch, result, a, b, addend, is_rough);
  return result;
}

}  // namespace

Tensor gemm(const Tensor& a, const Tensor& b, DType dtype, const Tensor& addend, Site site) {
  return multiply(a, b, dtype, addend, false, site);
}

Tensor rough_gemm(const Tensor& a, const Tensor& b, DType dtype, const Tensor& addend, Site site) {
  return multiply(a, b, dtype, addend, true, site);
}

void gemm_into(const Tensor& target, const Tensor& a, const Tensor& b, const Tensor& addend,
               Site site) {
  const Input inputs[] = {a, b};
  const Launch launch(site, inputs);
  launch.require_constants();
  execute(launch, target, a, b, addend);
}

}  // namespace eaves
