// Which inputs each output of a resized axis reads.
#pragma once

#include "skeleton/window.h"

namespace eaves {

struct Resampling {
  enum Filter { nearest, nearest_exact, area, linear, cubic, lanczos };
  /// The first two are PyTorch's, and the others ONNX's.
  enum Coordinates {
    centres,
    corners,
    half_pixel,
    half_pixel_symmetric,
    pytorch_half_pixel,
    align_corners,
    asymmetric,
    tf_crop_and_resize,
  };
  enum Rounding { round_prefer_floor, round_prefer_ceil, floor, ceil };

  Filter filter;
  Coordinates coordinates;
  Rounding rounding = round_prefer_floor;
  bool antialias = false;
  bool exclude_outside = false;
  double cubic_coefficient = 0;
};

struct Stretch {
  std::int64_t from;
  std::int64_t to;
  double scale = 0;  ///< If it was given, rather than `to`.
  double start = 0;  ///< Of a crop, as a share of the axis.
  double end = 1;
};

struct Resampled {
  WindowAxis taps;
  /// How many outputs at each end lie outside a crop's image. The taps leave them out.
  std::int64_t before = 0;
  std::int64_t after = 0;
};

Resampled resample(int axis, const Stretch& stretch, const Resampling& how);

}  // namespace eaves
