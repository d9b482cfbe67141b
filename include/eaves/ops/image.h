// Resampling, pooling and colours.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "eaves/tensor.h"

#pragma GCC visibility push(default)

namespace eaves {

struct InterpolateOptions {
  std::string coordinates = {};
  std::string nearest_mode = "round_prefer_floor";
  std::optional<double> cubic_coefficient = {};
  std::optional<bool> exclude_outside = {};
  std::vector<double> roi = {};
  double extrapolation_value = 0.0;
};

namespace extended {
/// Resizes the axes of a floating or uint8 `x` after the first two, to `size` or by `scale_factor`.
/// `mode` is "nearest", "nearest-exact", "linear", "bilinear", "trilinear", "cubic", "bicubic",
/// "lanczos" or "area". With `coordinates` it is ONNX's Resize, and the other options are its
/// attributes: "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
/// "asymmetric", or "tf_crop_and_resize" with a `roi` of all starts and then all ends. Without, the
/// cubic coefficient is -0.75, or with `antialias` -0.5, and `antialias` excludes what is outside.
Tensor interpolate(const Tensor& x, const Dims& size = {},
                   const std::vector<double>& scale_factor = {},
                   const std::string& mode = "nearest", std::optional<bool> align_corners = {},
                   std::optional<bool> recompute_scale_factor = {}, bool antialias = false,
                   const InterpolateOptions& options = {});
}  // namespace extended
Tensor interpolate(const Tensor& x, const Dims& size = {},
                   const std::vector<double>& scale_factor = {},
                   const std::string& mode = "nearest", std::optional<bool> align_corners = {});

/// Resizes a table `[S * S, D]` of grid positions to `[h * w, D]`: bilinear, with aligned corners.
Tensor interpolate_pos_embed(const Tensor& table, std::int64_t h, std::int64_t w);

/// `x`, `[N, C, H, W]` or `[N, C, D, H, W]`, at the points of `grid`, `[N, ..., 2 or 3]`.
/// A point starts with its place along W, and runs from -1 to 1. `mode` is "bilinear", "nearest" or
/// "bicubic", and `padding_mode` "zeros", "border" or "reflection". Scratch on the CPU: 4 to 16
/// channels of one image in float32, for each thread.
Tensor grid_sample(const Tensor& x, const Tensor& grid, const std::string& mode = "bilinear",
                   const std::string& padding_mode = "zeros",
                   std::optional<bool> align_corners = {});

struct PreprocessOptions {
  Dims crop = {};
  std::vector<double> matrix = {};
  std::vector<double> bias = {};
  std::vector<double> mean = {};
  std::vector<double> inv_std = {};
  Dims pad = {};
  double pad_value = 0.0;
  DType dtype = DType::float32;
};

/// Turns pixels, `[..., H, W, C]`, into planes: `(x @ matrix.T + bias - mean) * inv_std`.
/// `crop` is top, left, height and width. `matrix` has rows of three, for the first three channels.
/// The other three lists have one value, or one for each plane. `pad` is left, right, top and
/// bottom. It has no derivative.
Tensor image_preprocess(const Tensor& x, const PreprocessOptions& options = {});

/// `lerp(background, image, alpha)`, in the dtype of `image`; without a background, over black.
/// Each is floating or uint8. A uint8 `alpha` counts 255 as one, and a uint8 result is rounded to
/// the nearest.
Tensor alpha_blend(const Tensor& image, const Tensor& alpha, const Tensor& background = {});

/// The maximum of each window of an image batch, for any dtype but uint64; NaN if there is one.
/// `ksize` and `strides` have one size, two, or four in the order of `data_format`, which is "NCHW"
/// or "NHWC". `strides` defaults to `ksize`. `padding_mode` is "same", "valid", or "explicit" with
/// `pads`: top, bottom, left and right. A window's first maximum gets its gradient.
Tensor max_pool(const Tensor& x, const Dims& ksize = {}, const Dims& strides = {},
                const std::string& padding_mode = "explicit", const Dims& pads = {},
                const std::string& data_format = "NCHW", bool global_pooling = false,
                bool ceil_mode = false, const Dims& dilation = {});

struct Pooled {
  Tensor values;
  Tensor indices;
};

struct PoolIndexOptions {
  bool index_channels = false;
};

/// `max_pool2d` on one axis.
Pooled max_pool1d(const Tensor& x, const Dims& kernel_size, const Dims& stride = {},
                  const Dims& padding = {}, const Dims& dilation = {}, bool ceil_mode = false,
                  bool return_indices = false, const PoolIndexOptions& options = {});

/// The maximum of each window on the last two of three or four axes, for any dtype but uint64.
/// Each list has one size, or one for each axis, and `stride` defaults to `kernel_size`. Uneven
/// `padding` has all the widths before, and then all those after.
/// An index is that of the first maximum, or the last NaN, within its plane. With `index_channels`
/// it counts through the channels-last image, as TensorFlow's does.
Pooled max_pool2d(const Tensor& x, const Dims& kernel_size, const Dims& stride = {},
                  const Dims& padding = {}, const Dims& dilation = {}, bool ceil_mode = false,
                  bool return_indices = false, const PoolIndexOptions& options = {});

/// `max_pool2d` on three axes.
Pooled max_pool3d(const Tensor& x, const Dims& kernel_size, const Dims& stride = {},
                  const Dims& padding = {}, const Dims& dilation = {}, bool ceil_mode = false,
                  bool return_indices = false, const PoolIndexOptions& options = {});

/// The maxima of `output_size` windows that cover one axis, as `max_pool1d` gives them.
Pooled adaptive_max_pool1d(const Tensor& x, const Dims& output_size, bool return_indices = false);

/// The maxima of `output_size` windows that cover two axes, as `max_pool2d` gives them.
Pooled adaptive_max_pool2d(const Tensor& x, const Dims& output_size, bool return_indices = false);

/// The maxima of `output_size` windows that cover three axes, as `max_pool3d` gives them.
Pooled adaptive_max_pool3d(const Tensor& x, const Dims& output_size, bool return_indices = false);

/// The gradient of any max pooling from the `indices` that it gave. `size` is that of the axes that
/// it pooled.
Tensor max_pool_backward(const Tensor& grad, const Tensor& indices, const Dims& size,
                         const PoolIndexOptions& options = {});

/// `avg_pool2d` on one axis.
Tensor avg_pool1d(const Tensor& x, const Dims& kernel_size, const Dims& stride = {},
                  const Dims& padding = {}, bool ceil_mode = false, bool count_include_pad = true);

/// The mean of each window on the last two of three or four axes. Lists are as in `max_pool2d`.
/// With `divisor_override`, sums are divided by that instead.
Tensor avg_pool2d(const Tensor& x, const Dims& kernel_size, const Dims& stride = {},
                  const Dims& padding = {}, bool ceil_mode = false, bool count_include_pad = true,
                  std::optional<std::int64_t> divisor_override = {});

/// `avg_pool2d` on three axes.
Tensor avg_pool3d(const Tensor& x, const Dims& kernel_size, const Dims& stride = {},
                  const Dims& padding = {}, bool ceil_mode = false, bool count_include_pad = true,
                  std::optional<std::int64_t> divisor_override = {});

/// The means of `output_size` windows that cover one axis.
Tensor adaptive_avg_pool1d(const Tensor& x, const Dims& output_size);

/// The means of `output_size` windows that cover two axes.
Tensor adaptive_avg_pool2d(const Tensor& x, const Dims& output_size);

/// The means of `output_size` windows that cover three axes.
Tensor adaptive_avg_pool3d(const Tensor& x, const Dims& output_size);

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
