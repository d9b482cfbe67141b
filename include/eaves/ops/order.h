// Sorting and order statistics. Sorts are stable, in both directions, and NaN is highest.
#pragma once

#include <optional>
#include <string>

#include "eaves/tensor.h"

#pragma GCC visibility push(default)

namespace eaves {

struct Ranked {
  Tensor values;
  Tensor indices;
};

struct SortOptions {
  bool stable = true;
  Tensor index = {};
};

/// The values along `dim` in order, and their int64 indices. It is stable whatever `stable` says.
/// An `index` of integers, which broadcasts to `x`, is reordered with it and takes their place.
Ranked sort(const Tensor& x, std::int64_t dim = -1, bool descending = false,
            const SortOptions& options = {});

/// The indices that `sort` gives.
Tensor argsort(const Tensor& x, std::int64_t dim = -1, bool descending = false,
               const SortOptions& options = {});

/// The `k` largest values along `dim`, or the smallest, and their indices. They are always sorted.
Ranked topk(const Tensor& x, std::int64_t k, std::int64_t dim = -1, bool largest = true,
            bool sorted = true);

/// The lower middle value along `dim`, or the first NaN, and its index.
/// Without `dim`: the median of all elements alone, which Python gets as one array.
Ranked median(const Tensor& x, std::optional<std::int64_t> dim = {}, bool keepdim = false);

struct QuantileOptions {
  std::string interpolation = "linear";
};

/// The value at rank `q * (n - 1)` along `dim`, or among all elements; NaN if there is one.
/// Between ranks, `interpolation` is "linear", "lower", "higher", "midpoint" or "nearest".
Tensor quantile(const Tensor& x, double q, std::optional<std::int64_t> dim = {},
                bool keepdim = false, const QuantileOptions& options = {});

}  // namespace eaves

#pragma GCC visibility pop
