// The segment sum kernel. A task is a band of rows, each of which is the one above plus an element.
#include "platform/algebra_jobs.h"
#include "platform/batch.h"
#include "platform/cpu/outlet.h"
#include "platform/register.h"

namespace eaves::cpu {
namespace {

constexpr std::int64_t kBand = 64;

// Writes whole vectors. `sums` are those of the row above, and become this row's.
EAVES_FN void next_row(float* row, double* sums, double x, std::int64_t diagonal,
                       std::int64_t length, const SegmentSumKernel& job) {
  const FineLanes fill = job.fill;
  std::int64_t j = 0;
  for (; j <= diagonal; j += kLanes) {
#pragma omp simd
    for (std::int64_t k = j; k < j + kLanes; ++k) {
      sums[k] = k < diagonal ? sums[k] + x : 0;
      row[k] = static_cast<float>(sums[k]);
    }
  }
  for (std::int64_t k = 0; k < j; k += kLanes) {
    const FineLanes sum = FineLanes::load(row + k);
    const LaneMask below = LaneMask::first(std::min<std::int64_t>(diagonal + 1 - k, kLanes));
    select(below, job.exp ? exp(sum) : sum, fill).store(row + k);
  }
  for (; j < length; j += kLanes) fill.store(row + j);
}

void segment_sums(const Plan& plan, const SegmentSumKernel& job) {
  const Operand& x = plan.in[0];
  const Operand& y = plan.out[0];
  const std::int64_t length = plan.shape[0];
  const std::int64_t bands = ceil_div(length, kBand);
  const std::int64_t elements = plan.count(0, plan.rank);
  const Gather gather = gather_for(x.dtype, DType::float64);
  const auto body = [&](std::int64_t first, std::int64_t last) {
    const Scratch line(length * static_cast<std::int64_t>(sizeof(double)));
    const Scratch above(length * static_cast<std::int64_t>(sizeof(double)));
    const auto* values = line.get<double>();
    auto* sums = above.get<double>();
    ValueOutlet outlet(y, 0, DType::float32, length,
                       elements * size_of(y.dtype) > plan.cache_bytes);
    for (std::int64_t task = first; task < last; ++task) {
      const std::int64_t top = task % bands * kBand;
      const std::int64_t end = std::min(length, top + kBand);
      gather(line.get(), batch_item(plan, x, 2, task / bands), {1, end, 0, x.stride[1], false});
      double sum = 0;
      for (std::int64_t j = top - 1; j >= 0; --j) sums[j] = sum, sum += values[j];
      char* matrix = batch_item(plan, y, 2, task / bands);
      for (std::int64_t i = top; i < end; ++i) {
        next_row(outlet.claim<float>(matrix + i * y.stride[1], length), sums, values[i], i, length,
                 job);
      }
    }
  };
  parallel(plan, bands * plan.count(2, plan.rank), elements, body);
}

const Register<SegmentSumKernel, segment_sums> registered;

}  // namespace
}  // namespace eaves::cpu
