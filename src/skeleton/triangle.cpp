#include "skeleton/triangle.h"

#include "core/layout.h"
#include "platform/optional_jobs.h"
#include "skeleton/copy.h"
#include "skeleton/planning.h"

namespace eaves {

Tensor try_triangle(const Tensor& x, const TriangleKernel& job, Site site) {
  const auto is_dense = [](const Tensor& t) { return t.strides()[t.rank() - 1] == 1; };
  if (x.size(-1) < 64 || !is_dense(x) || x.dtype() == DType::uint64 ||
      !has_kernel(typeid(TriangleKernel), x.device().kind)) {
    return {};
  }
  const Input inputs[] = {x};
  Launch launch(site, inputs);
  if (launch.traced()) {
    const auto forward = [=](const Tensors& in) {
      return try_triangle(is_dense(in[0]) ? in[0] : arranged(in[0]), job, site);
    };
    return launch.trace_linear(forward, [=](const Tensors&, const Tensor& grad, unsigned) {
      return Tensors{forward({grad})};
    });
  }
  Tensor y = launch.exact_output(0, x.shape(), contiguous_order(x.rank()), x.dtype(), 0);
  if (!is_dense(y)) y = Tensor::empty(x.shape(), x.dtype(), x.device());
  if (!Launch::computes()) return y;
  Plan plan;
  lay_out_batch(plan, batch_shape(x, 2), {&x, 1}, {&y, 1}, 2, 2);
  std::ranges::copy(Dims{x.size(-1), x.size(-2)}, plan.shape);
  launch.run(plan, job);
  return y;
}

}  // namespace eaves
