// Elementwise mathematics. Operands broadcast, and any of them may be a number.
#pragma once

#include <optional>
#include <string>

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

struct DivOptions {
  std::optional<std::string> rounding_mode = {};
};

namespace extended {
/// `x / other`. Integers give float32.
/// With `rounding_mode` "floor" or "trunc" they stay integers, and a zero divisor is an error.
Tensor div(const Tensor& x, const Tensor& other, const DivOptions& options = {});
}  // namespace extended
Tensor div(const Tensor& x, const Tensor& other);

/// `x / other`, or zero where `other` is zero.
Tensor div_no_nan(const Tensor& x, const Tensor& other);

/// The exact rest of `x / other`, with `x`'s sign. For integers a zero divisor is an error.
Tensor fmod(const Tensor& x, const Tensor& other);

/// The rest of `x / other`, with `other`'s sign. For integers a zero divisor is an error.
Tensor remainder(const Tensor& x, const Tensor& other);

/// `1 / x`.
Tensor reciprocal(const Tensor& x);

/// `x` plus the vector `bias` along `dim`.
Tensor bias_add(const Tensor& x, const Tensor& bias, std::int64_t dim = 1);

struct AddcOptions {
  Tensor value = 1;
};

/// `x + value * tensor1 * tensor2`.
Tensor addcmul(const Tensor& x, const Tensor& tensor1, const Tensor& tensor2,
               const AddcOptions& options = {});

/// `x + value * tensor1 / tensor2`.
Tensor addcdiv(const Tensor& x, const Tensor& tensor1, const Tensor& tensor2,
               const AddcOptions& options = {});

/// `x + weight * (end - x)`, exact at both ends.
Tensor lerp(const Tensor& x, const Tensor& end, const Tensor& weight);

/// `(x - other)^2`.
Tensor squared_difference(const Tensor& x, const Tensor& other);

/// `x * mask * scale`, for a `mask` of bools or integers: dropout's gradient.
Tensor masked_scale(const Tensor& x, const Tensor& mask, double scale);

/// The largest whole number that is at most `x`.
Tensor floor(const Tensor& x);

/// The smallest whole number that is at least `x`.
Tensor ceil(const Tensor& x);

/// `x` without its fraction.
Tensor trunc(const Tensor& x);

struct RoundOptions {
  std::int64_t decimals = 0;
};

/// The nearest number with that many `decimals`, which may be negative. Ties go to even.
Tensor round(const Tensor& x, const RoundOptions& options = {});

/// `x - trunc(x)`.
Tensor frac(const Tensor& x);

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

/// The gradient of `sqrt`'s input from its output: `grad / (2 * y)`.
Tensor sqrt_backward(const Tensor& grad, const Tensor& y);

/// The gradient of `rsqrt`'s input from its output: `-grad * y^3 / 2`.
Tensor rsqrt_backward(const Tensor& grad, const Tensor& y);

/// e to the power `x`.
Tensor exp(const Tensor& x);

/// `exp(x) - 1`, accurate near zero.
Tensor expm1(const Tensor& x);

/// The natural logarithm.
Tensor log(const Tensor& x);

/// `log(1 + x)`, accurate near zero.
Tensor log1p(const Tensor& x);

/// The logarithm to base 2.
Tensor log2(const Tensor& x);

/// The logarithm to base 10.
Tensor log10(const Tensor& x);

/// `log(x / (1 - x))`. With `eps`, `x` is first limited to the range from `eps` to `1 - eps`.
Tensor logit(const Tensor& x, std::optional<double> eps = {});

/// The sine, for angles of any size.
Tensor sin(const Tensor& x);

/// The cosine, for angles of any size.
Tensor cos(const Tensor& x);

/// The tangent, for angles of any size.
Tensor tan(const Tensor& x);

/// The inverse sine.
Tensor asin(const Tensor& x);

/// The inverse cosine.
Tensor acos(const Tensor& x);

/// The inverse tangent.
Tensor atan(const Tensor& x);

/// The hyperbolic sine.
Tensor sinh(const Tensor& x);

/// The hyperbolic cosine.
Tensor cosh(const Tensor& x);

/// The inverse hyperbolic sine.
Tensor asinh(const Tensor& x);

/// The hyperbolic tangent.
Tensor tanh(const Tensor& x);

/// The gradient of `tanh`'s input from its output: `grad * (1 - y * y)`.
Tensor tanh_backward(const Tensor& grad, const Tensor& y);

/// The error function.
Tensor erf(const Tensor& x);

/// `1 - erf(x)`, accurate for large `x`.
Tensor erfc(const Tensor& x);

/// The smaller of `x` and `other`; NaN if either is. A tie gives `x` and shares the gradient.
Tensor minimum(const Tensor& x, const Tensor& other);

/// The larger of `x` and `other`; NaN if either is. A tie gives `x` and shares the gradient.
Tensor maximum(const Tensor& x, const Tensor& other);

/// `x` limited to the range from `min` to `max`, of which one may be left out.
Tensor clamp(const Tensor& x, const Tensor& min = {}, const Tensor& max = {});

/// `x` where `condition` is true, otherwise `other`.
Tensor where(const Tensor& condition, const Tensor& x, const Tensor& other);

/// `where`, with `condition` lined up with the first axes of `x`, so that a vector picks rows.
Tensor where_rows(const Tensor& condition, const Tensor& x, const Tensor& other);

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

/// The bits that both `x` and `other` have, for integers and bools.
Tensor bitwise_and(const Tensor& x, const Tensor& other);

/// The bits that `x` or `other` has, for integers and bools.
Tensor bitwise_or(const Tensor& x, const Tensor& other);

/// The bits that exactly one of `x` and `other` has, for integers and bools.
Tensor bitwise_xor(const Tensor& x, const Tensor& other);

/// The bits that `x` lacks, for integers and bools.
Tensor bitwise_not(const Tensor& x);

/// Where `x` is neither infinite nor NaN.
Tensor isfinite(const Tensor& x);

/// Where `x` is infinite.
Tensor isinf(const Tensor& x);

/// Where `x` is plus infinity.
Tensor isposinf(const Tensor& x);

/// Where `x` is minus infinity.
Tensor isneginf(const Tensor& x);

/// Where `x` is NaN.
Tensor isnan(const Tensor& x);

/// Where `abs(x - other) <= atol + rtol * abs(other)`, in float32 or wider. Infinities must be
/// equal.
Tensor isclose(const Tensor& x, const Tensor& other, double rtol = 1e-5, double atol = 1e-8,
               bool equal_nan = false);

/// A copy of `x` in another dtype, rounded once, to nearest even.
/// Floating values are truncated toward zero when `dtype` is an integer.
Tensor cast(const Tensor& x, DType dtype);

}  // namespace eaves
#pragma GCC visibility pop
