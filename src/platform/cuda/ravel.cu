// The kernel that turns coordinates into flat positions: one launch appends each coordinate.
#include "platform/cuda/space.h"
#include "platform/index_jobs.h"
#include "platform/register.h"

namespace eaves::cuda {
namespace {

EAVES_KERNEL(kBlock)
ravel_kernel(const __grid_constant__ Operands<2> operands, Outside outside, std::int64_t size,
             bool first) {
  if (thread_number() >= operands.space.positions) return;
  const Place<2> place = operands.locate(thread_number());
  // With load_index here, nvcc does not end.
  const DType dtype = operands.format(0).dtype;
  std::int64_t at = math::visit_storage(dtype, [&]<class S>(S) {
    return math::convert<std::int64_t>(memory_at<const S>(place.at[0]));
  });
  at = brought_in(outside, dtype == DType::uint64 && at < 0 ? INT64_MAX : at, size);
  auto& flat = memory_at<std::int64_t>(place.at[1]);
  flat = first ? at : flat * size + at;
}

void ravel(const Plan& given, const RavelKernel& job) {
  const ResidentPlan plan(given);
  Plan work = plan;
  work.inputs = 1;
  for (int k = 0; k < plan.inputs; ++k) {
    work.in[0] = plan.in[k];
    const Operands<2> operands = lay_out(work, {});
    launch(work, ravel_kernel, grid_for(operands.space.positions), operands, job.outside,
           job.shape[k], k == 0);
  }
}

const Register<RavelKernel, ravel> registered;

}  // namespace
}  // namespace eaves::cuda
