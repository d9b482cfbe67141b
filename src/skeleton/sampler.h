// The sampler skeleton: images read at any positions. See platform/tasks/sampler.h for the terms.
#pragma once

#include "platform/tasks/sampler.h"
#include "skeleton/named.h"

namespace eaves {

using tasks::Border;
using tasks::Filter;

struct Sampler {
  /// Coordinates count pixels, or run from -1 to 1: between the image's edges, or between the
  /// centres of its corners.
  enum Units { pixels, edges, corners };

  Filter filter;
  Border border;
  DType dtype;  ///< Of the result.
  Units units = pixels;
  bool innermost_first = true;  ///< The order of a sample's coordinates.
  std::int64_t repeats = 1;
  Tensor owners = {};  ///< Contiguous int64, in range.
  /// Contiguous `tasks::Frame`s, each of `cells` points, in place of coordinates and weights.
  Tensor frames = {};
  Dims cells = {};
};

/// `[runs, channels, points]`, rounded once, from `x`: `[images, channels]` and one to three axes
/// that are not empty. `coordinates` is `[runs, points * repeats, axes]`. `weights` lacks its last
/// axis, and may be left out. All three have derivatives.
Tensor sample(const Named& x, const Named& coordinates, const Named& weights, const Sampler& how,
              Site site);

}  // namespace eaves
