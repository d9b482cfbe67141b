#include "skeleton/transfer.h"

#include "core/layout.h"
#include "core/variable.h"
#include "eaves/platform.h"
#include "platform/jobs.h"
#include "skeleton/basic.h"
#include "skeleton/copy.h"
#include "skeleton/planning.h"
#include "skeleton/tape.h"

namespace eaves {
namespace {

constexpr std::int64_t kLongestStep = INT32_MAX;

// Shorter rows move faster as one block that is rearranged on the way, which takes CPU kernels.
std::int64_t shortest_row() {
  static const std::int64_t bytes = platforms().empty() ? 1 : 256;
  return bytes;
}

// False unless both are evenly spaced rows of one dtype, which is what copy engines move.
bool lay_out_rows(Plan& plan, const Tensor& target, const Tensor& source) {
  if (target.dtype() != source.dtype()) return false;
  const Input inputs[] = {source};
  lay_out(plan, target.shape(), inputs, {&target, 1}, memory_order(target), {}, {});
  const std::int64_t size = size_of(target.dtype());
  const std::int64_t row = plan.shape[0] * size;
  const auto has_rows = [&](const Operand& x) {
    return (plan.shape[0] == 1 || x.stride[0] == size) &&
           (plan.shape[1] == 1 ||
            (row >= shortest_row() && x.stride[1] >= row && x.stride[1] <= kLongestStep));
  };
  return plan.rank == 2 && has_rows(plan.in[0]) && has_rows(plan.out[0]);
}

}  // namespace

void transfer(const Tensor& target, const Tensor& source, Site site) {
  if (is_variable(target) || is_variable(source)) fail_derivative(site, "it works in place");
  const Aside aside;
  if (!Launch::computes() || target.numel() == 0) return;
  require(source.data() != nullptr, "src", "a tensor with data", "only a shape", site);
  const bool uploads = source.device().kind == Device::cpu;
  const Device gpu = uploads ? target.device() : source.device();
  Plan plan;
  if (lay_out_rows(plan, target, source)) {
    Launch launch(site, {});
    launch.move_to(gpu);
    return launch.run(plan, TransferKernel{});
  }
  // The GPU converts and rearranges. The host only closes the gaps in its own tensor.
  const Tensor host = uploads ? compact(source) : target;
  Tensor staged = empty_like(host, host.dtype(), gpu);
  if (!lay_out_rows(plan, staged, host)) staged = empty_like(host, host.dtype(), {});
  copy_into(staged, uploads ? host : source, site);
  copy_into(target, staged, site);
}

}  // namespace eaves
