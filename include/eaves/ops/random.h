// Random numbers. A seed and an offset give the same integers, masks and uniforms on every platform
// and for any thread count, and the other distributions to rounding. Each offset, from 0 to
// 2^56 - 1, is a stream of its own, so add one to it for each call. Without a seed, each call takes
// a fresh one: from PyTorch's generator for torch tensors, and otherwise from the system.
#pragma once

#include <optional>

#include "eaves/tensor.h"

#pragma GCC visibility push(default)

namespace eaves {

struct RandomOptions {
  std::optional<DType> dtype = {};
  std::optional<std::int64_t> seed = {};
  std::int64_t offset = 0;
};

/// Uniform values from 0 up to, but never, 1, in the shape and dtype of `x`.
/// Without a `seed`, torch tensors take one from PyTorch's generator.
Tensor rand_like(const Tensor& x, const RandomOptions& options = {});

/// Standard normal values in the shape and dtype of `x`.
/// Without a `seed`, torch tensors take one from PyTorch's generator.
Tensor randn_like(const Tensor& x, const RandomOptions& options = {});

/// Uniform values from `low` up to, but never, `high`, in the shape and dtype of `x`.
/// The bounds hold after rounding, if the dtype has a value between them.
Tensor uniform_like(const Tensor& x, double low = 0.0, double high = 1.0,
                    const RandomOptions& options = {});

/// Normal values in the shape and dtype of `x`.
Tensor normal_like(const Tensor& x, double mean = 0.0, double std = 1.0,
                   const RandomOptions& options = {});

/// Normal values on condition that they lie from `a` to `b`, in the shape and dtype of `x`.
/// The bounds are values, not deviations, and hold after rounding.
Tensor trunc_normal_like(const Tensor& x, double mean = 0.0, double std = 1.0, double a = -2.0,
                         double b = 2.0, const RandomOptions& options = {});

/// Exponential values of rate `lambd`, never zero, in the shape and dtype of `x`.
Tensor exponential_like(const Tensor& x, double lambd = 1.0, const RandomOptions& options = {});

/// Integers from `low` to `high - 1`, in the shape and dtype of `x`, which must hold them all.
Tensor randint_like(const Tensor& x, std::int64_t low, std::int64_t high,
                    const RandomOptions& options = {});

/// Ones with probability `p` and otherwise zeros, in the shape and dtype of `x`.
/// `p` broadcasts to `x`, and by default is `x`. It counts in steps of 2^-24.
Tensor bernoulli(const Tensor& x, const Tensor& p = {}, const RandomOptions& options = {});

struct SeedOptions {
  std::optional<std::int64_t> seed = {};
  std::int64_t offset = 0;
};

/// `x * mask / (1 - p)`, where `mask` is `bernoulli(x, 1 - p)` for the same seed and offset.
/// No mask is stored: derivatives draw it again. Unless `training`, it is a copy of `x`.
Tensor dropout(const Tensor& x, double p = 0.5, bool training = true,
               const SeedOptions& options = {});

struct Dropped {
  Tensor values;
  Tensor mask;
};

/// `dropout`, and its bool mask, which is true for the elements that are kept.
Dropped dropout_with_mask(const Tensor& x, double p = 0.5, const SeedOptions& options = {});

/// `dropout`'s mask for the shape of `x`, as a uint8 vector: element i is bit `i % 8` of byte
/// `i / 8`, counted from the lowest. Spare bits are zero.
Tensor dropout_bits(const Tensor& x, double p = 0.5, const SeedOptions& options = {});

/// `x * mask * scale`, for a mask that is packed as by `dropout_bits`. Spare bytes are ignored.
Tensor masked_scale_bits(const Tensor& x, const Tensor& bits, double scale = 1.0);

struct Choice {
  Tensor indices;
  Tensor valid;
};

/// The coordinates of `count` true elements of `mask`, chosen without replacement, in random order.
/// `indices` is int64 `[count, axes]`. If too few are true, the last rows are zero and not `valid`.
/// Scratch: 32 bytes for each element of `mask`.
Choice random_choice_with_mask(const Tensor& mask, std::int64_t count = 256,
                               const SeedOptions& options = {});

}  // namespace eaves

#pragma GCC visibility pop
