// A few pixels by a few filters stay in registers, while each tap's channels are read where they
// lie.
#include "platform/cpu/direct_convolution.h"

#include <array>
#include <vector>

#include "math/pack.h"
#include "platform/cpu/cursor.h"
#include "platform/cpu/parallel.h"
#include "platform/cpu/vector.h"

namespace eaves::cpu {
namespace {

using Job = ConvolutionKernel;

constexpr int kPixels = 6;
constexpr int kFilters = 2 * kLanes;
constexpr std::int64_t kCachedWeights = 48 * 1024;  // So many stay in L2.

// Innermost first, with the batch last.
struct Axes {
  explicit Axes(const Job& job) : rank(job.stride.size()) {
    for (int i = 0; i < rank; ++i) {
      const int own = rank - 1 - i;
      image[i] = job.shapes[Job::image][own + 2];
      kernel[i] = job.shapes[Job::weight][own + 2];
      result[i] = job.shapes[Job::result][own + 2];
      stride[i] = job.stride[own];
      padding[i] = job.padding[own];
      dilation[i] = job.dilation[own];
    }
    result[3] = job.shapes[Job::result][0];
  }

  std::int64_t taps() const { return kernel[0] * kernel[1] * kernel[2]; }
  std::int64_t pixels() const { return result[0] * result[1] * result[2] * result[3]; }

  int rank;
  std::int64_t image[3] = {1, 1, 1};
  std::int64_t kernel[3] = {1, 1, 1};
  std::int64_t result[4] = {1, 1, 1, 1};
  std::int64_t stride[3] = {1, 1, 1};
  std::int64_t padding[3] = {};
  std::int64_t dilation[3] = {1, 1, 1};
};

// One thread's work, with one group of filters packed at a time.
class Convolver {
 public:
  Convolver(const Job& job, const Axes& axes, std::int64_t group)
      : job_(job),
        axes_(axes),
        channels_(job.shapes[Job::image][1]),
        outputs_(job.shapes[Job::result][1]),
        depth_(channels_ * axes.taps()),
        group_(group),
        packed_(group * depth_ * sizeof(float), Scratch::uninitialised),
        zeros_(channels_ * sizeof(float)),
        sources_(axes.taps()) {}

  // From filter `first` on, as [blocks, taps, channels, kFilters].
  void pack(std::int64_t first) {
    first_ = first;
    const std::int64_t taps = axes_.taps();
    float* to = packed_.get<float>();
    for (std::int64_t k = first; k < std::min(first + group_, outputs_);
         k += kFilters, to += depth_ * kFilters) {
      const float* filters[kFilters];
      for (int j = 0; j < kFilters; ++j)
        filters[j] = static_cast<const float*>(job_.data[Job::weight]) +
                     std::min(k + j, outputs_ - 1) * depth_;
      for (std::int64_t c = 0; c < channels_; ++c) {
        for (std::int64_t tap = 0; tap < taps; ++tap) {
          for (int j = 0; j < kFilters; ++j)
            to[(tap * channels_ + c) * kFilters + j] = filters[j][c * taps + tap];
        }
      }
    }
  }

  void run(std::int64_t first, std::int64_t last) {
    Cursor at(axes_.result, 4);
    at.seek(first);
    for (std::int64_t pixel = first; pixel < last; pixel += kPixels) {
      const int count = static_cast<int>(std::min<std::int64_t>(kPixels, last - pixel));
      if (count == kPixels && lies_within_row(at.index(0))) {
        find_sources(at, [&](auto& rows, const float* source) EAVES_INLINE {
          rows[0] = source;
          for (int i = 1; i < kPixels && source != nullptr; ++i)
            rows[i] = source + i * axes_.stride[0] * channels_;
        });
        at.advance(kPixels);
      } else {
        for (int i = 0; i < kPixels; ++i) {
          find_sources(at, [&](auto& rows, const float* source) EAVES_INLINE {
            rows[i] = source != nullptr ? source : zeros_.get<float>();
          });
          if (pixel + i + 1 < last) at.advance(1);
        }
      }
      float* const to = static_cast<float*>(job_.data[Job::result]) + pixel * outputs_;
      for (std::int64_t k = first_; k < std::min(first_ + group_, outputs_); k += kFilters)
        multiply(to + k, packed_.get<float>() + (k - first_) * depth_, count,
                 std::min<std::int64_t>(kFilters, outputs_ - k));
    }
  }

 private:
  // Whether the pixels from this column on follow each other, and meet no padding at the sides.
  bool lies_within_row(std::int64_t column) const {
    const std::int64_t start = column * axes_.stride[0] - axes_.padding[0];
    const std::int64_t reach =
        (kPixels - 1) * axes_.stride[0] + (axes_.kernel[0] - 1) * axes_.dilation[0];
    return column + kPixels <= axes_.result[0] && start >= 0 && start + reach < axes_.image[0];
  }

  // Calls f(a tap's sources, this pixel's or else null) for each tap.
  template <class F>
  EAVES_FN void find_sources(const Cursor& at, F f) {
    const auto for_taps = [&](int axis, std::int64_t outer, auto next) EAVES_INLINE {
      std::int64_t place = at.index(axis) * axes_.stride[axis] - axes_.padding[axis];
      for (std::int64_t k = 0; k < axes_.kernel[axis]; ++k, place += axes_.dilation[axis])
        next(outer >= 0 && place >= 0 && place < axes_.image[axis]
                 ? outer * axes_.image[axis] + place
                 : -1);
    };
    const auto* image = static_cast<const float*>(job_.data[Job::image]);
    auto* source = sources_.data();
    for_taps(2, at.index(3), [&](std::int64_t plane) EAVES_INLINE {
      for_taps(1, plane, [&](std::int64_t row) EAVES_INLINE {
        for_taps(0, row, [&](std::int64_t place) EAVES_INLINE {
          f(*source++, place < 0 ? nullptr : image + place * channels_);
        });
      });
    });
  }

  __attribute__((noinline)) void multiply(float* to, const float* weights, int pixels,
                                          std::int64_t filters) const {
    FineLanes sums[kPixels][2];
    const auto each = [&](auto f) EAVES_INLINE {
      math::unrolled<kPixels>([&](auto i) EAVES_INLINE { f(i, 0), f(i, 1); });
    };
    each([&](int i, int j) EAVES_INLINE { sums[i][j] = 0; });
    const std::int64_t channels = channels_;
    for (const auto& rows : sources_) {
      if (rows[0] == nullptr) {  // All are padding.
        weights += channels * kFilters;
        continue;
      }
#pragma GCC unroll 2
      for (std::int64_t c = 0; c < channels; ++c, weights += kFilters) {
        const FineLanes pair[] = {FineLanes::load(weights), FineLanes::load(weights + kLanes)};
        prefetch<1>(weights, 1024);
        each([&](int i, int j) EAVES_INLINE {
          sums[i][j] = mul_add(FineLanes(rows[i][c]), pair[j], sums[i][j]);
        });
      }
    }
    if (pixels == kPixels && filters == kFilters)
      return each([&](int i, int j)
                      EAVES_INLINE { sums[i][j].store(to + i * outputs_ + j * kLanes); });
    float block[kPixels][kFilters];
    each([&](int i, int j) EAVES_INLINE { sums[i][j].store(block[i] + j * kLanes); });
    for (int i = 0; i < pixels; ++i) std::copy_n(block[i], filters, to + i * outputs_);
  }

  const Job& job_;
  const Axes& axes_;
  const std::int64_t channels_;
  const std::int64_t outputs_;
  const std::int64_t depth_;
  const std::int64_t group_;
  std::int64_t first_ = 0;
  Scratch packed_;
  Scratch zeros_;
  std::vector<std::array<const float*, kPixels>> sources_;
};

}  // namespace

bool try_direct_convolution(const Plan& plan, const ConvolutionKernel& job) {
  if (kLanes != 8 || job.unknown != Job::result || job.groups > 1) return false;
  const std::int64_t outputs = job.shapes[Job::result][1];
  const std::int64_t channels = job.shapes[Job::image][1];
  const Axes axes(job);
  if (std::min(outputs, channels) < 32 || axes.pixels() < 128) return false;
  const std::int64_t depth = channels * axes.taps();
  const std::int64_t groups =
      ceil_div(outputs, round_up(std::max<std::int64_t>(kCachedWeights / depth, 1), kFilters));
  const std::int64_t group = round_up(ceil_div(outputs, groups), kFilters);
  // A task is a block of pixels by a block of filters, but ranges are rounded to whole groups.
  const std::int64_t pixels = axes.pixels();
  const std::int64_t blocks = ceil_div(pixels, kPixels);
  const std::int64_t per_group = group / kFilters * blocks;
  const auto body = [&](std::int64_t first, std::int64_t last) {
    Convolver convolver(job, axes, group);
    for (std::int64_t g = first / per_group; g * per_group < last; ++g) {
      const std::int64_t size = ceil_div(std::min(group, outputs - g * group), kFilters);
      const auto pixel_of = [&](std::int64_t task) {
        return std::clamp<std::int64_t>((task - g * per_group) / size * kPixels, 0, pixels);
      };
      convolver.pack(g * group);
      convolver.run(pixel_of(first), pixel_of(last));
    }
  };
  parallel(plan, ceil_div(outputs, kFilters) * blocks, pixels * outputs * depth / 16, body,
           Sharing::once);
  return true;
}

}  // namespace eaves::cpu
