#include "platform/cuda/runtime.h"

#include <cstring>
#include <string>

#include "eaves/error.h"

namespace eaves::cuda {
namespace {

// Beyond this, one copy from pageable memory is faster than a launch for each parcel.
constexpr std::int64_t kMostInParcels = 256 << 10;

template <int Bytes>
struct Parcel {
  uint4 items[Bytes / sizeof(uint4)];
};

template <int Bytes>
EAVES_KERNEL(kBlock)
unpack_kernel(const __grid_constant__ Parcel<Bytes> parcel, uint4* to, int count) {
  const std::int64_t i = thread_number();
  if (i < count) to[i] = parcel.items[i];
}

// A launch copies its arguments at once, and a graph keeps them.
template <int Bytes>
void send_parcels(const Plan& plan, char* to, const char* from, std::int64_t bytes) {
  Parcel<Bytes> parcel = {};
  for (std::int64_t done = 0; done < bytes; done += Bytes) {
    const std::int64_t size = std::min<std::int64_t>(Bytes, bytes - done);
    const auto count = static_cast<int>(ceil_div(size, sizeof(uint4)));
    std::memcpy(parcel.items, from + done, size);
    launch(plan, unpack_kernel<Bytes>, grid_for(count), parcel, reinterpret_cast<uint4*>(to + done),
           count);
  }
}

bool is_capturing(const Plan& plan) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream_of(plan), &status));
  return status != cudaStreamCaptureStatusNone;
}

}  // namespace

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Clears it, unless it is of the lasting kind.
  std::string message = std::string("CUDA: ") + cudaGetErrorString(status);
  if (status == cudaErrorAssert) message += "; an earlier call's bad value is on standard output";
  throw Error(status == cudaErrorMemoryAllocation ? Error::Kind::memory : Error::Kind::device,
              message);
}

DeviceScope::DeviceScope(int device) : device_(device) {
  check(cudaGetDevice(&previous_));
  if (device != previous_) check(cudaSetDevice(device));
}

DeviceScope::~DeviceScope() {
  if (device_ != previous_) cudaSetDevice(previous_);
}

unsigned checked_blocks(std::int64_t blocks) {
  if (blocks <= INT32_MAX) return static_cast<unsigned>(blocks);
  throw Error(Error::Kind::unsupported, "CUDA: the work needs more than 2^31 blocks");
}

cudaLaunchConfig_t launch_config(const Plan& plan, Grid grid) {
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(checked_blocks(grid.blocks));
  config.blockDim = dim3(grid.threads);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = stream_of(plan);
  return config;
}

void clear(const Plan& plan, void* memory, std::int64_t bytes) {
  const DeviceScope scope(plan.device);
  check(cudaMemsetAsync(memory, 0, bytes, stream_of(plan)));
}

Scratch upload(const Plan& plan, const void* data, std::int64_t bytes) {
  const DeviceScope scope(plan.device);
  Scratch copy(plan, round_up(bytes, sizeof(uint4)));
  const auto* from = static_cast<const char*>(data);
  if (bytes <= 2048) {
    send_parcels<2048>(plan, copy.get(), from, bytes);
  } else if (bytes <= kMostInParcels || is_capturing(plan)) {
    send_parcels<kMostArgumentBytes>(plan, copy.get(), from, bytes);
  } else {
    check(cudaMemcpyAsync(copy.get(), from, bytes, cudaMemcpyHostToDevice, stream_of(plan)));
  }
  return copy;
}

ResidentPlan::ResidentPlan(const Plan& given) : Plan(given) {
  for (int i = 0; i < inputs; ++i) {
    if (!in[i].on_host) continue;
    values_[i] = upload(given, in[i].data, size_of(in[i].dtype));
    in[i].data = values_[i].get();
    in[i].on_host = false;
  }
}

Plan plan_beside(const Plan& plan) {
  Plan other = {};
  other.divisor = 1;
  other.device = plan.device;
  other.stream = plan.stream;
  other.site = plan.site;
  other.scratch = plan.scratch;
  return other;
}

}  // namespace eaves::cuda
