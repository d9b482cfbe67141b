// The jobs of platform/teamwork.h. A team is a block, which takes its tasks in turn.
#include "platform/ctc.h"
#include "platform/cuda/runtime.h"
#include "platform/pick.h"
#include "platform/quantized_adam.h"
#include "platform/register.h"

namespace eaves::cuda {
namespace {

// Fewer teams work at once where their scratch would exceed this many doubles.
constexpr std::int64_t kMostScratch = std::int64_t{1} << 27;

struct Block {
  double* scratch;

  static EAVES_DEVICE std::int64_t member() { return threadIdx.x; }
  static EAVES_DEVICE std::int64_t size() { return kBlock; }
  static EAVES_DEVICE void wait() { __syncthreads(); }

  static EAVES_DEVICE double sum(double x) {
    return fold(x, [](double a, double b) { return a + b; });
  }
  static EAVES_DEVICE double highest(double x) {
    return fold(x, [](double a, double b) { return fmax(a, b); });
  }

  template <class Op>
  static EAVES_DEVICE double fold(double x, Op op) {
    EAVES_UNROLL
    for (int distance = 1; distance < kWarp; distance *= 2)
      x = op(x, __shfl_xor_sync(kWholeWarp, x, distance));
    if (threadIdx.x % kWarp == 0) shared<double>()[threadIdx.x / kWarp] = x;
    wait();
    x = shared<double>()[0];
    EAVES_UNROLL
    for (int warp = 1; warp < kBlock / kWarp; ++warp) x = op(x, shared<double>()[warp]);
    wait();
    return x;
  }
};

template <class Job>
EAVES_KERNEL(kBlock)
team_kernel(const __grid_constant__ Job job, double* scratch, std::int64_t teams) {
  Block team = {scratch + blockIdx.x * job.work.scratch};
  for (std::int64_t task = blockIdx.x; task < job.work.tasks; task += teams) {
    job(task, team);
    Block::wait();
  }
}

template <class Job>
void run(const Plan& plan, const Job& job) {
  const std::int64_t each = std::max<std::int64_t>(job.work.scratch, 1);
  const std::int64_t teams =
      std::min({job.work.tasks, kResidentThreads / kBlock, ceil_div(kMostScratch, each)});
  const Scratch scratch(plan, teams * each * static_cast<int>(sizeof(double)));
  launch(plan, team_kernel<Job>, {teams, kBlock, kBlock / kWarp * sizeof(double)}, job,
         scratch.get<double>(), teams);
}

const Register<CtcKernel, run<CtcKernel>> ctc_kernel;
const Register<PickKernel, run<PickKernel>> pick_kernel;
const Register<QuantizedAdamKernel, run<QuantizedAdamKernel>> adam_kernel;

}  // namespace
}  // namespace eaves::cuda
