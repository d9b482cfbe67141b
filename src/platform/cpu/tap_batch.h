// The taps of a batch of the sampler's samples, worked out a vector of samples at a time.
#pragma once

#include "platform/tasks/sampler.h"

namespace eaves::cpu {

template <class T, int Count>
struct VectorOf {
  using Type [[gnu::vector_size(sizeof(T) * Count)]] = T;
};

/// The compiler's own, for widths and types that lanes.h lacks.
template <class T, int Count>
using Vector = typename VectorOf<T, Count>::Type;

class TapBatch {
 public:
  static constexpr int kSize = 64;
  static constexpr int kMostTaps = 64;

  explicit TapBatch(const tasks::Samples& all)
      : all_(all), taps_(1 << static_cast<int>(all.filter) * all.axes) {}

  int taps() const { return taps_; }

  /// Finds `pixels` for `count` samples of a run, from `first` on.
  void locate(std::int64_t run, std::int64_t first, int count);

  /// Each sets `shares` for those samples: for their values, their tangents along the moves, or
  /// their slopes along a coordinate, or past the last, along the weight.
  void weigh();
  void weigh_moves();
  void weigh_slope(int axis);

  /// A tap outside the image has the pixel after the last.
  alignas(64) std::int32_t pixels[kMostTaps][kSize];
  alignas(64) float shares[kMostTaps][kSize];

 private:
  struct AxisTaps {
    alignas(64) std::int32_t pixels[4][kSize];
    float weights[4][kSize];
    float slopes[4][kSize];
  };

  template <tasks::Filter Filter, tasks::Border Border>
  static void find_taps(AxisTaps& taps, const double* coordinates, tasks::Ruler ruler, int count);

  void read_coordinates(double* to, int axis) const;
  void read(float* to, const Table& from, std::int64_t row) const;

  /// Sets `to[tap]` to `factors` times the axes' weights, with slopes for those of `sloped`.
  void multiply(float (*to)[kSize], const float* factors, int sloped) const;

  const tasks::Samples& all_;
  int taps_;
  std::int64_t run_ = 0;
  std::int64_t first_ = 0;
  int count_ = 0;
  alignas(64) float weights_[kSize] = {};
  AxisTaps axes_[3] = {};
};

}  // namespace eaves::cpu
