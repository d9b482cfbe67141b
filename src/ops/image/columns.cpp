#include <array>

#include "eaves/ops/conversion.h"
#include "eaves/ops/image.h"
#include "ops/image/sides.h"
#include "skeleton/overlap_sum.h"
#include "skeleton/parts.h"

namespace eaves {
namespace {

using Sides = std::array<Side, 2>;

Tensor images_of(const Tensor& columns, const Sides& sides, const Dims& order, Site site);

// [N, C, taps down, taps across, windows down, windows across]
Tensor columns_of(const Tensor& x, const Sides& sides, Site site) {
  if (is_variable(x)) {
    const Input inputs[] = {x};
    return Launch(site, inputs)
        .trace_linear([=](const Tensors& in) { return columns_of(in[0], sides, site); },
                      [=](const Tensors& in, const Tensor& grad, unsigned /*wanted*/) {
                        return Tensors{images_of(grad, sides, memory_order(in[0]), site)};
                      });
  }
  const auto& [down, across] = sides;
  const Dims pads = {across.before, across.before, down.before, down.before};
  const Tensor padded = down.before + across.before > 0 ? pad(x, pads) : x;
  const Dims shape = {x.size(0), x.size(1), down.window, across.window, down.count, across.count};
  const Dims steps = {1, 1, down.dilation, across.dilation, down.stride, across.stride};
  Dims strides;
  for (int i = 0; i < 6; ++i) {
    strides.push_back(shape[i] > 1 ? steps[i] * padded.strides()[i < 4 ? i : i - 2] : 0);
  }
  return arranged(strided_view(padded, shape, strides), {}, site);
}

// Its transpose.
Tensor images_of(const Tensor& columns, const Sides& sides, const Dims& order, Site site) {
  if (is_variable(columns)) {
    const Input inputs[] = {columns};
    return Launch(site, inputs)
        .trace_linear([=](const Tensors& in) { return images_of(in[0], sides, order, site); },
                      [=](const Tensors& /*in*/, const Tensor& grad, unsigned /*wanted*/) {
                        return Tensors{columns_of(grad, sides, site)};
                      });
  }
  const auto sliding = [](const Side& s) {
    return Sliding{s.size, s.stride, s.dilation, s.before};
  };
  return overlap_sum(columns, sliding(sides[0]), sliding(sides[1]), order, site);
}

}  // namespace

Tensor im2col(const Tensor& x, const Dims& kernel_size, const Dims& dilation, const Dims& padding,
              const Dims& stride) {
  require_floating(x, "x");
  require_planes(x, 2);
  const Sides sides = sides_of({x.size(-2), x.size(-1)}, kernel_size, dilation, padding, stride);
  const Tensor y = columns_of(x.rank() == 3 ? unsqueezed(x, 0) : x, sides, "im2col");
  const Dims matrix = {y.size(1) * y.size(2) * y.size(3), y.size(4) * y.size(5)};
  return reshape(y, x.rank() == 3 ? matrix : inserted(matrix, 0, x.size(0)));
}
EAVES_OP(im2col);

Tensor col2im(const Tensor& x, const Dims& output_size, const Dims& kernel_size,
              const Dims& dilation, const Dims& padding, const Dims& stride) {
  require_floating(x, "x");
  require((x.rank() == 2 || x.rank() == 3) && x.size(-2) > 0, "x",
          "two axes that are not empty, perhaps after a batch axis", x.shape());
  const Dims image = sizes_for(2, output_size, {}, 0, "output_size");
  const Sides sides = sides_of(image, kernel_size, dilation, padding, stride);
  const auto& [down, across] = sides;
  const std::int64_t taps = down.window * across.window;
  const std::int64_t windows = checked_product(down.count, across.count, "output_size");
  require(x.size(-2) % taps == 0 && x.size(-1) == windows, "x",
          "a multiple of " + text(taps) + " rows, and " + text(windows) + " columns", x.shape());
  const Dims shape = {x.rank() == 3 ? x.size(0) : 1,
                      x.size(-2) / taps,
                      down.window,
                      across.window,
                      down.count,
                      across.count};
  const Tensor y = images_of(x.view(shape), sides, contiguous_order(4), "col2im");
  return x.rank() == 3 ? y : y.view({shape[1], image[0], image[1]});
}
EAVES_OP(col2im);

}  // namespace eaves
