#include "skeleton/lines.h"

#include "core/layout.h"
#include "core/variable.h"
#include "skeleton/basic.h"
#include "skeleton/copy.h"
#include "skeleton/index.h"
#include "skeleton/launch.h"
#include "skeleton/planning.h"

namespace eaves {
namespace {

Sorted run_sort(const Tensor& x, int axis, const SortKernel& ranks, bool values, DType index_dtype,
                Site site) {
  const Input inputs[] = {x};
  Launch launch(site, inputs);
  if (launch.traced()) {
    const auto forward = [=](const Tensors& in) {
      const Sorted sorted = sort_lines(in[0], axis, ranks, site);
      return Tensors{sorted.values, sorted.indices};
    };
    const auto jvp = [=](const Tensors& in, const Tensors& tangents, bool /*values*/) {
      const Tensors both = forward(in);
      return Jvp{both, {gather_along(tangents[0], both[1], {axis}), {}}};
    };
    const auto vjp = [=](const Tensors& in, const Tensors& grads, unsigned /*wanted*/) {
      const Tensor zeros = filled_like(0, in[0]);
      return Tensors{scatter_sum(zeros, sort_indices(in[0], axis, ranks), grads[0], {axis})};
    };
    const Tensors both = launch.trace(forward, {jvp, vjp});
    return {both[0], both[1]};
  }
  const Dims shape = x.rank() == 0 ? Dims() : with_item(x.shape(), axis, ranks.count);
  const Dims order = ranks.keeps_order ? memory_order(x) : contiguous_order(shape.size());
  const Tensor outputs[] = {values ? launch.exact_output(0, shape, order, x.dtype()) : Tensor(),
                            launch.exact_output(values ? 1 : 0, shape, order, index_dtype)};
  if (Launch::computes() && outputs[1].numel() > 0) {
    Plan plan;
    lay_out_lines(plan, x.shape(), inputs, outputs, memory_order(x), axis);
    launch.run(plan, ranks);
  }
  return {outputs[0], outputs[1]};
}

Tensor run_scan(const Tensor& x, int axis, DType dtype, bool reverse, bool exclusive, Site site) {
  const Input inputs[] = {x};
  Launch launch(site, inputs);
  if (launch.traced()) {
    return launch.trace_linear(
        [=](const Tensors& in) { return run_scan(in[0], axis, dtype, reverse, exclusive, site); },
        [=](const Tensors& in, const Tensor& grad, unsigned /*wanted*/) {
          return Tensors{run_scan(grad, axis, in[0].dtype(), !reverse, exclusive, site)};
        });
  }
  Tensor result = launch.output(0, x.shape(), contiguous_order(x.rank()), dtype, !exclusive);
  if (!Launch::computes() || x.numel() == 0) return result;
  Tensor source = reverse ? flipped(x, axis) : x;
  Tensor target = reverse ? flipped(result, axis) : result;
  if (exclusive) {
    const std::int64_t rest = x.rank() == 0 ? 0 : x.shape()[axis] - 1;
    assign(rest == 0 ? target : target.narrow(axis, 0, 1), 0);
    if (rest == 0) return result;
    source = source.narrow(axis, 0, rest);
    target = target.narrow(axis, 1, rest);
  }
  const Input operands[] = {source};
  Plan plan;
  plan.compute = is_floating(dtype) ? DType::float64 : DType::int64;
  lay_out_lines(plan, source.shape(), operands, {&target, 1}, memory_order(x), axis);
  launch.run(plan, ScanKernel{});
  return result;
}

}  // namespace

Tensor scan(const Tensor& x, int axis, DType dtype, bool reverse, Site site) {
  return run_scan(x, axis, dtype, reverse, false, site);
}

Tensor exclusive_scan(const Tensor& x, int axis, DType dtype, bool reverse, Site site) {
  return run_scan(x, axis, dtype, reverse, true, site);
}

Sorted sort_lines(const Tensor& x, int axis, const SortKernel& ranks, Site site) {
  return run_sort(x, axis, ranks, true, DType::int64, site);
}

Tensor sort_indices(const Tensor& x, int axis, const SortKernel& ranks, DType dtype, Site site) {
  return run_sort(detach(x), axis, ranks, false, dtype, site).indices;
}

}  // namespace eaves
