// Random numbers. A seed gives the same uniforms on every platform and for any thread count, and
// the same normals to rounding. Without one, each call takes a fresh seed.
#pragma once

#include <optional>

#include "eaves/tensor.h"

#pragma GCC visibility push(default)

namespace eaves {

struct RandomOptions {
  std::optional<DType> dtype = {};
  std::optional<std::int64_t> seed = {};
};

/// Uniform values from 0 up to, but never, 1, in the shape and dtype of `x`.
/// Without a `seed`, torch tensors take one from PyTorch's generator.
Tensor rand_like(const Tensor& x, const RandomOptions& options = {});

/// Standard normal values in the shape and dtype of `x`.
/// Without a `seed`, torch tensors take one from PyTorch's generator.
Tensor randn_like(const Tensor& x, const RandomOptions& options = {});

}  // namespace eaves

#pragma GCC visibility pop
