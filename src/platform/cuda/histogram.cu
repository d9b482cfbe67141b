// The histogram kernel. A block counts in shared memory where the bins fit there. Integer atomics
// give the same totals in any order.
#include "platform/cuda/indices.h"
#include "platform/histogram.h"
#include "platform/register.h"

namespace eaves::cuda {
namespace {

constexpr std::int64_t kMostSharedBins = 8192;
constexpr std::int64_t kLeastShare = 64 * kBlock;

template <class V>
EAVES_KERNEL(kBlock)
histogram_kernel(const __grid_constant__ HistogramKernel job, Address x, std::int64_t share) {
  using Count = unsigned long long;
  auto* const totals = static_cast<Count*>(job.totals);
  unsigned* const own = shared<unsigned>();
  const std::int64_t own_bins = job.bins <= kMostSharedBins ? job.bins : 0;
  for (std::int64_t i = threadIdx.x; i < own_bins; i += kBlock) own[i] = 0;
  __syncthreads();
  const auto count = [&](auto bin_at) {
    const std::int64_t first = blockIdx.x * share;
    const std::int64_t last = job.length - first < share ? job.length : first + share;
    for (std::int64_t i = first + threadIdx.x; i < last; i += kBlock) {
      const std::int64_t bin = bin_at(x + i * job.x.stride[0]);
      if (bin < 0 || bin >= job.bins) continue;
      if (own_bins > 0) {
        atomicAdd(own + bin, 1U);
      } else {
        atomicAdd(totals + bin, Count{1});
      }
    }
  };
  if constexpr (std::is_same_v<V, Integer>) {
    count([&](Address at) { return load_index(job.x.dtype, at); });
  } else {
    const EqualBins<typename V::Element> bin_of(job);
    count([&](Address at) { return bin_of(load_one<V>(at, job.x.dtype).raw); });
  }
  __syncthreads();
  for (std::int64_t i = threadIdx.x; i < own_bins; i += kBlock) {
    if (own[i] != 0) atomicAdd(totals + i, Count{own[i]});
  }
}

void histogram(const Plan& plan, const HistogramKernel& job) {
  clear(plan, job.totals, job.bins * static_cast<int>(sizeof(std::int64_t)));
  const std::int64_t own_bins = job.bins <= kMostSharedBins ? job.bins : 0;
  const std::int64_t share = std::max(kLeastShare, 8 * own_bins);
  const Grid grid = {ceil_div(job.length, share), kBlock, own_bins * sizeof(unsigned)};
  const auto real = job.x.dtype == DType::float64 ? histogram_kernel<Real> : histogram_kernel<Fine>;
  launch(plan, is_floating(job.x.dtype) ? real : histogram_kernel<Integer>, grid, job,
         address_of(job.x.data), share);
}

const Register<HistogramKernel, histogram> registered;

}  // namespace
}  // namespace eaves::cuda
