// Loss functions.
#pragma once

#include <string>

#include "eaves/tensor.h"

#pragma GCC visibility push(default)

namespace eaves {

struct LossOptions {
  std::string reduction = "mean";
};

/// `(x - target)^2`, with broadcasting. `reduction` is "mean", "sum" or "none".
Tensor mse_loss(const Tensor& x, const Tensor& target, const LossOptions& options = {});

/// The mean of `(pred - target)^2` where `mask` is not zero, in float32 or wider; 0 if it is
/// nowhere. `mask` broadcasts to `pred`, and what it hides reaches neither loss nor gradient, even
/// NaN. With `per_sample`, each index of axis 0 has its own mean.
Tensor masked_mse_loss(const Tensor& pred, const Tensor& target, const Tensor& mask,
                       bool per_sample = false);

}  // namespace eaves

#pragma GCC visibility pop
