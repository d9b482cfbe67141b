// Convolution. Everything on the way stays in float32 or wider.
#pragma once

#include <optional>
#include <string>

#include "eaves/tensor.h"

#pragma GCC visibility push(default)
namespace eaves {

/// PyTorch's convolution of `[N, C, ...]` over one to three axes, in `x`'s dtype.
/// `weight` is `[out, C / groups, ...]`, or if `transposed`, `[C, out / groups, ...]`. Each list of
/// sizes has one for every axis, or one for all. Without them, strides and dilations are 1 and
/// paddings 0. The result is channels-last if `x` or `weight` is.
Tensor convolution(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                   const Dims& stride = {}, const Dims& padding = {}, const Dims& dilation = {},
                   bool transposed = false, const Dims& output_padding = {},
                   std::int64_t groups = 1);

struct QuantConvolutionOptions {
  std::int64_t zero_point = 0;
  std::string activation = "none";
  std::optional<double> output_scale = {};
  std::int64_t output_zero_point = 0;
  std::optional<DType> dtype = {};
};

/// `activation(convolution(x - zero_point, weight) * scale)`, for int8 or uint8 `x` and an int8
/// `weight`. Sums are exact. `scale` and `bias` have a value for each channel of the result; an
/// integer bias joins the sums, and a floating one follows the scale. Without a scale the result is
/// int32, and otherwise float32 by default. With `output_scale` it is quantised, by default to the
/// dtype of `x`.
Tensor quant_convolution(const Tensor& x, const Tensor& weight, const Tensor& scale = {},
                         const Tensor& bias = {}, const Dims& stride = {}, const Dims& padding = {},
                         const Dims& dilation = {}, std::int64_t groups = 1,
                         const QuantConvolutionOptions& options = {});

/// The windows of `[N, C, H, W]`, with each tap moved by its `offset` and weighted by its `mask`.
/// The result is `[N, C * taps, height, width]`. `offset` is `[N, groups * taps * 2, height,
/// width]`, down and then across, and `mask` has half its channels. Samples are bilinear, and zero
/// outside.
Tensor deform_im2col(const Tensor& x, const Tensor& offset, const Dims& kernel_size,
                     const Dims& stride = {}, const Dims& padding = {}, const Dims& dilation = {},
                     const Tensor& mask = {});

/// torchvision's deformable convolution: `weight` times `deform_im2col`, plus `bias`.
/// Scratch: the columns of at least one image, in float32.
Tensor deform_conv2d(const Tensor& x, const Tensor& offset, const Tensor& weight,
                     const Tensor& bias = {}, const Dims& stride = {}, const Dims& padding = {},
                     const Dims& dilation = {}, const Tensor& mask = {});

}  // namespace eaves
#pragma GCC visibility pop
