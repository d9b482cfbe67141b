// The CUDA module's entry point, its memory, and copies to and from the host.
#include <map>
#include <mutex>

#include "eaves/error.h"
#include "platform/cuda/runtime.h"
#include "platform/optional_jobs.h"
#include "platform/register.h"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#error "eaves needs sm_80 or later"
#endif

namespace eaves::cuda {
namespace {

// The default pool gives all of its memory back at each synchronisation.
cudaMemPool_t pool_of(int device) {
  static std::mutex lock;
  static std::map<int, cudaMemPool_t> pools;
  const std::scoped_lock held(lock);
  cudaMemPool_t& pool = pools[device];
  if (pool != nullptr) return pool;
  cudaMemPoolProps properties = {};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = device;
  check(cudaMemPoolCreate(&pool, &properties));
  std::uint64_t kept_bytes = std::uint64_t{1} << 30;
  check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept_bytes));
  return pool;
}

void* allocate(std::size_t bytes, int device, void* stream) {
  const DeviceScope scope(device);
  void* memory = nullptr;
  const cudaError_t status = cudaMallocFromPoolAsync(
      &memory, std::max<std::size_t>(bytes, 1), pool_of(device), static_cast<cudaStream_t>(stream));
  if (status == cudaErrorMemoryAllocation) return cudaGetLastError(), nullptr;
  check(status);
  return memory;
}

void release(void* memory, int device, void* stream) {
  try {
    const DeviceScope scope(device);
    check(cudaFreeAsync(memory, static_cast<cudaStream_t>(stream)));
  } catch (const Error&) {  // The device has failed, or the program is ending. Its memory is gone.
  }
}

void synchronize(int device, void* stream) {
  const DeviceScope scope(device);
  check(cudaStreamSynchronize(static_cast<cudaStream_t>(stream)));
}

void transfer(const Plan& plan, const TransferKernel& /*job*/) {
  const DeviceScope scope(plan.device);
  const Operand& from = plan.in[0];
  const Operand& to = plan.out[0];
  const cudaMemcpyKind kind = from.on_host ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost;
  const std::int64_t row = plan.shape[0] * size_of(to.dtype);
  check(plan.shape[1] == 1 ? cudaMemcpyAsync(to.data, from.data, row, kind, stream_of(plan))
                           : cudaMemcpy2DAsync(to.data, to.stride[1], from.data, from.stride[1],
                                               row, plan.shape[1], kind, stream_of(plan)));
  synchronize(plan.device, plan.stream);
}

void report_memory(const Plan& plan, const MemoryKernel& job) {
  const DeviceScope scope(plan.device);
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total));
  *job.free = static_cast<std::int64_t>(free);
  *job.total = static_cast<std::int64_t>(total);
}

const Register<TransferKernel, transfer> transfers;
const Register<MemoryKernel, report_memory> reports;

}  // namespace
}  // namespace eaves::cuda

const eaves::Module* eaves_module() {
  eaves::this_module.allocate = eaves::cuda::allocate;
  eaves::this_module.release = eaves::cuda::release;
  eaves::this_module.synchronize = eaves::cuda::synchronize;
  return &eaves::this_module;
}
