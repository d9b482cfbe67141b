// Boxes, regions and point clouds. A box is x1, y1, x2 and y2.
#pragma once

#include <string>

#include "eaves/ops/selection.h"
#include "eaves/tensor.h"

#pragma GCC visibility push(default)

namespace eaves {

struct BoxIouOptions {
  std::string mode = "iou";
  bool aligned = false;
  double eps = 0.0;
};

/// The intersection over the union of each of `[..., N, 4]` boxes with each of `[..., M, 4]`.
/// With `aligned`, only of matching pairs. `mode` "iof" divides by the first box's area instead.
/// The divisor is at least `eps`, if that is positive.
Tensor box_iou(const Tensor& boxes1, const Tensor& boxes2, const BoxIouOptions& options = {});

/// The `output_size` indices of the boxes that are kept, from the highest score down. A box goes if
/// its IoU with one that is kept exceeds the threshold. IoUs are float64, and of equal scores the
/// first comes first.
Tensor nms(const Tensor& boxes, const Tensor& scores, double iou_threshold,
           const SizeOptions& options = {});

/// Whether `nms` keeps each box.
Tensor nms_mask(const Tensor& boxes, const Tensor& scores, double iou_threshold);

/// torchvision's: `[K, C, height, width]` means of bilinear samples of `x`, `[N, C, H, W]`.
/// Each of the `[K, 5]` boxes starts with the index of its image, and has no derivative. A cell has
/// `sampling_ratio` samples along each side, or unless that is positive one for each pixel, up to
/// 1,024.
Tensor roi_align(const Tensor& x, const Tensor& boxes, const Dims& output_size,
                 double spatial_scale = 1.0, std::int64_t sampling_ratio = -1,
                 bool aligned = false);

/// mmcv's: `roi_align` for `[K, 6]` boxes of an image's index, a centre's x and y, a width, a
/// height and an angle in radians.
Tensor roi_align_rotated(const Tensor& x, const Tensor& boxes, const Dims& output_size,
                         double spatial_scale = 1.0, std::int64_t sampling_ratio = 0,
                         bool aligned = true, bool clockwise = false);

/// `[B, C, N]`: for each of N points, the sum of its neighbours' `[B, C, M]` features by `weight`.
/// `index` and `weight` are `[B, N, neighbours]`, of which PointNet++ has three.
Tensor three_interpolate(const Tensor& features, const Tensor& index, const Tensor& weight);

/// `[M, C, k]`: the rows of `features`, `[N, C]`, at `index`, `[M, k]`, or zeros for -1.
/// Stacked clouds have counts, and indices that start again in each, as in `ball_query`.
/// Scratch: the size of the result.
Tensor group_points(const Tensor& features, const Tensor& index,
                    const BallQueryOptions& options = {});

}  // namespace eaves

#pragma GCC visibility pop
