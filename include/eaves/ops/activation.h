// Activation functions.
#pragma once

#include <string>

#include "eaves/tensor.h"

#pragma GCC visibility push(default)
namespace eaves {

/// `max(x, 0)`.
Tensor relu(const Tensor& x);

/// `x` limited to the range from 0 to 6.
Tensor relu6(const Tensor& x);

/// `x` where it is positive, otherwise `negative_slope * x`.
Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01);

/// `scale * x` where `x` is positive, otherwise `scale * alpha * expm1(input_scale * x)`.
Tensor elu(const Tensor& x, double alpha = 1.0, double scale = 1.0, double input_scale = 1.0);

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

/// `silu(gate) * up`.
Tensor swiglu(const Tensor& gate, const Tensor& up);

struct GeluOptions {
  std::string approximate = "none";
};

/// `x` times the normal distribution function of `x`.
/// With `approximate` set to "tanh": `x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))`.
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
