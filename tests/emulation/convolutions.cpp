// cuDNN's convolutions of channels-last float32, with its manual's rules for shapes and precision.
#include <cudnn.h>

#include <algorithm>
#include <bit>
#include <vector>

namespace emulation {
namespace {

constexpr std::size_t kWorkspaceBytes = 512;

cudnnStatus_t valid(bool ok) { return ok ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM; }

std::int64_t count_from(int axis, const Sizes& x) {
  std::int64_t count = 1;
  while (axis < 5) count *= x.sizes[axis++];
  return count;
}

struct Work {
  Unknown unknown;
  Sizes x;
  Filter w;
  Sizes y;
  Convolution how;
  float* data[3];

  // The default math may keep only TF32's bits.
  std::vector<double> read(Unknown which, const Sizes& shape) const {
    std::vector<double> values(count_from(0, shape));
    const std::uint32_t kept = how.math == CUDNN_FMA_MATH ? ~0U : ~0x1FFFU;
    for (std::size_t i = 0; i < values.size() && which != unknown; ++i)
      values[i] = std::bit_cast<float>(
          std::bit_cast<std::uint32_t>(data[static_cast<int>(which)][i]) & kept);
    return values;
  }

  // The pixel of the image that a tap of a position of the result meets, or -1.
  std::int64_t pixel_of(std::int64_t position, std::int64_t tap) const {
    std::int64_t pixel = position / count_from(2, y);
    for (int i = 0; i < 3; ++i) {
      const std::int64_t at = position / count_from(i + 3, y) % y.sizes[i + 2] * how.stride[i] -
                              how.padding[i] +
                              tap / count_from(i + 3, w) % w.sizes[i + 2] * how.dilation[i];
      if (at < 0 || at >= x.sizes[i + 2]) return -1;
      pixel = pixel * x.sizes[i + 2] + at;
    }
    return pixel;
  }

  // Its indices are within the vectors by construction, and checking each would take too long.
  __attribute__((no_sanitize("address", "alignment"))) void add_terms(double* image, double* weight,
                                                                      double& result) const {
    for (int c = 0; c < w.sizes[1]; ++c) {
      if (unknown == Unknown::result) result += image[c] * weight[c];
      if (unknown == Unknown::image) image[c] += result * weight[c];
      if (unknown == Unknown::weight) weight[c] += result * image[c];
    }
  }

  void operator()() const {
    std::vector<double> all[] = {read(Unknown::image, x), read(Unknown::weight, w),
                                 read(Unknown::result, y)};
    const std::int64_t taps = count_from(2, w);
    const std::int64_t outputs = y.sizes[1];
    for (std::int64_t position = 0; position < count_from(0, y) / outputs; ++position) {
      for (std::int64_t tap = 0; tap < taps; ++tap) {
        const std::int64_t pixel = pixel_of(position, tap);
        for (std::int64_t k = 0; k < outputs && pixel >= 0; ++k) {
          add_terms(&all[0][pixel * x.sizes[1] + k / (outputs / how.groups) * w.sizes[1]],
                    &all[1][(k * taps + tap) * w.sizes[1]], all[2][position * outputs + k]);
        }
      }
    }
    std::ranges::copy(all[static_cast<int>(unknown)], data[static_cast<int>(unknown)]);
  }
};

}  // namespace

cudnnStatus_t set_sizes(Sizes* to, int rank, const int* sizes) {
  if (rank < 4 || rank > 5 || *std::min_element(sizes, sizes + rank) < 1) return valid(false);
  std::copy_n(sizes, to->rank = rank, to->sizes);
  return valid(true);
}

cudnnStatus_t find_workspace(const Operands& operands, std::size_t* bytes) {
  const auto& [x, w, y, how] = operands;
  bool ok = x->rank == w->rank && x->rank == y->rank && x->sizes[0] == y->sizes[0] &&
            y->sizes[1] == w->sizes[0] && x->sizes[1] == w->sizes[1] * how->groups;
  for (int i = 0; i < 3; ++i) {
    const int room =
        x->sizes[i + 2] + 2 * how->padding[i] - (w->sizes[i + 2] - 1) * how->dilation[i] - 1;
    ok = ok && room >= 0 && y->sizes[i + 2] == room / how->stride[i] + 1;
  }
  if (ok && *std::max_element(how->dilation, how->dilation + 3) > 1)
    return CUDNN_STATUS_NOT_SUPPORTED;
  *bytes = kWorkspaceBytes;
  return valid(ok);
}

cudnnStatus_t convolve(const Convolver* handle, Unknown unknown, const Operands& operands,
                       const void* x, const void* w, const void* y, const void* alpha,
                       const void* beta, void* workspace, std::size_t bytes) {
  std::size_t needed = 0;
  if (const cudnnStatus_t status = find_workspace(operands, &needed)) return status;
  const auto floats = [](const void* p) { return static_cast<float*>(const_cast<void*>(p)); };
  if (bytes < needed || *floats(alpha) != 1 || *floats(beta) != 0) return valid(false);
  const Work work = {unknown,     *operands.x,   *operands.w,
                     *operands.y, *operands.how, {floats(x), floats(w), floats(y)}};
  return valid(enqueue(handle->stream, [=] { std::memset(workspace, 0, needed), work(); }) ==
               cudaSuccess);
}

}  // namespace emulation

cudnnStatus_t cudnnSetConvolutionNdDescriptor(cudnnConvolutionDescriptor_t how, int axes,
                                              const int* padding, const int* stride,
                                              const int* dilation, cudnnConvolutionMode_t /*mode*/,
                                              cudnnDataType_t /*type*/) {
  if (axes < 2 || axes > 3) return CUDNN_STATUS_BAD_PARAM;
  std::copy_n(padding, axes, how->padding);
  std::copy_n(stride, axes, how->stride);
  std::copy_n(dilation, axes, how->dilation);
  return CUDNN_STATUS_SUCCESS;
}
