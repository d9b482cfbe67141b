// Attention and position codes.
#pragma once

#include "eaves/tensor.h"

#pragma GCC visibility push(default)

namespace eaves {

/// Attention without a softmax, on `[..., channels, tokens]`, in time linear in the tokens.
/// With `s = k.mT @ q`, it is `v @ s / (s.sum(-2) + eps)`. `q` and `k` should not be negative.
Tensor linear_attention(const Tensor& q, const Tensor& k, const Tensor& v, double eps = 1e-15);

/// The same function as `linear_attention`. Both take the order of products that costs less.
Tensor quadratic_attention(const Tensor& q, const Tensor& k, const Tensor& v, double eps = 1e-15);

/// Rotary position code: `x * cos + rot(x) * sin` over the tables' width, and `x` beyond it.
/// `rot` takes each pair `(a, b)` to `(-b, a)`. Pairs are half the width apart, or neighbours if
/// `interleaved`. The tables broadcast to `x` on the other axes.
Tensor rope(const Tensor& x, const Tensor& cos, const Tensor& sin, bool interleaved = false);

}  // namespace eaves

#pragma GCC visibility pop
