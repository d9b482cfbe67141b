// Elementwise mathematics. Operands broadcast, and any of them may be a number.
#pragma once

#include "eaves/tensor.h"

#pragma GCC visibility push(default)
namespace eaves {

struct AddOptions {
  Tensor alpha = 1;
};

/// `x + alpha * other`.
Tensor add(const Tensor& x, const Tensor& other, const AddOptions& options = {});

/// `x - alpha * other`.
Tensor sub(const Tensor& x, const Tensor& other, const AddOptions& options = {});

/// `x * other`.
Tensor mul(const Tensor& x, const Tensor& other);

/// `x / other`. Integers give float32.
Tensor div(const Tensor& x, const Tensor& other);

/// `-x`.
Tensor neg(const Tensor& x);

/// The absolute value.
Tensor abs(const Tensor& x);

/// -1, 0 or 1. NaN gives 0.
Tensor sign(const Tensor& x);

/// `x * x`.
Tensor square(const Tensor& x);

/// `x` to the power `exponent`.
Tensor pow(const Tensor& x, const Tensor& exponent);

/// The square root.
Tensor sqrt(const Tensor& x);

/// `1 / sqrt(x)`.
Tensor rsqrt(const Tensor& x);

/// e to the power `x`.
Tensor exp(const Tensor& x);

/// `exp(x) - 1`, accurate near zero.
Tensor expm1(const Tensor& x);

/// The natural logarithm.
Tensor log(const Tensor& x);

/// `log(1 + x)`, accurate near zero.
Tensor log1p(const Tensor& x);

/// The sine, for angles of any size.
Tensor sin(const Tensor& x);

/// The cosine, for angles of any size.
Tensor cos(const Tensor& x);

/// The hyperbolic tangent.
Tensor tanh(const Tensor& x);

/// The gradient of `tanh`'s input from its output: `grad * (1 - y * y)`.
Tensor tanh_backward(const Tensor& grad, const Tensor& y);

/// The error function.
Tensor erf(const Tensor& x);

/// The smaller of `x` and `other`; NaN if either is. A tie gives `x` and shares the gradient.
Tensor minimum(const Tensor& x, const Tensor& other);

/// The larger of `x` and `other`; NaN if either is. A tie gives `x` and shares the gradient.
Tensor maximum(const Tensor& x, const Tensor& other);

/// `x` limited to the range from `min` to `max`, of which one may be left out.
Tensor clamp(const Tensor& x, const Tensor& min = {}, const Tensor& max = {});

/// `x` where `condition` is true, otherwise `other`.
Tensor where(const Tensor& condition, const Tensor& x, const Tensor& other);

/// `x` with `value` wherever `mask` is true. The result has `x`'s dtype.
Tensor masked_fill(const Tensor& x, const Tensor& mask, const Tensor& value);

/// `x == other`, as bools. Floating operands are first rounded to their promoted dtype.
Tensor eq(const Tensor& x, const Tensor& other);

/// `x != other`, which holds for NaN.
Tensor ne(const Tensor& x, const Tensor& other);

/// `x < other`.
Tensor lt(const Tensor& x, const Tensor& other);

/// `x <= other`.
Tensor le(const Tensor& x, const Tensor& other);

/// `x > other`.
Tensor gt(const Tensor& x, const Tensor& other);

/// `x >= other`.
Tensor ge(const Tensor& x, const Tensor& other);

/// Where both `x` and `other` are not zero.
Tensor logical_and(const Tensor& x, const Tensor& other);

/// Where `x` or `other` is not zero.
Tensor logical_or(const Tensor& x, const Tensor& other);

/// Where exactly one of `x` and `other` is not zero.
Tensor logical_xor(const Tensor& x, const Tensor& other);

/// Where `x` is zero.
Tensor logical_not(const Tensor& x);

/// A copy of `x` in another dtype, rounded once, to nearest even.
/// Floating values are truncated toward zero when `dtype` is an integer.
Tensor cast(const Tensor& x, DType dtype);

}  // namespace eaves
#pragma GCC visibility pop
