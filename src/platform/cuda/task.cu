// The task kernels: a thread for each task.
#include "platform/cuda/runtime.h"
#include "platform/register.h"
#include "platform/tasks/all.h"

namespace eaves::cuda {
namespace {

template <class Body>
EAVES_KERNEL(kBlock)
task_kernel(const __grid_constant__ TaskKernel<Body> job) {
  if (thread_number() < job.count) job.body(thread_number());
}

template <class Body>
void run(const Plan& plan, const TaskKernel<Body>& job) {
  launch(plan, task_kernel<Body>, grid_for(job.count), job);
}

template <class Body>
using Registered = Register<TaskKernel<Body>, run<Body>>;

const tasks::All<Registered> registered;

}  // namespace
}  // namespace eaves::cuda
