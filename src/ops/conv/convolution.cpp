#include "skeleton/convolution.h"

#include "eaves/ops/conv.h"
#include "ops/operator.h"

namespace eaves {
namespace {

constexpr Site kSite = "convolution";

// A size for each axis. Those left out are the least.
Dims per_axis(const Dims& given, int axes, int least, std::string_view argument) {
  const auto fits = [&](std::int64_t n) { return n >= least && n <= INT32_MAX; };
  require((given.size() <= 1 || given.size() == axes) && std::ranges::all_of(given, fits), argument,
          "one size or " + text(axes) + ", from " + text(least) + " to 2^31 - 1", given, kSite);
  return given.size() == axes ? given : Dims::filled(axes, given.empty() ? least : given[0]);
}

// How far the kernel reaches along axis `i`.
std::int64_t reach(const Tensor& weight, const Geometry& geometry, int i) {
  return checked_product(weight.size(i + 2) - 1, geometry.dilation[i], "weight", kSite) + 1;
}

Dims result_shape(const Tensor& x, const Tensor& weight, const Geometry& geometry) {
  require(weight.size(0) % geometry.groups == 0 && x.size(1) % geometry.groups == 0 &&
              weight.size(1) == x.size(1) / geometry.groups,
          "weight", "shape [a multiple of groups, " + text(x.size(1)) + " / groups, ...]",
          weight.shape(), kSite);
  Dims shape = {x.size(0), weight.size(0)};
  for (int i = 0; i + 2 < x.rank(); ++i) {
    const std::int64_t room = x.size(i + 2) + 2 * geometry.padding[i] - reach(weight, geometry, i);
    require(room >= 0, "weight", "a kernel that fits in the padded x, " + text(x.shape()),
            weight.shape(), kSite);
    shape.push_back(room / geometry.stride[i] + 1);
  }
  return shape;
}

Dims transposed_shape(const Tensor& x, const Tensor& weight, const Geometry& geometry,
                      const Dims& extra) {
  require(weight.size(0) == x.size(1) && x.size(1) % geometry.groups == 0, "weight",
          "shape [" + text(x.size(1)) + ", ...], a multiple of groups", weight.shape(), kSite);
  Dims shape = {x.size(0), checked_product(weight.size(1), geometry.groups, "groups", kSite)};
  for (int i = 0; i + 2 < x.rank(); ++i) {
    require(extra[i] < std::max(geometry.stride[i], geometry.dilation[i]), "output_padding",
            "sizes under the stride or the dilation", extra, kSite);
    const std::int64_t size = checked_product(x.size(i + 2) - 1, geometry.stride[i], "x", kSite) +
                              reach(weight, geometry, i) + extra[i] - 2 * geometry.padding[i];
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
  const int axes = x.rank() - 2;
  require(axes >= 1 && axes <= 3 && reduced_count(x, ~1U) > 0, "x",
          "a batch, and then channels and one to three axes that are not empty", x.shape());
  require(weight.rank() == x.rank() && reduced_count(weight, ~3U) > 0, "weight",
          text(x.rank()) + " axes, with a kernel that is not empty", weight.shape());
  require(groups > 0, "groups", "a positive number", groups);
  const Geometry geometry = {per_axis(stride, axes, 1, "stride"),
                             per_axis(padding, axes, 0, "padding"),
                             per_axis(dilation, axes, 1, "dilation"), groups};
  const Dims extra = per_axis(output_padding, axes, 0, "output_padding");
  require(transposed || extra == Dims::filled(axes, 0), "output_padding",
          "zeros, unless transposed", extra);
  const Dims shape =
      transposed ? transposed_shape(x, weight, geometry, extra) : result_shape(x, weight, geometry);
  if (bias.defined()) {
    require_floating(bias, "bias");
    require_shape(bias, shape[1], "bias", "the result's channels");
  }
  const Dims order = image_order(image_order(x) == contiguous_order(x.rank()) ? weight : x);
  return convolve(x, weight, bias, geometry, transposed, shape, order);
}
EAVES_OP(convolution);

}  // namespace eaves
