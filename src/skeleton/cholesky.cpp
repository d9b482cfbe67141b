#include "skeleton/cholesky.h"

#include <algorithm>

#include "core/layout.h"
#include "core/promotion.h"
#include "platform/library_jobs.h"
#include "skeleton/basic.h"
#include "skeleton/copy.h"
#include "skeleton/gemm.h"
#include "skeleton/index.h"
#include "skeleton/map.h"

namespace eaves {
namespace {

// The CPU's threads take whole matrices where there are enough.
std::int64_t panel_width(Device device, std::int64_t count, std::int64_t size) {
  if (device.kind != Device::cpu) return CholeskyKernel::kWidestOnGpu;
  return size <= 128 || (count >= 16 && size <= 256) ? size : 96;
}

}  // namespace

Tensor lower_factors(const Tensor& x, Site site) {
  const Input inputs[] = {x};
  const Launch launch(site, inputs);
  Dims order = contiguous_order(x.rank());
  std::swap(order[0], order[1]);
  Tensor factors =
      allocate(x.shape(), dense_strides(x.shape(), order), compute_type(x.dtype()), x.device());
  if (!Launch::computes() || x.numel() == 0) return factors;

  const Aside aside;
  copy_into(factors, x, site);
  const std::int64_t size = x.size(-1);
  const std::int64_t count = x.numel() / size / size;
  const Tensor failed = Tensor::empty(count, DType::int64, x.device());
  assign(failed, 0);
  const Tensor columns = transposed(factors);  // Each is a row here, as products like them.
  const std::int64_t widest = panel_width(x.device(), count, size);
  for (std::int64_t first = 0; first < size; first += widest) {
    const std::int64_t width = std::min(widest, size - first);
    if (first > 0) {
      const Tensor below = columns.narrow(-1, first, size - first);
      const Tensor done = below.narrow(-2, 0, first);
      const Tensor panel = below.narrow(-2, first, width);
      const Tensor negated = multiplied(done.narrow(-1, 0, width), -1, {}, site);
      gemm_into(panel, transposed(negated), done, panel, site);
    }
    Plan plan = {.compute = factors.dtype()};
    launch.run(plan, CholeskyKernel{factors.data(), count, size, first, width,
                                    failed.data<std::int64_t>()});
  }
  if (const auto number = first_outside(failed, 0, 0, "x's matrices without a factor", site)) {
    fail(Error::Kind::value, site, "x", "positive-definite matrices",
         "another at place " + text(*number - 1) + " of the batch");
  }
  return factors;
}

}  // namespace eaves
