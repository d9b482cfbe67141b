// The kernels whose values follow from their positions.
#include "platform/cuda/space.h"
#include "platform/layout_jobs.h"
#include "platform/register.h"
#include "platform/task.h"

namespace eaves::cuda {
namespace {

constexpr int kEach = 4;  // Elements for a thread, a block apart.

template <class T>
EAVES_DEVICE T element(const SequenceKernel& job, std::int64_t i) {
  if constexpr (std::is_integral_v<T>) {
    if (job.whole) return static_cast<T>(job.first + i * job.step);
  }
  const SequenceKernel::Line& line = i < job.turn ? job.lines[0] : job.lines[1];
  return math::convert<T>(line.at<std::is_integral_v<T>>(static_cast<double>(i - line.origin)));
}

EAVES_KERNEL(kBlock)
sequence_kernel(Address out, DType dtype, std::int64_t count,
                const __grid_constant__ SequenceKernel job) {
  math::visit_storage(dtype, [&](auto type) {
    using T = decltype(type);
    EAVES_ROLLED
    for (int u = 0; u < kEach; ++u) {
      const std::int64_t i = (std::int64_t{blockIdx.x} * kEach + u) * kBlock + threadIdx.x;
      if (i < count) memory_at<T>(out + i * std::int64_t{sizeof(T)}) = element<T>(job, i);
    }
  });
}

void fill_sequence(const Plan& plan, const SequenceKernel& job) {
  launch(plan, sequence_kernel, grid_for(ceil_div(plan.shape[0], kEach)),
         address_of(plan.out[0].data), plan.out[0].dtype, plan.shape[0], job);
}

EAVES_KERNEL(kBlock)
owners_kernel(Address out, std::int64_t count, Address ends, std::int64_t runs) {
  const std::int64_t position = thread_number();
  if (position >= count) return;
  memory_at<std::int64_t>(out + 8 * position) =
      count_below(&memory_at<const std::int64_t>(ends), runs, position + 1);
}

void find_owners(const Plan& plan, const OwnersKernel& job) {
  launch(plan, owners_kernel, grid_for(plan.shape[0]), address_of(plan.out[0].data), plan.shape[0],
         address_of(plan.in[0].data), job.runs);
}

const Register<SequenceKernel, fill_sequence> registered;
const Register<OwnersKernel, find_owners> registered_owners;

}  // namespace
}  // namespace eaves::cuda
