// The norms of many tensors. A task is a segment of one.
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "platform/cpu/run_sums.h"
#include "platform/cpu/transfer.h"
#include "platform/register.h"

namespace eaves::cpu {
namespace {

void norms(const Plan& plan, const NormListKernel& job) {
  std::vector<Run> segments;
  segments.reserve(job.runs.size());
  std::int64_t elements = 0;
  for (const Run& run : job.runs) {
    for (std::int64_t at = 0; at < run.count; at += kGrain) {
      segments.push_back(
          {run.data + at * size_of(run.dtype), std::min(kGrain, run.count - at), run.dtype});
    }
    elements += run.count;
  }
  std::vector<double> sums(segments.size());
  parallel(plan, std::ssize(segments), elements, [&](std::int64_t first, std::int64_t last) {
    sum_runs(
        first, last, job.squares ? Summand::square : Summand::magnitude,
        [&](std::int64_t i) { return segments[i]; },
        [&](std::int64_t i, double sum) { sums[i] = sum; });
  });
  std::vector<double> results;
  results.reserve(job.runs.size());
  auto next = sums.begin();
  for (const Run& run : job.runs) {
    const auto own = std::exchange(next, next + ceil_div(run.count, kGrain));
    const double total = std::accumulate(own, next, 0.0);
    results.push_back(job.squares ? std::sqrt(total) : total);
  }
  const Operand& y = plan.out[0];
  scatter_for(y.dtype, DType::float64)(y.data, reinterpret_cast<const char*>(results.data()),
                                       {1, std::ssize(results), 0, y.stride[0], false});
}

const Register<NormListKernel, norms> registered;

}  // namespace
}  // namespace eaves::cpu
