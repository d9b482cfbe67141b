// Products fused with what stands around them. What lies between stays in float32 or wider.
// An `activation` is "none", "relu", "gelu", "gelu_tanh" or "silu".
#pragma once

#include <optional>
#include <string>

#include "eaves/tensor.h"

#pragma GCC visibility push(default)

namespace eaves {

struct FusedMatmulOptions {
  std::string activation = "none";
  Tensor factor = {};
  Tensor addend = {};
  Tensor output_scale = {};
  std::optional<DType> dtype = {};
  bool allow_tf32 = false;
};

/// `activation(a @ b + bias) * factor + addend`, rounded once. Leading axes broadcast.
/// With `output_scale` it is divided by that and quantised, to `dtype` or int8. `allow_tf32` lets
/// CUDA keep only 11 bits of float32 operands in a forward.
Tensor fused_matmul(const Tensor& a, const Tensor& b, const Tensor& bias = {},
                    const FusedMatmulOptions& options = {});

struct FfnOptions {
  std::string activation = "gelu";
  bool gated = false;
  Tensor offsets = {};
  bool counts = false;
  Tensor w1_scale = {};
  Tensor w2_scale = {};
  Tensor w1_zero_point = {};
  Tensor w2_zero_point = {};
  std::string format = {};
  bool quantizes = false;
};

/// `activation(x @ w1 + b1) @ w2 + b2`. If `gated`, the first half is activated, times the second.
/// With `offsets`, weights and biases have an axis of experts, as in `grouped_mm`. Scaled weights
/// are as in `weight_only_mm`, and if it `quantizes`, each layer's input becomes int8 row by row.
/// In those cases, scratch is the hidden activations.
Tensor ffn(const Tensor& x, const Tensor& w1, const Tensor& w2, const Tensor& b1 = {},
           const Tensor& b2 = {}, const FfnOptions& options = {});

struct LayerNormLinearOptions {
  std::int64_t chunks = 1;
  std::optional<std::int64_t> heads = {};
  Tensor input_scale = {};
  Tensor input_zero_point = {};
  Tensor output_scale = {};
};

/// `layer_norm(x) @ w + bias`, cut into `chunks`, each of which may be split into `heads`.
/// With `input_scale`, the norm is quantised to int8, `w` is int8, and the result is multiplied by
/// `output_scale`.
Tensors layer_norm_linear(const Tensor& x, const Tensor& norm_weight, const Tensor& norm_bias,
                          const Tensor& w, const Tensor& bias = {}, double eps = 1e-5,
                          const LayerNormLinearOptions& options = {});

struct LinearCrossEntropyOptions {
  std::int64_t ignore_index = -100;
  std::string reduction = "mean";
  double label_smoothing = 0.0;
};

/// `cross_entropy(x @ weight.T, target)` in float32 or wider, a block of classes at a time.
/// The backward computes the logits again. Scratch: 256 logits for each row, or more.
Tensor linear_cross_entropy(const Tensor& x, const Tensor& weight, const Tensor& target,
                            const LinearCrossEntropyOptions& options = {});

struct LinearMaxSumOptions {
  std::int64_t first_class = 0;
  bool with_logits = false;
};

/// For the classes from `first_class` on of `z = x @ weight.T`: `(max, sum, picked, outside[, z])`.
/// `sum` is that of `exp(z - max)`. `picked` is the target's `z - max`, or zero where the target is
/// `outside` these classes. It has no derivative: see `linear_cross_entropy_backward`.
Tensors linear_max_sum(const Tensor& x, const Tensor& weight, const Tensor& target,
                       const LinearMaxSumOptions& options = {});

struct LinearCrossEntropyBackwardOptions {
  Tensor max = {};
  Tensor sum = {};
  Tensor probabilities = {};
  std::int64_t first_class = 0;
  std::optional<std::int64_t> classes = {};
  double label_smoothing = 0.0;
};

struct LinearGradients {
  Tensor x;
  Tensor weight;
};

/// The gradients from the classes that `weight` has, out of `classes`, given each row's loss's
/// `grad`. It takes the softmax's `max` and `sum` over all classes, or else the `probabilities` of
/// these.
LinearGradients linear_cross_entropy_backward(
    const Tensor& grad, const Tensor& x, const Tensor& weight, const Tensor& target,
    const LinearCrossEntropyBackwardOptions& options = {});

}  // namespace eaves

#pragma GCC visibility pop
