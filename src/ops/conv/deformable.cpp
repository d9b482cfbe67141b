// Convolution whose taps are moved.
#include "eaves/ops/conv.h"
#include "ops/conv/geometry.h"
#include "ops/image/sides.h"
#include "skeleton/blockwise.h"
#include "skeleton/gemm.h"
#include "skeleton/sampler.h"
#include "skeleton/sequence.h"

namespace eaves {
namespace {

using Sides = std::array<Side, 2>;

// Where a tap lies before it is moved: down, or for the second coordinate, across.
struct Home {
  static constexpr bool kDifferentiable = false;
  double strides[2];
  double dilations[2];
  double paddings[2];

  EAVES_FN auto operator()(auto tap_row, auto tap_column, auto second, auto row,
                           auto column) const {
    return select(second == 0, row * strides[0] + tap_row * dilations[0] - paddings[0],
                  column * strides[1] + tap_column * dilations[1] - paddings[1]);
  }
};

// [2, taps * windows], in float64, to which an offset can be added without loss.
Tensor homes_of(const Sides& sides, Device device, Site site) {
  const Aside aside;
  Home home = {};
  for (int k = 0; k < 2; ++k) {
    home.strides[k] = static_cast<double>(sides[k].stride);
    home.dilations[k] = static_cast<double>(sides[k].dilation);
    home.paddings[k] = static_cast<double>(sides[k].before);
  }
  const auto along = [&](int axis, std::int64_t count) {
    return counting(count, DType::int64, device).view(with_item(Dims::filled(5, 1), axis, count));
  };
  return map(home,
             {along(1, sides[0].window), along(2, sides[1].window), along(0, 2),
              along(3, sides[0].count), along(4, sides[1].count)},
             {.dtype = DType::float64, .contiguous = true}, site);
}

Sides checked_sides(const Tensor& x, const Tensor& offset, const Tensor& mask,
                    const Dims& kernel_size, const Dims& stride, const Dims& padding,
                    const Dims& dilation, Site site = EAVES_CALLER) {
  require_floating(x, "x", site);
  require(x.rank() == 4, "x", "four axes", x.shape(), site);
  require_planes(x, 2, site);
  require_floating(offset, "offset", site);
  const Sides sides =
      sides_of({x.size(2), x.size(3)}, kernel_size, dilation, padding, stride, site);
  const std::int64_t taps = sides[0].window * sides[1].window;
  const std::int64_t groups = offset.rank() == 4 ? offset.size(1) / 2 / taps : 0;
  require(groups > 0 && x.size(1) % groups == 0, "offset",
          "four axes, with two channels for each tap in groups that divide those of x",
          offset.shape(), site);
  Dims shape = {x.size(0), 2 * groups * taps, sides[0].count, sides[1].count};
  require_shape(offset, shape, "offset", "two values for each tap of each window", site);
  if (!mask.defined()) return sides;
  require_floating(mask, "mask", site);
  shape[1] /= 2;
  require_shape(mask, shape, "mask", "a value for each tap of each window", site);
  return sides;
}

// [N, C * taps, height, width]
Tensor columns_of(const Tensor& x, const Tensor& offset, const Tensor& mask, const Sides& sides,
                  DType dtype, Site site) {
  const std::int64_t taps = sides[0].window * sides[1].window;
  const std::int64_t windows = sides[0].count * sides[1].count;
  const std::int64_t groups = offset.size(1) / 2 / taps;
  const std::int64_t runs = x.size(0) * groups;
  const Tensor moves = transposed(reshape(offset, {runs, taps, 2, windows}), 1, 2);
  const Tensor homes = homes_of(sides, x.device(), site).view({1, 2, taps, windows});
  const Tensor places = reshape(plus(homes, moves), {runs, 2, taps * windows});
  return sample({reshape(x, {runs, x.size(1) / groups, x.size(2), x.size(3)}), "x"},
                {transposed(places), "offset"},
                {mask.defined() ? reshape(mask, {runs, taps * windows}) : mask, "mask"},
                {.filter = Filter::linear,
                 .border = Border::zeros,
                 .dtype = dtype,
                 .innermost_first = false},
                site)
      .view({x.size(0), x.size(1) * taps, sides[0].count, sides[1].count});
}

}  // namespace

Tensor deform_im2col(const Tensor& x, const Tensor& offset, const Dims& kernel_size,
                     const Dims& stride, const Dims& padding, const Dims& dilation,
                     const Tensor& mask) {
  const Sides sides = checked_sides(x, offset, mask, kernel_size, stride, padding, dilation);
  return columns_of(x, offset, mask, sides, x.dtype(), "deform_im2col");
}
EAVES_OP(deform_im2col);

Tensor deform_conv2d(const Tensor& x, const Tensor& offset, const Tensor& weight,
                     const Tensor& bias, const Dims& stride, const Dims& padding,
                     const Dims& dilation, const Tensor& mask) {
  const Site site = "deform_conv2d";
  require_floating(weight, "weight");
  require(weight.rank() == 4 && reduced_count(weight, ~1U) > 0, "weight",
          "four axes, with channels and a kernel that are not empty", weight.shape());
  const Sides sides =
      checked_sides(x, offset, mask, {weight.size(2), weight.size(3)}, stride, padding, dilation);
  const std::int64_t groups = std::max<std::int64_t>(x.size(1) / weight.size(1), 1);
  const Geometry geometry = {{sides[0].stride, sides[1].stride},
                             {sides[0].before, sides[1].before},
                             {sides[0].dilation, sides[1].dilation},
                             groups};
  const Dims shape = convolved_shape(x, weight, geometry, site);
  if (bias.defined()) {
    require_floating(bias, "bias");
    require_shape(bias, shape[1], "bias", "the result's channels");
  }
  const std::int64_t depth = reduced_count(weight, ~1U);
  const std::int64_t windows = shape[2] * shape[3];
  const auto convolve_block = [=, wide = compute_type(x.dtype())](const Tensors& in) {
    const std::int64_t images = in[0].size(0);
    const Tensor columns = columns_of(in[0], in[1], in[2], sides, wide, site);
    const Tensor filters = reshape(in[3], {groups, shape[1] / groups, depth});
    const Tensor addend = in[4].defined() ? reshape(in[4], {groups, shape[1] / groups, 1}) : in[4];
    return Tensors{gemm(filters, columns.view({images, groups, depth, windows}), wide, addend, site)
                       .view(with_item(shape, 0, images))};
  };
  const Blockwise how = {x.size(0),
                         rows_in_block(groups * depth * windows, 1, x.device()),
                         {-4, -4, -4, 0, 0},
                         {{-4, x.dtype()}}};
  return in_blocks(
      {{x, "x"}, {offset, "offset"}, {mask, "mask"}, {weight, "weight"}, {bias, "bias"}}, how,
      convolve_block, site)[0];
}
EAVES_OP(deform_conv2d);

}  // namespace eaves
