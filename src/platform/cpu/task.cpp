// The task kernels.
#include "platform/cpu/parallel.h"
#include "platform/register.h"
#include "platform/tasks/all.h"

namespace eaves::cpu {
namespace {

template <class Body>
void run(const Plan& plan, const TaskKernel<Body>& job) {
  parallel(plan, job.count, job.count * job.cost, [&](std::int64_t first, std::int64_t last) {
    const Body body = job.body;  // Nothing that it writes can then change it.
    for (std::int64_t task = first; task < last; ++task) body(task);
  });
}

template <class Body>
using Registered = Register<TaskKernel<Body>, run<Body>>;

const tasks::All<Registered> registered;

}  // namespace
}  // namespace eaves::cpu
