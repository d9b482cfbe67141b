#include "skeleton/algebra_kernels.h"

#include <cmath>

#include "core/layout.h"
#include "platform/optional_jobs.h"
#include "skeleton/basic.h"
#include "skeleton/planning.h"

namespace eaves {

bool try_norms(const Launch& launch, const Tensor& y, const Tensors& tensors, double ord) {
  if ((ord != 1 && ord != 2) || y.dtype() == DType::float64) return false;
  std::vector<NormListKernel::Run> runs;
  runs.reserve(tensors.size());
  for (const Tensor& x : tensors) {
    if (x.dtype() == DType::float64 || !x.is_contiguous()) return false;
    runs.push_back({static_cast<const char*>(x.data()), x.numel(), x.dtype()});
  }
  if (!has_kernel(typeid(NormListKernel), y.device().kind)) return false;
  Plan plan;
  lay_out(plan, y.shape(), {}, {&y, 1}, {0}, {}, {});
  launch.run(plan, NormListKernel{runs, ord == 2});
  return true;
}

bool try_products(const Launch& launch, const Tensor& y, const Tensor& x, int axis,
                  bool skips_zeros) {
  if (!has_kernel(typeid(ProductKernel), y.device().kind)) return false;
  const DType wide = is_floating(y.dtype()) ? DType::float64 : DType::int64;
  // Threads share the segments of a long line. They follow from the layout alone.
  const std::int64_t segment = std::abs(x.strides()[axis]) == 1 ? 16384 : 512;
  const std::int64_t segments = ceil_div(x.shape()[axis], segment);
  const Tensor parts =
      segments == 1 ? y : Tensor::empty(with_item(x.shape(), axis, segments), wide, y.device());
  const Input inputs[] = {x};
  Plan plan;
  plan.compute = wide;
  lay_out_lines(plan, x.shape(), inputs, {&parts, 1}, memory_order(x), axis);
  launch.run(plan, ProductKernel{segment, skips_zeros});
  return segments == 1 || try_products(launch, y, parts, axis, false);
}

bool try_segment_sums(const Launch& launch, const Tensor& y, const Tensor& x,
                      const SegmentSumKernel& job) {
  if (x.dtype() == DType::float64 || !has_kernel(typeid(SegmentSumKernel), y.device().kind))
    return false;
  const Tensor column = unsqueezed(x, x.rank());
  Plan plan;
  lay_out_batch(plan, batch_shape(y, 2), {&column, 1}, {&y, 1}, 2, 2);
  plan.shape[0] = plan.shape[1] = x.size(-1);
  launch.run(plan, job);
  return true;
}

bool try_segment_balance(const Launch& launch, const Tensor& y, const Tensor& x, const Tensor& grad,
                         bool exp) {
  if (x.dtype() == DType::float64 || !has_kernel(typeid(SegmentBalanceKernel), y.device().kind))
    return false;
  const Tensor inputs[] = {unsqueezed(x, x.rank()), grad};
  const Tensor column = unsqueezed(y, y.rank());
  Plan plan;
  lay_out_batch(plan, batch_shape(grad, 2), inputs, {&column, 1}, 2, 2);
  plan.shape[0] = plan.shape[1] = x.size(-1);
  launch.run(plan, SegmentBalanceKernel{exp});
  return true;
}

bool try_distances(const Launch& launch, const Tensor& y, const Tensor& x1, const Tensor& x2,
                   double p) {
  // Higher powers of ordinary differences leave float32's range.
  const bool suits = x1.dtype() != DType::float64 && x2.dtype() != DType::float64 &&
                     (p <= 4 || std::isinf(p)) && x1.size(-1) > 0;
  if (!suits || !has_kernel(typeid(DistanceKernel), y.device().kind)) return false;
  const Tensor inputs[] = {x1, x2};
  Plan plan;
  lay_out_batch(plan, batch_shape(y, 2), inputs, {&y, 1}, 2, 3);
  std::ranges::copy(Dims{y.size(-1), y.size(-2), x1.size(-1)}, plan.shape);
  launch.run(plan, DistanceKernel{p});
  return true;
}

bool try_distance_gradient(const Launch& launch, const Tensor& y, const Tensor& x1,
                           const Tensor& x2, const Tensor& weights, bool signs) {
  if (y.dtype() == DType::float64 || !has_kernel(typeid(DistanceGradientKernel), y.device().kind))
    return false;
  const Tensor inputs[] = {x1, x2, weights};
  Plan plan;
  lay_out_batch(plan, batch_shape(y, 2), inputs, {&y, 1}, 2, 3);
  std::ranges::copy(Dims{x2.size(-2), x1.size(-2), x1.size(-1)}, plan.shape);
  launch.run(plan, DistanceGradientKernel{signs});
  return true;
}

bool try_split_heads(const Launch& launch, const Tensor& y, const Tensor& x, const Tensor& bias,
                     double scale) {
  const bool suits = (x.dtype() == DType::float32 || x.dtype() == DType::bfloat16) &&
                     x.numel() > 0 && x.strides()[3] == 1 &&
                     x.size(3) % SplitHeadsKernel::kUnit == 0 && y.is_contiguous();
  if (!suits || !Launch::computes() || !has_kernel(typeid(SplitHeadsKernel), y.device().kind))
    return false;
  const Tensor inputs[] = {x, bias};
  Plan plan;
  lay_out_batch(plan, x.size(0), inputs, {&y, 1}, 3, 3);
  std::ranges::copy(Dims{x.size(3), x.size(2), x.size(1)}, plan.shape);
  launch.run(plan, SplitHeadsKernel{scale});
  return true;
}

}  // namespace eaves
