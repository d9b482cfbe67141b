#include "skeleton/reduce.h"

#include "core/layout.h"
#include "core/promotion.h"
#include "core/variable.h"
#include "math/number.h"
#include "platform/algebra_jobs.h"
#include "platform/optional_jobs.h"
#include "skeleton/basic.h"
#include "skeleton/kernel.h"
#include "skeleton/planning.h"
#include "skeleton/reduce_derivatives.h"

namespace eaves {
namespace {

DType fold_type(DType from, const Reduction& reduction) {
  // float32 orders narrow integers exactly, and has SIMD.
  if (reduction.fold != Fold::sum) return size_of(from) <= 2 ? DType::float32 : compute_type(from);
  return compute_type(is_floating(reduction.dtype) ? promote(from, reduction.dtype)
                                                   : reduction.dtype);
}

// `y` with the reduced axes put back, so that it lines up with the input.
Tensor aligned(const Tensor& y, const Tensor& x, const Reduction& reduction) {
  return y.defined() ? y.view(reduced_shape(x.shape(), reduction.axes)) : y;
}

Reduced run(const Tensor& x, const Reduction& reduction, bool values, Site site,
            KernelSlot* fold = kernel<FoldKernel>(), const void* job = nullptr) {
  const Input inputs[] = {x};
  Launch launch(site, inputs);
  require_dtype(x, x.dtype() != DType::uint64, "x", "a dtype that int64 holds", site);
  const std::int64_t count = reduced_count(x, reduction.axes);
  require(count > 0 || reduction.fold == Fold::sum, "x", "at least one element to choose from",
          x.shape(), site);
  if (launch.traced()) {
    const auto forward = [&](const Tensors& constants) {
      const Reduced result = run(constants[0], reduction, true, site);
      return Tensors{result.values, result.indices};
    };
    const Tensors result = launch.trace(forward, reduction_rules(reduction));
    return {result[0], result[1]};
  }

  const Dims shape = reduced_shape(x.shape(), reduction.axes, reduction.keepdim);
  const Dims order = contiguous_order(shape.size());
  Reduced result;
  if (values) result.values = launch.output(0, shape, order, reduction.dtype, false);
  if (reduction.fold == Fold::argmax || reduction.fold == Fold::argmin) {
    result.indices = launch.output(values ? 1 : 0, shape, order, reduction.index_dtype, false);
  }
  if (count == 0) assign(result.values, reduction.divisor == 0 ? math::kNan : 0.0);
  if (!Launch::computes() || x.numel() == 0) return result;

  const Tensor outputs[] = {aligned(result.values, x, reduction),
                            aligned(result.indices, x, reduction)};
  Plan plan;
  plan.compute = fold_type(x.dtype(), reduction);
  plan.summed = 1;
  plan.fold = reduction.fold;
  plan.divisor = reduction.divisor;
  lay_out_fold(plan, x.shape(), inputs, outputs, launch.order(x.shape()), reduction.axes);
  launch.run(fold, plan, job);
  return result;
}

}  // namespace

std::int64_t reduced_count(const Tensor& x, Axes axes) {
  std::int64_t count = 1;
  for (int i = 0; i < x.rank(); ++i) count *= has(axes, i) ? x.shape()[i] : 1;
  return count;
}

Reduced reduce(const Tensor& x, const Reduction& reduction, Site site) {
  return run(x, reduction, true, site);
}

Tensor reduce_indices(const Tensor& x, const Reduction& reduction, Site site) {
  return run(detach(x), reduction, false, site).indices;
}

Tensor reduce_magnitudes(const Tensor& x, const Reduction& reduction, Site site) {
  return run(detach(x), reduction, true, site, kernel<MagnitudeFoldKernel>()).values;
}

Tensor try_power_sums(const Tensor& x, Axes axes, bool squares, DType dtype, Site site) {
  const bool suits = (x.dtype() == DType::float32 || x.dtype() == DType::bfloat16) &&
                     dtype != DType::float64 && !is_variable(x) && x.rank() > 0 &&
                     has(axes, x.rank() - 1) && x.strides()[x.rank() - 1] == 1 &&
                     reduced_count(x, axes) >= PowerSumKernel::kShortest;
  if (!suits || !has_kernel(typeid(PowerSumKernel), x.device().kind)) return {};
  const PowerSumKernel job = {squares};
  return run(x, {Fold::sum, axes, true, dtype}, true, site, kernel<PowerSumKernel>(), &job).values;
}

Tensor sum_to(const Tensor& x, const Dims& shape, DType dtype) {
  const Axes repeated = repeated_axes(shape, x.shape());
  if (repeated == 0) return reshape(as_dtype(x, dtype), shape);
  return reduce(x, {Fold::sum, repeated, true, dtype}).values.view(shape);
}

}  // namespace eaves
