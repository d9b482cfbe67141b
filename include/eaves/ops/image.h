// Resampling and pooling.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "eaves/tensor.h"

#pragma GCC visibility push(default)

namespace eaves {

/// Resizes the axes of `x` after the first two, to `size` or by `scale_factor`.
/// `mode` is "nearest", "nearest-exact", "linear", "bilinear", "trilinear" or "bicubic".
Tensor interpolate(const Tensor& x, const Dims& size = {},
                   const std::vector<double>& scale_factor = {},
                   const std::string& mode = "nearest", std::optional<bool> align_corners = {});

/// Resizes a table `[S * S, D]` of grid positions to `[h * w, D]`: bilinear, with aligned corners.
Tensor interpolate_pos_embed(const Tensor& table, std::int64_t h, std::int64_t w);

/// The maximum of each window of an image batch, for any dtype but uint64; NaN if there is one.
/// `ksize` and `strides` have one size, two, or four in the order of `data_format`, which is "NCHW"
/// or "NHWC". `strides` defaults to `ksize`. `padding_mode` is "same", "valid", or "explicit" with
/// `pads`: top, bottom, left and right. A window's first maximum gets its gradient.
Tensor max_pool(const Tensor& x, const Dims& ksize = {}, const Dims& strides = {},
                const std::string& padding_mode = "explicit", const Dims& pads = {},
                const std::string& data_format = "NCHW", bool global_pooling = false,
                bool ceil_mode = false, const Dims& dilation = {});

/// The mean of each window on the last two of three or four axes. Each list has one size or two.
/// `stride` defaults to `kernel_size`. With `divisor_override`, sums are divided by that instead.
Tensor avg_pool2d(const Tensor& x, const Dims& kernel_size, const Dims& stride = {},
                  const Dims& padding = {}, bool ceil_mode = false, bool count_include_pad = true,
                  std::optional<std::int64_t> divisor_override = {});

/// The windows of `[N, C, H, W]` as columns: `[N, C * height * width, windows]`. `N` is optional.
/// Each list has one size or two. This is `torch.nn.functional.unfold`.
Tensor im2col(const Tensor& x, const Dims& kernel_size, const Dims& dilation = {},
              const Dims& padding = {}, const Dims& stride = {});

/// Adds columns, laid out as `im2col` gives them, into images of `output_size`.
/// This is `torch.nn.functional.fold`.
Tensor col2im(const Tensor& x, const Dims& output_size, const Dims& kernel_size,
              const Dims& dilation = {}, const Dims& padding = {}, const Dims& stride = {});

}  // namespace eaves

#pragma GCC visibility pop
