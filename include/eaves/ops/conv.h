// Convolution. Everything on the way stays in float32 or wider.
#pragma once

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

}  // namespace eaves
#pragma GCC visibility pop
