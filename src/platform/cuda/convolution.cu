// The convolution kernel: cuDNN, with algorithms that repeat their bits and multiply directly.
#include <cudnn.h>

#include <array>
#include <functional>
#include <map>
#include <mutex>
#include <numeric>
#include <string>

#include "eaves/error.h"
#include "platform/cuda/runtime.h"
#include "platform/optional_jobs.h"
#include "platform/register.h"

namespace eaves::cuda {
namespace {

using Job = ConvolutionKernel;

constexpr std::size_t kMostWorkspace = 1 << 30;

void check(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  throw Error(status == CUDNN_STATUS_ALLOC_FAILED ? Error::Kind::memory : Error::Kind::device,
              std::string("cuDNN: ") + cudnnGetErrorString(status));
}

// Version 9 has a range of codes for it.
bool is_unsupported(cudnnStatus_t status) {
  return status >= CUDNN_STATUS_NOT_SUPPORTED && status < CUDNN_STATUS_NOT_SUPPORTED + 1000;
}

// A device's handle, which serves one thread at a time.
class Handle {
 public:
  explicit Handle(const Plan& plan) : scope_(plan.device), held_(lock()) {
    static auto& handles = *new std::map<int, cudnnHandle_t>;
    cudnnHandle_t& kept = handles[plan.device];
    if (kept == nullptr) check(cudnnCreate(&kept));
    check(cudnnSetStream(handle_ = kept, stream_of(plan)));
  }

  operator cudnnHandle_t() const { return handle_; }

 private:
  static std::mutex& lock() {
    static std::mutex one;
    return one;
  }

  DeviceScope scope_;
  std::scoped_lock<std::mutex> held_;
  cudnnHandle_t handle_ = nullptr;
};

template <class T>
auto made(cudnnStatus_t (*create)(T**), cudnnStatus_t (*destroy)(T*)) {
  T* descriptor = nullptr;
  check(create(&descriptor));
  return std::shared_ptr<T>(descriptor, destroy);
}

// The library has no convolution of one axis, which gets a second after it.
std::array<int, 5> with_filler(const Dims& dims, int filler) {
  std::array<int, 5> all = {filler, filler, filler, filler, filler};
  std::copy(dims.begin(), dims.end(), all.begin());
  return all;
}

// All three tensors are channels-last.
class Problem {
 public:
  explicit Problem(const Job& job) : unknown_(job.unknown) {
    const int axes = std::max(job.stride.size(), 2);
    for (const auto& [role, tensor] : {std::pair(Job::image, x_.get()), {Job::result, y_.get()}}) {
      check(cudnnSetTensorNdDescriptorEx(tensor, CUDNN_TENSOR_NHWC, CUDNN_DATA_FLOAT, axes + 2,
                                         with_filler(job.shapes[role], 1).data()));
    }
    check(cudnnSetFilterNdDescriptor(w_.get(), CUDNN_DATA_FLOAT, CUDNN_TENSOR_NHWC, axes + 2,
                                     with_filler(job.shapes[Job::weight], 1).data()));
    check(cudnnSetConvolutionNdDescriptor(
        how_.get(), axes, with_filler(job.padding, 0).data(), with_filler(job.stride, 1).data(),
        with_filler(job.dilation, 1).data(), CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
    check(cudnnSetConvolutionGroupCount(how_.get(), static_cast<int>(job.groups)));
    // The default allows TF32, which holds what came from 16 bits exactly.
    check(cudnnSetConvolutionMathType(how_.get(),
                                      job.is_narrow ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH));
  }

  cudnnStatus_t find_workspace(cudnnHandle_t handle, std::size_t* bytes) const {
    if (unknown_ == Job::result) {
      return cudnnGetConvolutionForwardWorkspaceSize(handle, x_.get(), w_.get(), how_.get(),
                                                     y_.get(), kForward, bytes);
    }
    if (unknown_ == Job::image) {
      return cudnnGetConvolutionBackwardDataWorkspaceSize(handle, w_.get(), y_.get(), how_.get(),
                                                          x_.get(), kData, bytes);
    }
    return cudnnGetConvolutionBackwardFilterWorkspaceSize(handle, x_.get(), y_.get(), how_.get(),
                                                          w_.get(), kFilter, bytes);
  }

  cudnnStatus_t run(cudnnHandle_t handle, void* x, void* w, void* y, void* workspace,
                    std::size_t bytes) const {
    const float one = 1;
    const float zero = 0;
    if (unknown_ == Job::result) {
      return cudnnConvolutionForward(handle, &one, x_.get(), x, w_.get(), w, how_.get(), kForward,
                                     workspace, bytes, &zero, y_.get(), y);
    }
    if (unknown_ == Job::image) {
      return cudnnConvolutionBackwardData(handle, &one, w_.get(), w, y_.get(), y, how_.get(), kData,
                                          workspace, bytes, &zero, x_.get(), x);
    }
    return cudnnConvolutionBackwardFilter(handle, &one, x_.get(), x, y_.get(), y, how_.get(),
                                          kFilter, workspace, bytes, &zero, w_.get(), w);
  }

 private:
  static constexpr auto kForward = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
  static constexpr auto kData = CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
  static constexpr auto kFilter = CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1;

  template <class Descriptor>
  using Owned = std::shared_ptr<std::remove_pointer_t<Descriptor>>;

  Job::Role unknown_;
  Owned<cudnnTensorDescriptor_t> x_ =
      made(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  Owned<cudnnTensorDescriptor_t> y_ =
      made(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  Owned<cudnnFilterDescriptor_t> w_ =
      made(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor);
  Owned<cudnnConvolutionDescriptor_t> how_ =
      made(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor);
};

// Transposes each of the matrices that make up `count` values.
EAVES_KERNEL(kBlock)
turn_kernel(float* to, const float* from, int count, int rows, int columns) {
  if (thread_number() >= count) return;
  const auto i = static_cast<int>(thread_number());
  const int within = i % (rows * columns);
  to[i] = from[i - within + within % rows * columns + within / rows];
}

void convolve(const Plan& plan, const Job& job) {
  // It counts elements in 32 bits, and its kernels want aligned tensors.
  std::array<std::int64_t, 3> counts = {};
  for (const Job::Role role : {Job::image, Job::weight, Job::result}) {
    const Dims& shape = job.shapes[role];
    counts[role] = std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies{});
    const bool is_aligned =
        role == Job::weight || reinterpret_cast<std::uintptr_t>(job.data[role]) % 16 == 0;
    if (counts[role] >= 1 << 30 || !is_aligned) return;
  }
  const Dims& filters = job.shapes[Job::weight];
  for (int i = 0; i < job.stride.size(); ++i) {
    const std::int64_t reach = (filters[i + 2] - 1) * job.dilation[i];
    if (job.padding[i] > reach || std::max({reach, job.stride[i], job.dilation[i]}) >= 1 << 16)
      return;
    // A transposed convolution's output padding may leave room for more than the result has.
    const std::int64_t room = job.shapes[Job::image][i + 2] + 2 * job.padding[i] - reach - 1;
    if (job.shapes[Job::result][i + 2] != room / job.stride[i] + 1) return;
  }
  const Problem problem(job);
  std::size_t bytes = 0;
  cudnnStatus_t status = problem.find_workspace(Handle(plan), &bytes);
  if (is_unsupported(status) || bytes > kMostWorkspace) return;
  check(status);

  // An allocator may wait for Python, so it is not called while the handle is held.
  const auto count = static_cast<int>(counts[Job::weight]);
  const auto channels = static_cast<int>(filters[1]);
  const auto taps = static_cast<int>(count / (filters[0] * channels));
  const Scratch workspace(plan, std::max<std::int64_t>(static_cast<std::int64_t>(bytes), 1));
  const Scratch turned(plan, count * std::int64_t{sizeof(float)});
  auto* const weight = static_cast<float*>(job.data[Job::weight]);
  if (job.unknown != Job::weight)
    launch(plan, turn_kernel, grid_for(count), turned.get<float>(), weight, count, channels, taps);
  status = problem.run(Handle(plan), job.data[Job::image], turned.get(), job.data[Job::result],
                       workspace.get(), bytes);
  if (is_unsupported(status)) return;
  check(status);
  if (job.unknown == Job::weight)
    launch(plan, turn_kernel, grid_for(count), weight, turned.get<float>(), count, taps, channels);
  *job.done = true;
}

const Register<Job, convolve> registered;

}  // namespace
}  // namespace eaves::cuda
