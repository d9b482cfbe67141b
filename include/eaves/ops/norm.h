// Normalisation. The result has `x`'s dtype; weights may be of any floating dtype.
#pragma once

#include "eaves/tensor.h"

#pragma GCC visibility push(default)
namespace eaves {

struct RmsNormOptions {
  double offset = 0.0;
  Tensor bias = {};
};

/// `x * rsqrt(mean(x * x) + eps) * (offset + w) + bias` over the last axis.
/// Without `w` the factor is 1. The result keeps `x`'s memory order, so a permuted view normalises
/// another axis without a copy.
Tensor rms_norm(const Tensor& x, const Tensor& w = {}, double eps = 1e-6,
                const RmsNormOptions& options = {});

struct RmsNormStats {
  Tensor y;
  Tensor rstd;
};

/// `rms_norm`, and each row's `rsqrt(mean(x * x) + eps)` in float32 or wider.
RmsNormStats rms_norm_with_stats(const Tensor& x, const Tensor& w = {}, double eps = 1e-6,
                                 const RmsNormOptions& options = {});

/// `rms_norm(x, w, eps) * silu(z)`, rounded once.
Tensor rms_norm_gated(const Tensor& x, const Tensor& z, const Tensor& w = {}, double eps = 1e-6);

/// `(x - mean(x)) * rsqrt(var(x) + eps) * weight + bias` over the last axes.
/// They have the sizes `normalized_shape`. The variance is the biased one.
Tensor layer_norm(const Tensor& x, const Dims& normalized_shape, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);

struct LayerNormStats {
  Tensor y;
  Tensor mean;
  Tensor rstd;
};

/// `layer_norm`, and each row's mean and `rsqrt(var(x) + eps)` in float32 or wider.
LayerNormStats layer_norm_with_stats(const Tensor& x, const Dims& normalized_shape,
                                     const Tensor& weight = {}, const Tensor& bias = {},
                                     double eps = 1e-5);

/// `(x - running_mean) * rsqrt(running_var + eps) * weight + bias`, with channels on axis 1.
/// This is evaluation mode: `training` must be false, and `momentum` has no effect.
Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& weight = {}, const Tensor& bias = {}, bool training = false,
                  double momentum = 0.1, double eps = 1e-5);

struct BatchNormStats {
  Tensor y;
  Tensor mean;
  Tensor var;
};

/// `batch_norm` with the batch's own mean and biased variance, which it also gives, as `[C]` in
/// float32 or wider.
BatchNormStats batch_norm_training(const Tensor& x, const Tensor& weight = {},
                                   const Tensor& bias = {}, double eps = 1e-5);

/// Normalises each sample's `num_groups` groups of the channels on axis 1, and then scales and
/// shifts each channel.
Tensor group_norm(const Tensor& x, std::int64_t num_groups, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);

/// `group_norm`, and each group's mean and `rsqrt(var + eps)`, as `[N, num_groups]` in float32 or
/// wider.
LayerNormStats group_norm_with_stats(const Tensor& x, std::int64_t num_groups,
                                     const Tensor& weight = {}, const Tensor& bias = {},
                                     double eps = 1e-5);

/// `x / max(norm(x), eps)` along `dim`, with the `p`-norm. `p` must be 1 or 2.
Tensor normalize(const Tensor& x, double p = 2.0, std::int64_t dim = 1, double eps = 1e-12);

/// `x * rsqrt(sum(x * x) + eps)` along `dim`. Unlike `normalize`, it adds `eps` under the root.
Tensor l2norm(const Tensor& x, std::int64_t dim = -1, double eps = 1e-6);

/// `layer_norm(x) * (1 + scale) + shift` over the last axis, without weights.
/// `scale` and `shift` broadcast to `x`, except that `[B, D]` is taken per sample.
Tensor ada_layer_norm(const Tensor& x, const Tensor& scale, const Tensor& shift, double eps = 1e-6);

/// `x + gate * y`. `gate` broadcasts to `x`, except that `[B, D]` is taken per sample.
Tensor gated_residual(const Tensor& x, const Tensor& y, const Tensor& gate);

}  // namespace eaves
#pragma GCC visibility pop
