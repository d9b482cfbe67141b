// Normalisation, and what is fused with it. The result has `x`'s dtype; weights may be of any
// floating dtype.
//
// Operators named `_quant` give int8, or the `dtype` uint8, int16 or float8. They round ties to
// even, and saturate; an integer is 0 for NaN. They have no derivatives.
#pragma once

#include <optional>
#include <string>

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
/// With `training` it uses the batch's statistics, and moves the running ones, if they are given,
/// in place as `batch_norm_update` does. `jvp` and `vjp` leave them as they are.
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

/// Moves running statistics toward a batch's by `momentum`, in place.
/// `var` is the biased variance of `count` values; the running variance is unbiased.
void batch_norm_update(const Target& running_mean, const Target& running_var, const Tensor& mean,
                       const Tensor& var, std::int64_t count, double momentum = 0.1);

struct QuantizedBatchNormOptions {
  double input_scale = 1.0;
  std::int64_t input_zero_point = 0;
  std::optional<DType> dtype = {};
};

/// `batch_norm` in evaluation mode of `(x - input_zero_point) * input_scale`, quantised again.
/// `x` is int8, uint8 or int16, and by default the result has its dtype.
Tensor quantized_batch_norm(const Tensor& x, const Tensor& weight, const Tensor& bias,
                            const Tensor& mean, const Tensor& var, double eps, double output_scale,
                            std::int64_t output_zero_point,
                            const QuantizedBatchNormOptions& options = {});

/// Normalises each sample's `num_groups` groups of the channels on axis 1, and then scales and
/// shifts each channel.
Tensor group_norm(const Tensor& x, std::int64_t num_groups, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);

/// `group_norm`, and each group's mean and `rsqrt(var + eps)`, as `[N, num_groups]` in float32 or
/// wider.
LayerNormStats group_norm_with_stats(const Tensor& x, std::int64_t num_groups,
                                     const Tensor& weight = {}, const Tensor& bias = {},
                                     double eps = 1e-5);

struct SwishOptions {
  double beta = 1.0;
};

/// `h * sigmoid(beta * h)`, where `h` is `group_norm`'s result before it is rounded.
Tensor group_norm_silu(const Tensor& x, std::int64_t num_groups, const Tensor& weight = {},
                       const Tensor& bias = {}, double eps = 1e-5,
                       const SwishOptions& options = {});

/// `group_norm_silu`, and the statistics that `group_norm_with_stats` gives.
LayerNormStats group_norm_silu_with_stats(const Tensor& x, std::int64_t num_groups,
                                          const Tensor& weight = {}, const Tensor& bias = {},
                                          double eps = 1e-5, const SwishOptions& options = {});

struct QuantOptions {
  DType dtype = DType::int8;
};

/// `group_norm_silu(...) / scale + zero_point`, quantised.
/// Each of the two is one value, or one for each channel.
Tensor group_norm_silu_quant(const Tensor& x, std::int64_t num_groups, const Tensor& weight,
                             const Tensor& bias, const Tensor& scale, const Tensor& zero_point = {},
                             double eps = 1e-5, const QuantOptions& options = {});

/// `x / max(norm(x), eps)` along `dim`, with the `p`-norm. `p` must be 1 or 2.
Tensor normalize(const Tensor& x, double p = 2.0, std::int64_t dim = 1, double eps = 1e-12);

/// `x * rsqrt(sum(x * x) + eps)` along `dim`. Unlike `normalize`, it adds `eps` under the root.
Tensor l2norm(const Tensor& x, std::int64_t dim = -1, double eps = 1e-6);

struct AdaLayerNormOptions {
  Tensor weight = {};
  Tensor bias = {};
};

namespace extended {
/// `layer_norm(x, weight, bias) * (1 + scale) + shift` over the last axis.
/// `scale` and `shift` broadcast to `x`, except that `[B, D]` is taken per sample.
/// Scratch, with `weight` or `bias`: up to three float32 tensors of their size.
Tensor ada_layer_norm(const Tensor& x, const Tensor& scale, const Tensor& shift, double eps = 1e-6,
                      const AdaLayerNormOptions& options = {});
}  // namespace extended
Tensor ada_layer_norm(const Tensor& x, const Tensor& scale, const Tensor& shift, double eps = 1e-6);

/// `ada_layer_norm`, and the statistics that `layer_norm_with_stats` gives.
LayerNormStats ada_layer_norm_with_stats(const Tensor& x, const Tensor& scale, const Tensor& shift,
                                         double eps = 1e-6,
                                         const AdaLayerNormOptions& options = {});

/// `x * (1 + scale) + shift`. Either may be left out.
/// They broadcast to `x`, except that `[B, D]` is taken per sample.
Tensor modulate(const Tensor& x, const Tensor& scale = {}, const Tensor& shift = {});

/// `x + gate * y`. `gate` broadcasts to `x`, except that `[B, D]` is taken per sample.
Tensor gated_residual(const Tensor& x, const Tensor& y, const Tensor& gate);

struct AddNormOptions {
  double alpha = 1.0;
};

struct NormAndSum {
  Tensor y;
  Tensor sum;
};

/// `layer_norm` over the last axis of `sum = alpha * x + residual`, and that sum.
/// The norm takes the sum before it is rounded.
NormAndSum add_layer_norm(const Tensor& x, const Tensor& residual, const Tensor& weight = {},
                          const Tensor& bias = {}, double eps = 1e-5,
                          const AddNormOptions& options = {});

/// `rms_norm` of `sum = x + residual`, and that sum. The norm takes the sum before it is rounded.
NormAndSum add_rms_norm(const Tensor& x, const Tensor& residual, const Tensor& w = {},
                        double eps = 1e-6);

struct AddRmsNormCast {
  Tensor wide;
  Tensor y;
  Tensor sum;
  Tensor rstd;
};

/// `add_rms_norm`, with its result in float32 or wider as well, and each row's inverse RMS.
AddRmsNormCast add_rms_norm_cast(const Tensor& x, const Tensor& residual, const Tensor& w = {},
                                 double eps = 1e-6);

struct RmsNormQuantOptions {
  Tensor bias = {};
  Tensor scale2 = {};
  Tensor zero_point2 = {};
  DType dtype = DType::int8;
};

struct QuantizedTwice {
  Tensor q;
  Tensor q2;
};

/// `(rms_norm(x, w, eps) + bias) / scale + zero_point`, quantised.
/// Scales and zero points are one value, or one for each element of a row. With `scale2` there is a
/// second result, which uses that and `zero_point2`.
QuantizedTwice rms_norm_quant(const Tensor& x, const Tensor& w, const Tensor& scale,
                              const Tensor& zero_point = {}, double eps = 1e-6,
                              const RmsNormQuantOptions& options = {});

/// `rms_norm_quant` of `sum = x + residual`. It gives `(q, sum)`, and with `scale2` then `q2`.
Tensors add_rms_norm_quant(const Tensor& x, const Tensor& residual, const Tensor& w,
                           const Tensor& scale, const Tensor& zero_point = {}, double eps = 1e-6,
                           const RmsNormQuantOptions& options = {});

struct LayerNormQuantOptions {
  Tensor scale2 = {};
  Tensor zero_point2 = {};
  DType dtype = DType::int8;
};

/// `add_rms_norm_quant`, with `layer_norm` over the last axis as its norm.
Tensors add_layer_norm_quant(const Tensor& x, const Tensor& residual, const Tensor& weight,
                             const Tensor& bias, const Tensor& scale, const Tensor& zero_point = {},
                             double eps = 1e-5, const LayerNormQuantOptions& options = {});

struct DynamicQuantOptions {
  Tensor smooth = {};
  Tensor smooth2 = {};
  bool with_norm = false;
  DType dtype = DType::int8;
};

/// `rms_norm(x + residual, w, eps) * smooth`, quantised with a scale for each row.
/// That is the row's largest magnitude over the dtype's largest value, in float32 or wider, and NaN
/// if the row is not finite. It gives `(q, scale, sum)`; with `smooth2` then `(q2, scale2)`; and
/// last, `with_norm`, the norm itself. `dtype` must be signed.
Tensors add_rms_norm_dynamic_quant(const Tensor& x, const Tensor& residual, const Tensor& w = {},
                                   double eps = 1e-6, const DynamicQuantOptions& options = {});

/// `add_rms_norm_dynamic_quant` of the sum of a list.
/// Scratch, for more than four addends: two float32 tensors of their size.
Tensors multi_add_rms_norm_dynamic_quant(const Tensors& addends, const Tensor& w = {},
                                         double eps = 1e-6,
                                         const DynamicQuantOptions& options = {});

/// `add_rms_norm_dynamic_quant`, with `layer_norm` over the last axis as its norm.
Tensors add_layer_norm_dynamic_quant(const Tensor& x, const Tensor& residual,
                                     const Tensor& weight = {}, const Tensor& bias = {},
                                     double eps = 1e-5, const DynamicQuantOptions& options = {});

struct AdaLayerNormQuantOptions {
  Tensor weight = {};
  Tensor bias = {};
  Tensor smooth = {};
  DType dtype = DType::int8;
};

struct QuantizedRows {
  Tensor q;
  Tensor scale;
};

/// `ada_layer_norm(...) * smooth`, quantised as by `add_rms_norm_dynamic_quant`.
/// Scratch: up to three float32 tensors of the size of `scale` and `shift`.
QuantizedRows ada_layer_norm_quant(const Tensor& x, const Tensor& scale, const Tensor& shift,
                                   double eps = 1e-6, const AdaLayerNormQuantOptions& options = {});

struct GeluQuantOptions {
  std::string approximate = "none";
  DType dtype = DType::int8;
};

/// `gelu(x) * scale + offset`, quantised. Here the scale multiplies.
/// Each of the two is one value, or one for each element of the last axis.
Tensor gelu_quant(const Tensor& x, const Tensor& scale, const Tensor& offset = {},
                  const GeluQuantOptions& options = {});

/// `gelu(x) * smooth`, quantised as by `add_rms_norm_dynamic_quant`.
QuantizedRows gelu_dynamic_quant(const Tensor& x, const Tensor& smooth = {},
                                 const GeluQuantOptions& options = {});

struct MaskedSoftmaxOptions {
  Tensor bias = {};
  bool is_causal = false;
  double fill = -10000.0;
};

/// `softmax(x * scale + mask + bias)` over the last axis. `mask` and `bias` broadcast to `x`.
/// A bool mask is not added: where it is true, the logit is `fill`. In place of a mask, `is_causal`
/// fills the columns after `i` in row `i`.
Tensor scaled_masked_softmax(const Tensor& x, const Tensor& mask = {}, double scale = 1.0,
                             const MaskedSoftmaxOptions& options = {});

struct MaskedSoftmaxBackwardOptions {
  bool is_causal = false;
};

/// The gradient of `scaled_masked_softmax`'s `x` from its output.
/// That is `scale * y * (grad - sum(grad * y))`, and zero where a logit was filled.
Tensor scaled_masked_softmax_backward(const Tensor& grad, const Tensor& y, const Tensor& mask = {},
                                      double scale = 1.0,
                                      const MaskedSoftmaxBackwardOptions& options = {});

}  // namespace eaves
#pragma GCC visibility pop
