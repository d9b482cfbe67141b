#pragma once

#include <cstdint>

#include "math/number.h"

namespace eaves {

/// The sliding windows along one axis.
struct Side {
  std::int64_t size;
  std::int64_t window;  ///< 0 for adaptive ones, which cover the axis as evenly as they can.
  std::int64_t stride;
  std::int64_t dilation;
  std::int64_t before;
  std::int64_t count = 1;

  EAVES_FN std::int64_t span() const { return (window - 1) * dilation + 1; }
  /// Where window `i` starts, which may be in the padding.
  EAVES_FN std::int64_t start(std::int64_t i) const { return i * stride - before; }

  /// Its taps within the image go from here, in steps of `dilation`, up to `end`.
  EAVES_FN std::int64_t begin(std::int64_t i) const {
    if (window == 0) return i * size / count;
    return start(i) >= 0 ? start(i) : (start(i) % dilation + dilation) % dilation;
  }
  EAVES_FN std::int64_t end(std::int64_t i) const {
    if (window == 0) return ((i + 1) * size - 1) / count + 1;
    return start(i) + span() < size ? start(i) + span() : size;
  }
};

}  // namespace eaves
