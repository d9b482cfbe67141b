#include <array>

#include "eaves/ops/conversion.h"
#include "eaves/ops/image.h"
#include "ops/image/sides.h"
#include "skeleton/window.h"

namespace eaves {
namespace {

constexpr Site kColumns = "im2col";

using Sides = std::array<Side, 2>;

// [N, C, taps down, taps across, windows down, windows across]
Tensor columns_of(const Tensor& x, const Sides& sides) {
  const auto& [down, across] = sides;
  const Dims pads = {across.before, across.before, down.before, down.before};
  const Tensor padded = down.before + across.before > 0 ? pad(x, pads) : x;
  const Dims shape = {x.size(0), x.size(1), down.window, across.window, down.count, across.count};
  const Dims steps = {1, 1, down.dilation, across.dilation, down.stride, across.stride};
  Dims strides;
  for (int i = 0; i < 6; ++i) {
    strides.push_back(shape[i] > 1 ? steps[i] * padded.strides()[i < 4 ? i : i - 2] : 0);
  }
  return arranged({padded.data(), x.dtype(), shape, strides, x.device(), padded.owner()}, {},
                  kColumns);
}

// With each side's taps and windows as one axis, the columns are a resampling of the image.
Tensor gradient_of(const Tensor& x, const Tensor& grad, const Sides& sides) {
  std::vector<Taps> all;
  Dims shape = x.shape();
  for (const int i : {2, 3}) {
    const Side& side = sides[i - 2];
    Taps& taps = all.emplace_back(i, side.size);
    shape[i] = side.window * side.count;
    for (std::int64_t k = 0; k < shape[i]; ++k, taps.finish()) {
      const std::int64_t at = side.start(k % side.count) + k / side.count * side.dilation;
      if (at >= 0 && at < side.size) taps.add(at);
    }
  }
  return window_gradient(x, reshape(grad.permute({0, 1, 2, 4, 3, 5}), shape), all, kColumns);
}

}  // namespace

Tensor im2col(const Tensor& x, const Dims& kernel_size, const Dims& dilation, const Dims& padding,
              const Dims& stride) {
  require_images(x);
  Sides sides;
  for (int k = 0; k < 2; ++k) {
    Side& side =
        sides[k] = {x.size(k - 2), size_pair(kernel_size, {}, 1, "kernel_size")[k],
                    size_pair(stride, 1, 1, "stride")[k], size_pair(dilation, 1, 1, "dilation")[k],
                    size_pair(padding, 0, 0, "padding")[k]};
    side.count = side.room(side.before, 0, "kernel_size", kColumns) / side.stride + 1;
  }
  const Tensor images = x.rank() == 3 ? unsqueezed(x, 0) : x;
  const Input inputs[] = {images};
  const auto forward = [=](const Tensors& in) { return columns_of(in[0], sides); };
  const auto back = [=](const Tensors& in, const Tensor& grad, unsigned /*wanted*/) {
    return Tensors{gradient_of(in[0], grad, sides)};
  };
  const Tensor y =
      is_variable(x) ? Launch(kColumns, inputs).trace_linear(forward, back) : forward({images});
  const Dims matrix = {y.size(1) * y.size(2) * y.size(3), y.size(4) * y.size(5)};
  return reshape(y, x.rank() == 3 ? matrix : inserted(matrix, 0, x.size(0)));
}
EAVES_OP(im2col);

}  // namespace eaves
