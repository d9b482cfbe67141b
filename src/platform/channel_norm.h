// The job behind group_norm and batch_norm. A platform may lack it: see
// skeleton/channel_steps.h.
#pragma once

#include "math/quantize.h"
#include "platform/plan.h"

namespace eaves {

/// `h * sigmoid(beta * h)`, or unless it is `on`, `h`.
struct Swish {
  bool on = false;
  double beta = 1;

  EAVES_FN auto operator()(auto h) const { return on ? h * sigmoid(beta * h) : h; }

  /// `change` times the slope at `h`.
  EAVES_FN auto along(auto change, auto h) const {
    if (!on) return change;
    const auto z = beta * h;
    const auto s = sigmoid(z);
    return change * s * mul_add(z, 1 - s, 1);
  }
};

/// Normalises groups of neighbouring channels, scales and shifts each channel, and applies `gate`.
struct ChannelNorm {
  std::int64_t groups;
  /// Whether each group is one channel of all samples. Its spread is then the variance, and
  /// otherwise the inverse deviation.
  bool across_batch;
  double eps;
  Swish gate = {};
  /// Whether the result is then multiplied by a factor, moved by a zero point and put in `levels`.
  bool quantizes = false;
  math::Levels levels = {};
};

/// Forward: (x, weight, bias, factor, zero point) -> (y, mean, spread), the last two contiguous.
/// Backward: (x, weight, bias, grad[, mean, variance]) -> the gradients of the first three. Given
/// statistics are constants, one for each channel, which is then a group, and there is no gate.
/// Forward, they replace the factor and the zero point, and y is the only result.
///
/// It computes in float32. Operands of x's shape are dense, and the plan's one axis runs through
/// them. For the others, stride 0 is that of the channels.
struct ChannelNormKernel {
  ChannelNorm norm;
  bool backward;
  bool channels_last;
  std::int64_t samples;
  std::int64_t channels;
  std::int64_t positions;
  bool given_statistics;
};

}  // namespace eaves
