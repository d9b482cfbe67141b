// Norms with a weight for each channel, on axis 1, and statistics of their own.
#pragma once

#include "core/check.h"
#include "eaves/transform.h"
#include "platform/channel_norm.h"

namespace eaves {

/// All but `x` are `[C]`, or one value. Only a norm that quantises has the last two.
struct ChannelOperands {
  Tensor x;
  Tensor weight;
  Tensor bias;
  Tensor factor = 1.0;
  Tensor zero_point = 0.0;
};

/// Gives the result, of `dtype` and channels-last if `x` is. Then `with_stats`, the mean and the
/// spread, as `[C]` across the batch and otherwise `[N, groups]`.
Tensors normalize_channels(const ChannelNorm& norm, const ChannelOperands& in, DType dtype,
                           bool with_stats, Site site = EAVES_CALLER);

/// Calls `steps`, which normalises each channel with given statistics, on x, weight, bias, mean and
/// variance. Where it can, it replaces them, and their backward, with one kernel.
Tensor normalize_by_given(const Function& steps, const Tensors& in, double eps,
                          Site site = EAVES_CALLER);

}  // namespace eaves
