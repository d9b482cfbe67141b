#include "skeleton/fourier.h"

#include "core/layout.h"
#include "core/promotion.h"
#include "platform/library_jobs.h"
#include "skeleton/planning.h"

namespace eaves {

Dims line_order(const Tensor& x, int axis) {
  Dims order = axis;
  for (const std::int64_t i : memory_order(x)) {
    if (i != axis) order.push_back(i);
  }
  return order;
}

Tensor fourier(const Tensor& x, int axis, const Tensor& window, double scale, DType compute,
               Site site) {
  require(x.size(axis) <= FourierKernel::kLongest, "x", "lines of at most 2^28 values",
          x.size(axis), site);
  require_floating(x, "x", site);
  const Input inputs[] = {Input::stored(x), {window, "window"}};  // For the result's sake.
  Launch launch(site, inputs);
  const Dims shape = with_item(x.shape(), axis, x.size(axis) / 2 + 1);
  const Dims order = line_order(x, axis);
  Tensor result = launch.exact_output(0, shape, order, complex_type(compute));
  if (!lies_in(result, order)) {
    result = allocate(shape, dense_strides(shape, order), result.dtype(), result.device());
  }
  if (!Launch::computes() || result.numel() == 0) return result;
  Plan plan;
  plan.compute = compute;
  lay_out_lines(plan, x.shape(), inputs, {&result, 1}, order, axis);
  launch.run(plan, FourierKernel{scale});
  return result;
}

}  // namespace eaves
