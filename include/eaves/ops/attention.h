// Attention and position codes.
#pragma once

#include <optional>

#include "eaves/tensor.h"

#pragma GCC visibility push(default)

namespace eaves {

struct AttentionOptions {
  std::optional<double> scale = {};
  bool enable_gqa = false;
};

/// `softmax(scale * query @ key.mT + attn_mask) @ value`, in memory linear in the tokens.
/// Tensors are `[..., heads, tokens, channels]`, and `scale` is `1 / sqrt(channels)` by default.
/// A bool mask says which keys a query sees; with `is_causal`, query `i` sees no key after `i`. One
/// that sees none gives zeros. With `enable_gqa`, neighbouring query heads share a key head.
/// `dropout_p` must be zero: `flash_attention` has dropout.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const Tensor& attn_mask = {}, double dropout_p = 0.0,
                                    bool is_causal = false, const AttentionOptions& options = {});

struct AttentionStats {
  Tensor y;
  Tensor logsumexp;
};

/// `scaled_dot_product_attention`, and each query's `log(sum(exp(scores)))` in float32 or wider.
AttentionStats attention_with_stats(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const Tensor& attn_mask = {}, double dropout_p = 0.0,
                                    bool is_causal = false, const AttentionOptions& options = {});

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
