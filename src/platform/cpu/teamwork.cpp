// The jobs of platform/teamwork.h. A team is one thread.
#include "platform/cpu/parallel.h"
#include "platform/cpu/transfer.h"
#include "platform/ctc.h"
#include "platform/pick.h"
#include "platform/quantized_adam.h"
#include "platform/register.h"

namespace eaves::cpu {
namespace {

struct Alone {
  double* scratch;

  static constexpr std::int64_t member() { return 0; }
  static constexpr std::int64_t size() { return 1; }
  static void wait() {}
  static double sum(double x) { return x; }
  static double highest(double x) { return x; }
};

template <class Job>
void run(const Plan& plan, const Job& shared) {
  parallel(plan, shared.work.tasks, shared.work.cost, [&](std::int64_t first, std::int64_t last) {
    const Job job = shared;  // A local copy, which the stores cannot alias.
    const Scratch scratch(job.work.scratch * sizeof(double), Scratch::uninitialised);
    Alone team = {scratch.get<double>()};
    for (std::int64_t task = first; task < last; ++task) job(task, team);
  });
}

const Register<CtcKernel, run<CtcKernel>> ctc_kernel;
const Register<PickKernel, run<PickKernel>> pick_kernel;
const Register<QuantizedAdamKernel, run<QuantizedAdamKernel>> adam_kernel;

}  // namespace
}  // namespace eaves::cpu
