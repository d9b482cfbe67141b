// The kernels of platform/algebra_jobs.h that a platform may lack. Each function writes a result
// that is not empty, or gives false, and its operator then does the work with other skeletons.
#pragma once

#include "platform/algebra_jobs.h"
#include "skeleton/launch.h"

namespace eaves {

/// The `ord`-norms of many tensors.
bool try_norms(const Launch& launch, const Tensor& y, const Tensors& tensors, double ord);

/// The products of the lines along `axis`, on which `y` has size 1.
bool try_products(const Launch& launch, const Tensor& y, const Tensor& x, int axis,
                  bool skips_zeros);

/// `x` is `[..., length]` and `y` is `[..., length, length]`.
bool try_segment_sums(const Launch& launch, const Tensor& y, const Tensor& x,
                      const SegmentSumKernel& job);

/// `y` has `x`'s shape.
bool try_segment_balance(const Launch& launch, const Tensor& y, const Tensor& x, const Tensor& grad,
                         bool exp);

/// The shapes are those of cdist.
bool try_distances(const Launch& launch, const Tensor& y, const Tensor& x1, const Tensor& x2,
                   double p);

/// `y` has `x1`'s shape with the whole batch, and `weights` that of the distances.
bool try_distance_gradient(const Launch& launch, const Tensor& y, const Tensor& x1,
                           const Tensor& x2, const Tensor& weights, bool signs);

/// `(x + bias) * scale`, for `[batch, heads, tokens, channels]`. It takes any size, and shape-only
/// mode.
bool try_split_heads(const Launch& launch, const Tensor& y, const Tensor& x, const Tensor& bias,
                     double scale);

}  // namespace eaves
