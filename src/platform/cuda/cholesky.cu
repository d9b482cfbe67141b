// The Cholesky kernel, for the narrow panels between the skeleton's products: a warp for each
// diagonal block, and then a thread for each other row.
#include "platform/cuda/runtime.h"
#include "platform/library_jobs.h"
#include "platform/register.h"

namespace eaves::cuda {
namespace {

constexpr int kWidest = CholeskyKernel::kWidestOnGpu;
static_assert(kWidest == kWarp);

template <class T>
EAVES_DEVICE T* panel_of(const CholeskyKernel& job, std::int64_t item) {
  return static_cast<T*>(job.data) + (item * job.size + job.first) * job.size;
}

template <class T>
EAVES_KERNEL(kWarp)
block_kernel(CholeskyKernel job) {
  T* const block = panel_of<T>(job, blockIdx.x) + job.first;
  T* const factor = shared<T>();  // Column-major too.
  const int row = static_cast<int>(threadIdx.x);
  for (int j = 0; j < job.width; ++j) {
    T rest = row >= j && row < job.width ? block[j * job.size + row] : 0;
    for (int k = 0; k < j; ++k) rest -= factor[k * kWidest + row] * factor[k * kWidest + j];
    if (row == j) {
      factor[j * kWidest + j] = sqrt(rest);
      if (!(rest > 0)) job.failed[blockIdx.x] = std::int64_t{blockIdx.x} + 1;
    }
    __syncthreads();
    if (row != j) factor[j * kWidest + row] = row > j ? rest / factor[j * kWidest + j] : 0;
    __syncthreads();
    if (row < job.width) block[j * job.size + row] = factor[j * kWidest + row];
  }
}

// Only a panel of the full width has rows below its block.
template <class T>
EAVES_KERNEL(kBlock)
rows_kernel(CholeskyKernel job) {
  if (thread_number() >= job.count * job.size) return;
  T* const panel = panel_of<T>(job, thread_number() / job.size);
  const std::int64_t row = thread_number() % job.size;
  for (int j = 0; row < job.first && j < job.width; ++j) panel[j * job.size + row] = 0;
  if (row < job.first + job.width) return;
  T x[kWidest];
  EAVES_UNROLL
  for (int j = 0; j < kWidest; ++j) x[j] = panel[j * job.size + row];
  EAVES_UNROLL
  for (int j = 0; j < kWidest; ++j) {
    T* const column = panel + j * job.size;
    const T solved = x[j] / column[job.first + j];
    column[row] = solved;
    EAVES_UNROLL
    for (int k = j + 1; k < kWidest; ++k) x[k] -= solved * column[job.first + k];
  }
}

template <class T>
void factor(const Plan& plan, const CholeskyKernel& job) {
  launch(plan, block_kernel<T>, {job.count, kWarp, sizeof(T) * kWidest * kWidest}, job);
  if (job.width < job.size) launch(plan, rows_kernel<T>, grid_for(job.count * job.size), job);
}

void cholesky(const Plan& plan, const CholeskyKernel& job) {
  plan.compute == DType::float64 ? factor<double>(plan, job) : factor<float>(plan, job);
}

const Register<CholeskyKernel, cholesky> registered;

}  // namespace
}  // namespace eaves::cuda
