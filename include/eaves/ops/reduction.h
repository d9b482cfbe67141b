// Reductions. An empty or absent `dim` means every axis; `keepdim` leaves them with size 1.
#pragma once

#include <optional>

#include "eaves/tensor.h"

#pragma GCC visibility push(default)
namespace eaves {

struct SumOptions {
  std::optional<DType> dtype = {};
};

/// The sum over `dim`, added in float32 or wider and rounded once, to `dtype`.
/// By default floating tensors keep their dtype, and the others give int64.
Tensor sum(const Tensor& x, const Dims& dim = {}, bool keepdim = false,
           const SumOptions& options = {});

/// The mean over `dim`, added in float32 or wider and rounded once, to `dtype`.
Tensor mean(const Tensor& x, const Dims& dim = {}, bool keepdim = false,
            const SumOptions& options = {});

/// The largest value over `dim`; NaN if there is one. Ties share the gradient.
Tensor amax(const Tensor& x, const Dims& dim = {}, bool keepdim = false);

/// The smallest value over `dim`; NaN if there is one. Ties share the gradient.
Tensor amin(const Tensor& x, const Dims& dim = {}, bool keepdim = false);

/// The `ord`-norm over `dim`. `ord` must be 1 or 2.
Tensor vector_norm(const Tensor& x, double ord = 2.0, const Dims& dim = {}, bool keepdim = false);

struct Extremum {
  Tensor values;
  Tensor indices;
};

/// The largest value along `dim` and its int64 index: the first NaN, or else the first tie.
Extremum max(const Tensor& x, std::int64_t dim, bool keepdim = false);

/// The smallest value along `dim` and its int64 index: the first NaN, or else the first tie.
Extremum min(const Tensor& x, std::int64_t dim, bool keepdim = false);

/// The index that `max` gives; without `dim`, in the flattened tensor.
Tensor argmax(const Tensor& x, std::optional<std::int64_t> dim = {}, bool keepdim = false);

/// The index that `min` gives; without `dim`, in the flattened tensor.
Tensor argmin(const Tensor& x, std::optional<std::int64_t> dim = {}, bool keepdim = false);

}  // namespace eaves
#pragma GCC visibility pop
