// Stands in for CUDA, so that the host's compiler can build the real kernel sources. Threads are
// fibers (threads.cpp), and streams are queues that run when something waits for them
// (streams.cpp).
#pragma once

#include <math.h>  // NOLINT(*-deprecated-headers): CUDA has these functions in the global namespace

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <tuple>
#include <utility>

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names
#define __host__
#define __device__
#define __global__
#define __shared__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)

struct dim3 {
  unsigned x;
  dim3(unsigned size = 1) : x(size) {}
};

struct alignas(8) uint2 {
  unsigned x, y;
};

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

inline uint2 make_uint2(unsigned x, unsigned y) { return {x, y}; }
inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }
inline int min(int a, int b) { return a < b ? a : b; }
inline int atomicExch(int* p, int value) { return std::exchange(*p, value); }
template <class T>
T atomicAdd(T* p, T value) {
  return std::exchange(*p, *p + value);
}
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return std::uint64_t{a} * b >> 32; }
inline std::uint64_t __umul64hi(std::uint64_t a, std::uint64_t b) {
  return __uint128_t{a} * b >> 64;
}

inline void* __cvta_global_to_generic(std::size_t address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

extern dim3 threadIdx;
extern dim3 blockIdx;
extern dim3 blockDim;

void __syncthreads();

namespace emulation {

/// Waits for the whole warp, and gives what each of its lanes offered.
const std::uint64_t* exchange(unsigned mask, std::uint64_t offer);

template <class T>
T value_of_lane(unsigned mask, T x, unsigned lane) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, &x, sizeof x);
  std::memcpy(&x, exchange(mask, bits) + lane, sizeof x);
  return x;
}

/// The tensor cores' mma.m16n8k8. Operands lose their low 13 bits, and sums are cut off.
void multiply_tf32(float (&c)[4], const unsigned (&a)[4], const unsigned (&b)[2]);

/// Lets a kernel have more than the default of shared memory.
void allow_shared(const void* kernel, std::size_t bytes);
std::size_t allowed_shared(const void* kernel);

}  // namespace emulation

template <class T>
T __shfl_xor_sync(unsigned mask, T x, int distance) {
  return emulation::value_of_lane(mask, x, (threadIdx.x ^ distance) % 32);
}

inline unsigned __ballot_sync(unsigned mask, bool vote) {
  const std::uint64_t* votes = emulation::exchange(mask, vote ? 1 : 0);
  unsigned all = 0;
  for (int lane = 0; lane < 32; ++lane) all |= votes[lane] << lane;
  return all;
}
// NOLINTEND(bugprone-reserved-identifier)

enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidValue,
  cudaErrorMemoryAllocation,
  cudaErrorAssert,
  cudaErrorStreamCaptureUnsupported
};
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive };
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
enum { cudaMemAllocationTypePinned, cudaMemLocationTypeDevice, cudaMemPoolAttrReleaseThreshold };

using cudaStream_t = struct CUstream_st*;
using cudaMemPool_t = void*;

struct cudaMemPoolProps {
  int allocType;
  struct {
    int type;
    int id;
  } location;
};

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  std::size_t dynamicSmemBytes;
  cudaStream_t stream;
};

const char* cudaGetErrorString(cudaError_t status);
cudaError_t cudaGetLastError();
cudaError_t cudaGetDevice(int* device);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status);
cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties);
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, int attribute, void* value);
cudaError_t cudaMallocFromPoolAsync(void** memory, std::size_t bytes, cudaMemPool_t pool,
                                    cudaStream_t stream);
cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream);
cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total);
cudaError_t cudaMemsetAsync(void* memory, int value, std::size_t bytes, cudaStream_t stream);
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream);
cudaError_t cudaMemcpy2DAsync(void* to, std::size_t to_pitch, const void* from,
                              std::size_t from_pitch, std::size_t width, std::size_t height,
                              cudaMemcpyKind kind, cudaStream_t stream);

namespace emulation {

/// Queues one launch, or a library's work.
cudaError_t enqueue(cudaStream_t stream, std::function<void()> work);
cudaError_t enqueue_grid(const cudaLaunchConfig_t& config, std::function<void()> thread);

}  // namespace emulation

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, cudaFuncAttribute /*attribute*/, int bytes) {
  emulation::allow_shared(reinterpret_cast<const void*>(kernel), bytes);
  return cudaSuccess;
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  static_assert((sizeof(Parameters) + ...) <= 32764);  // NOLINT(bugprone-sizeof-expression)
  if (config->dynamicSmemBytes > emulation::allowed_shared(reinterpret_cast<const void*>(kernel)))
    return cudaErrorInvalidValue;
  return emulation::enqueue_grid(
      *config,
      [kernel, copies = std::tuple<Parameters...>(arguments...)] { std::apply(kernel, copies); });
}
