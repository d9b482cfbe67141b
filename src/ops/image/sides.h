// Where sliding windows lie.
#pragma once

#include "ops/operator.h"
#include "platform/side.h"
#include "skeleton/window.h"

namespace eaves {

/// How far the first window can slide, given the padding after the image.
inline std::int64_t room_of(const Side& side, std::int64_t after, std::int64_t slack,
                            std::string_view argument, Site site) {
  const std::int64_t padded = side.before + side.size + after;
  require(side.span() <= padded + slack, argument, "a window that fits in " + text(padded),
          side.span(), site);
  return padded + slack - side.span();
}

/// Sets `count` as pooling does: no window starts beyond the image.
inline void count_pools(Side& side, std::int64_t after, bool ceil_mode, std::string_view argument,
                        Site site) {
  const std::int64_t free = room_of(side, after, ceil_mode ? side.stride - 1 : 0, argument, site);
  side.count = std::min(free, side.size + side.before - 1) / side.stride + 1;
}

/// A size of at least `least` for each of `axes`, from that many or one; from none, `fallback`.
inline Dims sizes_for(int axes, const Dims& given, const Dims& fallback, std::int64_t least,
                      std::string_view argument, Site site = EAVES_CALLER) {
  const Dims& sizes = given.empty() ? fallback : given;
  const auto in_range = [&](std::int64_t n) { return n >= least && n <= INT32_MAX; };
  if ((sizes.size() != 1 && sizes.size() != axes) || !std::ranges::all_of(sizes, in_range)) {
    const std::string count = std::array{"one", "one or two", "one or three"}[axes - 1];
    fail(Error::Kind::value, site, argument,
         count + (least > 0 ? " positive sizes" : " sizes of zero or more"), text(given));
  }
  return sizes.size() == axes ? sizes : Dims::filled(axes, sizes[0]);
}

/// The windows of a convolution over the height and width of `image`.
inline std::array<Side, 2> sides_of(const Dims& image, const Dims& kernel_size,
                                    const Dims& dilation, const Dims& padding, const Dims& stride,
                                    Site site = EAVES_CALLER) {
  std::array<Side, 2> sides;
  for (int k = 0; k < 2; ++k) {
    Side& side = sides[k] = {image[k], sizes_for(2, kernel_size, {}, 1, "kernel_size", site)[k],
                             sizes_for(2, stride, 1, 1, "stride", site)[k],
                             sizes_for(2, dilation, 1, 1, "dilation", site)[k],
                             sizes_for(2, padding, 0, 0, "padding", site)[k]};
    side.count = room_of(side, side.before, 0, "kernel_size", site) / side.stride + 1;
  }
  return sides;
}

inline Side adaptive_side(std::int64_t size, std::int64_t count, std::string_view argument,
                          Site site) {
  checked_product(size, count, argument, site);
  return {size, 0, 1, 1, 0, count};
}

/// The sum of each window, over `divisor(window)`.
template <class Divisor>
WindowAxis mean_taps(int axis, const Side& side, Divisor divisor) {
  const auto add_taps = [=](Taps& taps, std::int64_t i) {
    const double weight = 1 / static_cast<double>(divisor(i));
    for (std::int64_t at = side.begin(i), end = side.end(i); at < end; ++at) taps.add(at, weight);
  };
  return {axis, side.size, side.count, add_taps};
}

inline WindowAxis mean_taps(int axis, const Side& side) {
  return mean_taps(axis, side, [=](std::int64_t i) { return side.end(i) - side.begin(i); });
}

/// Checks for channels and `axes` more, perhaps after a batch axis.
inline void require_planes(const Tensor& x, int axes, Site site = EAVES_CALLER) {
  bool ok = x.rank() == axes + 1 || x.rank() == axes + 2;
  for (int i = 1; ok && i <= axes + 1; ++i) ok = x.size(-i) > 0;
  if (ok) return;
  const std::string count = std::array{"two", "three", "four"}[axes - 1];
  fail(Error::Kind::value, site, "x",
       count + " axes that are not empty, perhaps after a batch axis", text(x.shape()));
}

/// Checks that each window has a maximum.
inline void require_poolable(const Tensor& x, const std::vector<Side>& sides, Site site) {
  require_dtype(x, x.dtype() != DType::uint64, "x", "a dtype that int64 holds", site);
  for (const Side& side : sides) {
    for (std::int64_t i = 0; side.dilation > 1 && i < side.count && side.start(i) < 0; ++i) {
      require(side.begin(i) < side.end(i), "dilation", "windows that each meet the image",
              side.dilation, site);
    }
  }
}

}  // namespace eaves
