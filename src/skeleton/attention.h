// The attention skeleton: a softmax of products, times values, a block of scores at a time.
#pragma once

#include "core/check.h"

namespace eaves {

struct Attention {
  double scale;
  bool causal;
  DType dtype;  ///< Of the result.
  bool stats;   ///< Whether there is a second result: each query's log-sum-exp, with one channel.
};

/// For `[batch..., heads, tokens, channels]` with one batch. The heads of `k` and `v` divide those
/// of `q`. The mask broadcasts to the scores, and may be left out.
Tensors attend(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& mask,
               const Attention& how, Site site = EAVES_CALLER);

}  // namespace eaves
