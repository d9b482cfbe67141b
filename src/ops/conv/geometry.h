// The checks and shapes that all convolutions share.
#pragma once

#include "ops/image/sides.h"
#include "skeleton/convolution.h"

namespace eaves {

/// How far the kernel reaches along axis `i`.
inline std::int64_t reach(const Tensor& weight, const Geometry& geometry, int i, Site site) {
  return checked_product(weight.size(i + 2) - 1, geometry.dilation[i], "weight", site) + 1;
}

inline Dims convolved_shape(const Tensor& x, const Tensor& weight, const Geometry& geometry,
                            Site site) {
  require(weight.size(0) % geometry.groups == 0 && x.size(1) % geometry.groups == 0 &&
              weight.size(1) == x.size(1) / geometry.groups,
          "weight", "shape [a multiple of groups, " + text(x.size(1)) + " / groups, ...]",
          weight.shape(), site);
  Dims shape = {x.size(0), weight.size(0)};
  for (int i = 0; i + 2 < x.rank(); ++i) {
    const std::int64_t room =
        x.size(i + 2) + 2 * geometry.padding[i] - reach(weight, geometry, i, site);
    require(room >= 0, "weight", "a kernel that fits in the padded x, " + text(x.shape()),
            weight.shape(), site);
    shape.push_back(room / geometry.stride[i] + 1);
  }
  return shape;
}

inline Geometry geometry_of(const Tensor& x, const Tensor& weight, const Dims& stride,
                            const Dims& padding, const Dims& dilation, std::int64_t groups,
                            Site site) {
  const int axes = x.rank() - 2;
  require(axes >= 1 && axes <= 3 && reduced_count(x, ~1U) > 0, "x",
          "a batch, and then channels and one to three axes that are not empty", x.shape(), site);
  require(weight.rank() == x.rank() && reduced_count(weight, ~3U) > 0, "weight",
          text(x.rank()) + " axes, with a kernel that is not empty", weight.shape(), site);
  require(groups > 0, "groups", "a positive number", groups, site);
  return {sizes_for(axes, stride, 1, 1, "stride", site),
          sizes_for(axes, padding, 0, 0, "padding", site),
          sizes_for(axes, dilation, 1, 1, "dilation", site), groups};
}

/// Channels-last if either operand is.
inline Dims result_order(const Tensor& x, const Tensor& weight) {
  return image_order(image_order(x) == contiguous_order(x.rank()) ? weight : x);
}

}  // namespace eaves
