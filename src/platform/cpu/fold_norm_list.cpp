// The norms of many small tensors. A task is a tensor.
#include <cmath>

#include "platform/algebra_jobs.h"
#include "platform/cpu/parallel.h"
#include "platform/cpu/transfer.h"
#include "platform/cpu/vector.h"
#include "platform/register.h"

namespace eaves::cpu {
namespace {

constexpr std::int64_t kTile = 2048;
constexpr std::int64_t kRound = 4 * std::int64_t{kLanes};

// `count` is a multiple of kRound.
float sum_of(const float* x, std::int64_t count, bool squares) {
  FineLanes sums[] = {0, 0, 0, 0};
  for (const float* end = x + count; x != end;) {
    for (FineLanes& sum : sums) {
      const FineLanes next = FineLanes::load(x);
      sum = squares ? mul_add(next, next, sum) : sum + abs(next);
      x += kLanes;
    }
  }
  return ((sums[0] + sums[1]) + (sums[2] + sums[3])).fold(std::plus()).first();
}

double norm_of(const NormListKernel::Run& run, bool squares) {
  const Gather gather = gather_for(run.dtype, DType::float32);
  const std::int64_t size = size_of(run.dtype);
  alignas(64) float tile[kTile + kTileSlack / sizeof(float)];
  double total = 0;
  for (std::int64_t done = 0; done < run.count; done += kTile) {
    const std::int64_t count = std::min(kTile, run.count - done);
    gather(reinterpret_cast<char*>(tile), run.data + done * size, {1, count, 0, size});
    std::fill_n(tile + count, kRound, 0);
    total += sum_of(tile, round_up(count, kRound), squares);
  }
  return squares ? std::sqrt(total) : total;
}

void norms(const Plan& plan, const NormListKernel& job) {
  const Operand& y = plan.out[0];
  const Scatter scatter = scatter_for(y.dtype, DType::float64);
  std::int64_t elements = 0;
  for (const NormListKernel::Run& run : job.runs) elements += run.count;
  parallel(plan, std::ssize(job.runs), elements, [&](std::int64_t first, std::int64_t last) {
    for (std::int64_t i = first; i < last; ++i) {
      const double norm = norm_of(job.runs[i], job.squares);
      scatter(y.data + i * y.stride[0], reinterpret_cast<const char*>(&norm), {1, 1, 0, 0, false});
    }
  });
}

const Register<NormListKernel, norms> registered;

}  // namespace
}  // namespace eaves::cpu
