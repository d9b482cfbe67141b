// The skeleton for attention without a softmax. One launch does each head whole, in cache.
#pragma once

#include "core/check.h"

namespace eaves {

/// With `s = transposed(k) @ q`: `v @ s / (sum of each column of s + eps)`. The last two axes are
/// channels and tokens, and the others agree. The platform orders the products by their cost.
Tensor attend_linearly(const Tensor& q, const Tensor& k, const Tensor& v, double eps,
                       Site site = EAVES_CALLER);

}  // namespace eaves
