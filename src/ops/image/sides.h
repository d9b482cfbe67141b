// Where sliding windows lie.
#pragma once

#include "ops/operator.h"

namespace eaves {

/// The windows along one axis.
struct Side {
  std::int64_t size;
  std::int64_t window;
  std::int64_t stride;
  std::int64_t dilation;
  std::int64_t before;
  std::int64_t count = 1;

  EAVES_FN std::int64_t span() const { return (window - 1) * dilation + 1; }
  /// Where window `i` starts, which may be in the padding.
  EAVES_FN std::int64_t start(std::int64_t i) const { return i * stride - before; }

  /// Its taps within the image go from here, in steps of `dilation`, up to `end`.
  EAVES_FN std::int64_t begin(std::int64_t i) const {
    return start(i) >= 0 ? start(i) : (start(i) % dilation + dilation) % dilation;
  }
  EAVES_FN std::int64_t end(std::int64_t i) const {
    return start(i) + span() < size ? start(i) + span() : size;
  }

  /// How far the first window can slide, given the padding after the image.
  std::int64_t room(std::int64_t after, std::int64_t slack, std::string_view argument,
                    Site site) const {
    const std::int64_t padded = before + size + after;
    require(span() <= padded + slack, argument, "a window that fits in " + text(padded), span(),
            site);
    return padded + slack - span();
  }

  /// Sets `count` as pooling does: no window starts beyond the image.
  void count_pools(std::int64_t after, bool ceil_mode, std::string_view argument, Site site) {
    const std::int64_t free = room(after, ceil_mode ? stride - 1 : 0, argument, site);
    count = std::min(free, size + before - 1) / stride + 1;
  }
};

/// Height and width from one size or two, which are at least `least`; from none, `fallback`.
inline Dims size_pair(const Dims& given, const Dims& fallback, std::int64_t least,
                      std::string_view argument, Site site = EAVES_CALLER) {
  const Dims& sizes = given.empty() ? fallback : given;
  const auto in_range = [&](std::int64_t n) { return n >= least && n <= INT32_MAX; };
  require((sizes.size() == 1 || sizes.size() == 2) && std::ranges::all_of(sizes, in_range),
          argument, least > 0 ? "one or two positive sizes" : "one or two sizes of zero or more",
          given, site);
  return {sizes[0], sizes[sizes.size() - 1]};
}

inline void require_images(const Tensor& x, Site site = EAVES_CALLER) {
  require_floating(x, "x", site);
  require((x.rank() == 3 || x.rank() == 4) && x.size(-3) > 0 && x.size(-2) > 0 && x.size(-1) > 0,
          "x", "three axes that are not empty, perhaps after a batch axis", x.shape(), site);
}

}  // namespace eaves
