// Streams, memory and graphs. Work waits in its stream until something synchronises, so a kernel
// that keeps a pointer to host memory finds it gone, and so does a host that reads results early.
#include <cstdlib>
#include <map>
#include <mutex>
#include <vector>

#include "hooks.h"
#include "threads.h"

namespace {

using Queue = std::vector<std::function<void()>>;

std::recursive_mutex lock;
std::map<cudaStream_t, Queue> queues;
cudaStream_t captured = nullptr;
bool capturing = false;
Queue graph;
bool failed = false;
thread_local int current_device = 0;
EmulationCounts counts;

bool is_captured(cudaStream_t stream) { return capturing && stream == captured; }

cudaError_t push(cudaStream_t stream, std::function<void()> work) {
  const std::scoped_lock held(lock);
  if (failed) return cudaErrorAssert;
  counts.stream = reinterpret_cast<std::uintptr_t>(stream);
  counts.device = current_device;
  (is_captured(stream) ? graph : queues[stream]).push_back(std::move(work));
  return cudaSuccess;
}

cudaError_t run(const Queue& queue) {
  for (const auto& work : queue) {
    if (!failed) work();
  }
  return failed ? cudaErrorAssert : cudaSuccess;
}

}  // namespace

namespace emulation {

cudaError_t enqueue(cudaStream_t stream, std::function<void()> work) {
  const std::scoped_lock held(lock);
  ++counts.launches;
  return push(stream, std::move(work));
}

cudaError_t enqueue_grid(const cudaLaunchConfig_t& config, std::function<void()> thread) {
  const unsigned threads = config.blockDim.x;
  if (config.gridDim.x == 0 || threads == 0 || threads > kMostThreads || threads % 32 != 0 ||
      config.dynamicSmemBytes > kSharedBytes) {
    return cudaErrorInvalidValue;
  }
  return enqueue(config.stream,
                 [config, thread = std::move(thread)] { failed = !run_grid(config, thread); });
}

}  // namespace emulation

const char* cudaGetErrorString(cudaError_t status) {
  constexpr const char* kTexts[] = {"no error", "invalid argument", "out of memory",
                                    "device-side assert triggered",
                                    "operation not permitted when stream is capturing"};
  return kTexts[status];
}

cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaGetDevice(int* device) { return *device = current_device, cudaSuccess; }
cudaError_t cudaSetDevice(int device) { return current_device = device, cudaSuccess; }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const std::scoped_lock held(lock);
  if (is_captured(stream)) return cudaErrorStreamCaptureUnsupported;
  ++counts.waits;
  return run(std::exchange(queues[stream], {}));
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  *status = is_captured(stream) ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* /*properties*/) {
  return *pool = pool, cudaSuccess;
}
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t /*pool*/, int /*attribute*/, void* /*value*/) {
  return cudaSuccess;
}

cudaError_t cudaMallocFromPoolAsync(void** memory, std::size_t bytes, cudaMemPool_t /*pool*/,
                                    cudaStream_t /*stream*/) {
  if (posix_memalign(memory, 256, bytes) != 0) return cudaErrorMemoryAllocation;
  std::memset(*memory, 0xFF, bytes);
  ++counts.allocations;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  *total = std::size_t{4} << 30;
  *free = *total / 2;
  return cudaSuccess;
}

// A graph keeps its memory until it is destroyed.
cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) {
  return push(stream, [owner = std::shared_ptr<void>(memory, std::free)] {});
}

cudaError_t cudaMemsetAsync(void* memory, int value, std::size_t bytes, cudaStream_t stream) {
  return push(stream, [=] { std::memset(memory, value, bytes); });
}

// Pageable memory is read at once, except by a graph, which reads it at each replay.
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  if (kind == cudaMemcpyDeviceToHost || is_captured(stream))
    return push(stream, [=] { std::memcpy(to, from, bytes); });
  const auto* first = static_cast<const char*>(from);
  return push(stream, [to, staged = std::vector(first, first + bytes)] {
    std::memcpy(to, staged.data(), staged.size());
  });
}

cudaError_t cudaMemcpy2DAsync(void* to, std::size_t to_pitch, const void* from,
                              std::size_t from_pitch, std::size_t width, std::size_t height,
                              cudaMemcpyKind /*kind*/, cudaStream_t stream) {
  if (width > to_pitch || width > from_pitch) return cudaErrorInvalidValue;
  return push(stream, [=] {
    for (std::size_t i = 0; i < height; ++i)
      std::memcpy(static_cast<char*>(to) + i * to_pitch,
                  static_cast<const char*>(from) + i * from_pitch, width);
  });
}

const EmulationCounts* emulation_counts() { return &counts; }

bool emulation_finish(void* stream) {
  const std::scoped_lock held(lock);
  return run(std::exchange(queues[static_cast<cudaStream_t>(stream)], {})) == cudaSuccess;
}

void emulation_capture(void* stream, bool on) {
  if (on) graph.clear();
  captured = static_cast<cudaStream_t>(stream);
  capturing = on;
}

bool emulation_replay() { return run(graph) == cudaSuccess; }
