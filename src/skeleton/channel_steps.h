// The channel norms as maps: for any platform, dtype and strides. Only sums for each channel of
// each sample are held between them.
#pragma once

#include "skeleton/channel_norm.h"
#include "skeleton/map.h"

namespace eaves {

/// Each direction fills those of its `results` that are defined.
class ChannelSteps {
 public:
  /// Takes the statistics.
  ChannelSteps(const ChannelNorm& norm, const ChannelOperands& in, Site site);

  void forward(const Tensors& results) const;
  void jvp(const Tensors& tangents, const Tensors& results) const;
  void backward(const Tensors& grads, const Tensors& results) const;

 private:
  /// Views with the channels cut into groups.
  Tensor grouped(const Tensor& like_x) const;
  Tensor by_channel(const Tensor& parameter) const;

  /// The sums to `shape` of `change` and of `change * (x - mean)`, after `gate`'s slope.
  std::array<Tensor, 2> weigh(const Swish& gate, const Tensor& change, const Dims& shape) const;

  Aside aside_;
  const ChannelNorm& norm_;
  const ChannelOperands& in_;
  Site site_;
  MapOptions wide_;
  Dims channel_shape_;
  Tensor x_;
  double count_;
  // The mean is `center_ + rest_`. Their sum would round away what a narrow group consists of.
  Tensor center_;
  Tensor rest_;
  Tensor variance_;
  Tensor rstd_;
  // Before the gate, the result is `(x - center_) * scale_ + shift_`.
  Tensor scale_;
  Tensor shift_;
};

}  // namespace eaves
