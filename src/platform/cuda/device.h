// What the CUDA kernels share: launching, addressing, and exchange within a warp.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <stdexcept>
#include <string>

#include "math/convert.h"
#include "math/pack.h"
#include "math/single.h"
#include "platform/plan.h"

namespace eaves::cuda {

using math::Single;

inline constexpr int kWarp = 32;
inline constexpr int kBlock = 128;

/// A kernel's argument. Inputs on the host, which are single values, travel inside it.
struct Job {
  Plan plan;
  std::uint64_t values[kMaxInputs];

  explicit Job(const Plan& given) : plan(given), values() {
    for (int i = 0; i < plan.inputs; ++i) {
      if (plan.in[i].on_host) memcpy(&values[i], plan.in[i].data, size_of(plan.in[i].dtype));
    }
  }
};

inline void check(cudaError_t status) {
  if (status != cudaSuccess)
    throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

/// Makes a device current until the end of the scope.
class DeviceScope {
 public:
  explicit DeviceScope(int device) {
    check(cudaGetDevice(&previous_));
    check(cudaSetDevice(device));
  }
  ~DeviceScope() { cudaSetDevice(previous_); }
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  int previous_ = 0;
};

/// Runs `kernel(job, arguments...)` on the plan's device and stream. Kernels loop over their tasks,
/// so the grid may have fewer than `threads`.
template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Job, Parameters...), const Plan& plan, std::int64_t threads,
            Arguments... arguments) {
  const DeviceScope scope(plan.device);
  cudaLaunchConfig_t config = {};
  config.gridDim.x =
      static_cast<unsigned>(std::min<std::int64_t>((threads + kBlock - 1) / kBlock, 1 << 20));
  config.blockDim.x = kBlock;
  config.gridDim.y = config.gridDim.z = config.blockDim.y = config.blockDim.z = 1;
  config.stream = static_cast<cudaStream_t>(plan.stream);
  check(cudaLaunchKernelEx(&config, kernel, Job(plan), arguments...));
}

/// Calls `f` with a number of the plan's compute type.
template <bool Integers, class F>
void visit_compute(const Plan& plan, F f) {
  if (plan.compute == DType::float32) return f(Single<float>());
  if (plan.compute == DType::float64) return f(Single<double>());
  if constexpr (Integers) f(Single<std::int64_t>());
}

/// Calls f(task, lane) for each task, on a team of `size` neighbouring threads: 1, or a warp.
template <class F>
__device__ void for_each_task(std::int64_t tasks, int size, F f) {
  const std::int64_t self = std::int64_t{blockIdx.x} * kBlock + threadIdx.x;
  const std::int64_t teams = std::int64_t{gridDim.x} * kBlock / size;
  for (std::int64_t task = self / size; task < tasks; task += teams)
    f(task, static_cast<int>(self % size));
}

/// Byte offsets of every operand.
template <int Inputs, int Outputs>
struct Offsets {
  std::int64_t in[Inputs] = {};
  std::int64_t out[Outputs] = {};

  /// Moves to position `flat` of axes `first` to `last - 1`, and gives what is left of it.
  __device__ std::int64_t move(const Plan& plan, int first, int last, std::int64_t flat) {
    for (int axis = first; axis < last && flat != 0; ++axis) {
      const std::int64_t rest = flat < plan.shape[axis] ? 0 : flat / plan.shape[axis];
      const std::int64_t index = flat - rest * plan.shape[axis];
      for (int i = 0; i < Inputs; ++i) in[i] += index * plan.in[i].stride[axis];
      for (int k = 0; k < Outputs; ++k) out[k] += index * plan.out[k].stride[axis];
      flat = rest;
    }
    return flat;
  }

  /// The start of the fold that has position `kept` among all of them.
  __device__ void move_to_fold(const Plan& plan, std::int64_t kept) {
    move(plan, plan.inner + plan.folded, plan.rank, move(plan, 0, plan.inner, kept));
  }
};

// The common dtypes are inlined; the others share one function.

template <class T>
__device__ __noinline__ T load_any(const char* p, DType dtype) {
  return math::visit_storage(dtype, [&](auto type) {
    return math::convert<T>(*reinterpret_cast<const decltype(type)*>(p));
  });
}

template <class T>
__device__ __noinline__ void store_any(char* p, DType dtype, T x) {
  math::visit_storage(dtype, [&](auto type) {
    *reinterpret_cast<decltype(type)*>(p) = math::convert<decltype(type)>(x);
  });
}

template <class V>
__device__ V load(const Job& job, int input, std::int64_t offset) {
  const Operand& x = job.plan.in[input];
  const char* p = x.on_host ? reinterpret_cast<const char*>(&job.values[input]) : x.data + offset;
  if constexpr (std::is_same_v<V, Single<float>>) {
    if (x.dtype == DType::bfloat16) return widen(*reinterpret_cast<const math::BFloat16*>(p));
    if (x.dtype == DType::float32) return *reinterpret_cast<const float*>(p);
  }
  return load_any<typename V::Element>(p, x.dtype);
}

template <class V>
__device__ void store(const Operand& y, std::int64_t offset, V x) {
  if (y.data == nullptr) return;
  char* p = y.data + offset;
  if constexpr (std::is_same_v<V, Single<float>>) {
    if (y.dtype == DType::bfloat16) {
      *reinterpret_cast<math::BFloat16*>(p) = math::to_bfloat16(x.raw);
      return;
    }
    if (y.dtype == DType::float32) {
      *reinterpret_cast<float*>(p) = x.raw;
      return;
    }
  }
  store_any(p, y.dtype, x.raw);
}

/// The value of the lane whose number differs from this one's by the bit `distance`.
template <class T>
__device__ Single<T> partner(Single<T> x, int distance) {
  return __shfl_xor_sync(0xFFFFFFFFU, x.raw, distance);
}

/// Combines a warp's values with a commutative `op`. Every lane gets the same result.
template <class V, class Op>
__device__ V fold_warp(V x, Op op) {
  for (int distance = kWarp / 2; distance > 0; distance /= 2) x = op(x, partner(x, distance));
  return x;
}

/// What sums are accumulated in.
template <class V>
using Wide = std::conditional_t<std::is_integral_v<typename V::Element>, V, Single<double>>;

/// One thread folds a short run or one whose neighbours lie beside it; otherwise a warp does.
inline int fold_team(const Plan& plan) {
  return plan.inner_count() >= kWarp || plan.folded_count() < kWarp ? 1 : kWarp;
}

}  // namespace eaves::cuda
