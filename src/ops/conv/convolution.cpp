#include "eaves/ops/conv.h"
#include "ops/conv/geometry.h"

namespace eaves {
namespace {

constexpr Site kSite = "convolution";

Dims transposed_shape(const Tensor& x, const Tensor& weight, const Geometry& geometry,
                      const Dims& extra) {
  require(weight.size(0) == x.size(1) && x.size(1) % geometry.groups == 0, "weight",
          "shape [" + text(x.size(1)) + ", ...], a multiple of groups", weight.shape(), kSite);
  Dims shape = {x.size(0), checked_product(weight.size(1), geometry.groups, "groups", kSite)};
  for (int i = 0; i + 2 < x.rank(); ++i) {
    require(extra[i] < std::max(geometry.stride[i], geometry.dilation[i]), "output_padding",
            "sizes under the stride or the dilation", extra, kSite);
    const std::int64_t size = checked_product(x.size(i + 2) - 1, geometry.stride[i], "x", kSite) +
                              reach(weight, geometry, i, kSite) + extra[i] -
                              2 * geometry.padding[i];
    require(size > 0, "padding", "sizes that leave some of the result", geometry.padding, kSite);
    shape.push_back(size);
  }
  return shape;
}

}  // namespace

Tensor convolution(const Tensor& x, const Tensor& weight, const Tensor& bias, const Dims& stride,
                   const Dims& padding, const Dims& dilation, bool transposed,
                   const Dims& output_padding, std::int64_t groups) {
  require_floating(x, "x");
  require_floating(weight, "weight");
  const Geometry geometry = geometry_of(x, weight, stride, padding, dilation, groups, kSite);
  const int axes = x.rank() - 2;
  const Dims extra = sizes_for(axes, output_padding, 0, 0, "output_padding", kSite);
  require(transposed || extra == Dims::filled(axes, 0), "output_padding",
          "zeros, unless transposed", extra);
  const Dims shape = transposed ? transposed_shape(x, weight, geometry, extra)
                                : convolved_shape(x, weight, geometry, kSite);
  if (bias.defined()) {
    require_floating(bias, "bias");
    require_shape(bias, shape[1], "bias", "the result's channels");
  }
  return convolve(x, weight, bias, geometry, transposed, shape, result_order(x, weight));
}
EAVES_OP(convolution);

}  // namespace eaves
