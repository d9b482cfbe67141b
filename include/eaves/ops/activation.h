// Activation functions.
#pragma once

#include <optional>
#include <string>

#include "eaves/tensor.h"

#pragma GCC visibility push(default)
namespace eaves {

/// `max(x, 0)`.
Tensor relu(const Tensor& x);

struct ReluMask {
  Tensor y;
  Tensor mask;
};

/// `relu`, and where `x` is positive, for a gradient by `where(mask, grad, 0)`.
ReluMask relu_with_mask(const Tensor& x);

/// `x` limited to the range from 0 to 6.
Tensor relu6(const Tensor& x);

/// `x` where it is positive, otherwise `negative_slope * x`.
Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01);

/// `scale * x` where `x` is positive, otherwise `scale * alpha * expm1(input_scale * x)`.
Tensor elu(const Tensor& x, double alpha = 1.0, double scale = 1.0, double input_scale = 1.0);

/// The gradient of `elu`'s input, from that input `x`, or with `is_result` from its output.
Tensor elu_backward(const Tensor& grad, const Tensor& x, double alpha = 1.0, double scale = 1.0,
                    double input_scale = 1.0, bool is_result = false);

/// `x` where it is positive, otherwise `alpha * expm1(x / alpha)`.
Tensor celu(const Tensor& x, double alpha = 1.0);

/// `x`, which is floating, limited to the range from `min_val` to `max_val`.
Tensor hardtanh(const Tensor& x, double min_val = -1.0, double max_val = 1.0);

/// 1 where `x` is positive, `values` where it is zero, and otherwise 0.
Tensor heaviside(const Tensor& x, const Tensor& values);

/// `value` where `x` is at most `threshold`, otherwise `x`, which is floating.
Tensor threshold(const Tensor& x, double threshold, double value);

/// `x / 6 + 1 / 2`, limited to the range from 0 to 1.
Tensor hardsigmoid(const Tensor& x);

/// `x * hardsigmoid(x)`.
Tensor hardswish(const Tensor& x);

/// `1 / (1 + exp(-x))`.
Tensor sigmoid(const Tensor& x);

/// The gradient of `sigmoid`'s input from its output: `grad * y * (1 - y)`.
Tensor sigmoid_backward(const Tensor& grad, const Tensor& y);

/// `x * sigmoid(x)`.
Tensor silu(const Tensor& x);

/// `x * sigmoid(beta * x)`.
Tensor swish(const Tensor& x, double beta = 1.0);

/// `x * tanh(softplus(x))`.
Tensor mish(const Tensor& x);

/// The first half of `x` along `dim`, times the sigmoid of the second.
Tensor glu(const Tensor& x, std::int64_t dim = -1);

struct SwigluOptions {
  std::int64_t dim = -1;
  bool interleaved = false;
  double alpha = 1.0;
  std::optional<double> limit = {};
  double bias = 0.0;
  Tensor group_counts = {};
};

namespace extended {
/// `silu(gate) * up`.
/// Without `up`, `gate` holds both along `dim`: in two halves, or `interleaved`. In full it is
/// `swish(min(gate, limit), alpha) * (clamp(up, -limit, limit) + bias)`. With `group_counts`,
/// the rows past their sum give zeros.
Tensor swiglu(const Tensor& gate, const Tensor& up = {}, const SwigluOptions& options = {});
}  // namespace extended
Tensor swiglu(const Tensor& gate, const Tensor& up);

struct GegluOptions {
  std::string approximate = "none";
  bool activate_left = false;
};

/// The first half of `x` along `dim`, times `gelu` of the second; with `activate_left`, the other
/// way round. `approximate` is "none" or "tanh".
Tensor geglu(const Tensor& x, std::int64_t dim = -1, const GegluOptions& options = {});

struct GegluGate {
  Tensor y;
  Tensor gate;
};

/// `geglu`, and the result of its `gelu`.
GegluGate geglu_with_gate(const Tensor& x, std::int64_t dim = -1, const GegluOptions& options = {});

/// The first half of `x`'s last axis, made zero up to `threshold`, times the second half.
Tensor fatrelu_mul(const Tensor& x, double threshold = 0.0);

struct GeluOptions {
  std::string approximate = "none";
};

/// `x` times the normal distribution function of `x`.
/// With `approximate` set to "tanh": `x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))`.
/// With "sigmoid": `x * sigmoid(1.702 * x)`.
Tensor gelu(const Tensor& x, const GeluOptions& options = {});

/// `log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` exceeds `threshold`.
Tensor softplus(const Tensor& x, double beta = 1.0, double threshold = 20.0);

/// `exp(x) / sum(exp(x))` along `dim`. A row that is all -inf gives NaN.
Tensor softmax(const Tensor& x, std::int64_t dim);

/// The gradient of `softmax`'s input from its output: `y * (grad - sum(grad * y))` along `dim`.
Tensor softmax_backward(const Tensor& grad, const Tensor& y, std::int64_t dim);

/// `x - log(sum(exp(x)))` along `dim`.
Tensor log_softmax(const Tensor& x, std::int64_t dim);

}  // namespace eaves
#pragma GCC visibility pop
