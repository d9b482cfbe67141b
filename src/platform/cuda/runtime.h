// What the CUDA kernels need of the host: launches, scratch and errors. Nothing here waits for the
// device or keeps a pointer to host memory, so that all of it can be captured in a graph.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <memory>

#include "math/number.h"
#include "platform/plan.h"

#ifdef __CUDACC__
#define EAVES_UNROLL _Pragma("unroll")
#define EAVES_ROLLED _Pragma("unroll 1")
#define EAVES_OUTLINED __device__ __noinline__
#else
#define EAVES_UNROLL
#define EAVES_ROLLED
#define EAVES_OUTLINED
#endif
#define EAVES_DEVICE __device__ __forceinline__

// Without the second bound, ptxas spills a few registers wherever that fits one more block.
#define EAVES_KERNEL(threads) __global__ void __launch_bounds__(threads, 1)

namespace eaves::cuda {

inline constexpr int kWarp = 32;
inline constexpr unsigned kWholeWarp = 0xFFFFFFFF;
inline constexpr int kBlock = 128;

/// For a list in a launch's arguments, which may have 32,764 bytes in all.
inline constexpr int kMostArgumentBytes = 32000;

/// About as many threads as a large GPU holds at once. It is no property of the device, so that
/// sums have the same bits on all of them.
inline constexpr std::int64_t kResidentThreads = 1 << 18;

/// Throws an Error unless it is a success.
void check(cudaError_t status);

inline cudaStream_t stream_of(const Plan& plan) { return static_cast<cudaStream_t>(plan.stream); }

/// Makes a device current until the end of the scope.
class DeviceScope {
 public:
  explicit DeviceScope(int device);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  int device_;
  int previous_ = 0;
};

struct Grid {
  std::int64_t blocks;
  int threads = kBlock;
  std::size_t shared_bytes = 0;
};

inline Grid grid_for(std::int64_t threads) { return {ceil_div(threads, kBlock)}; }

/// Throws if a launch cannot have so many.
unsigned checked_blocks(std::int64_t blocks);

cudaLaunchConfig_t launch_config(const Plan& plan, Grid grid);

template <class... Parameters, class... Arguments>
void launch(const Plan& plan, void (*kernel)(Parameters...), Grid grid,
            const Arguments&... arguments) {
  const DeviceScope scope(plan.device);
  const cudaLaunchConfig_t config = launch_config(plan, grid);
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

/// The thread's number in a grid of kBlock threads a block.
EAVES_DEVICE std::int64_t thread_number() {
  return std::int64_t{blockIdx.x} * kBlock + threadIdx.x;
}

extern __shared__ uint4 shared_memory[];

/// The block's `Grid::shared_bytes`.
template <class T>
EAVES_DEVICE T* shared() {
  return reinterpret_cast<T*>(shared_memory);
}

/// Device memory for the launches that are made while it lives.
class Scratch {
 public:
  Scratch() = default;
  Scratch(const Plan& plan, std::int64_t bytes) : memory_(plan.scratch(bytes, plan.device)) {}

  template <class T = char>
  T* get() const {
    return static_cast<T*>(memory_.get());
  }

 private:
  std::shared_ptr<void> memory_;
};

void clear(const Plan& plan, void* memory, std::int64_t bytes);

/// A copy of host memory, which is free to change as soon as this returns.
Scratch upload(const Plan& plan, const void* data, std::int64_t bytes);

/// A plan whose inputs are all on the device, for kernels that move elements bit for bit.
struct ResidentPlan : Plan {
  explicit ResidentPlan(const Plan& given);

 private:
  Scratch values_[kMaxInputs];
};

/// A plan without axes or operands, for more work on the same stream.
Plan plan_beside(const Plan& plan);

}  // namespace eaves::cuda
