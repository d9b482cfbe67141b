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

/// The product over `dim`, multiplied in float64 or int64. Dtypes are as for `sum`.
Tensor prod(const Tensor& x, const Dims& dim = {}, bool keepdim = false,
            const SumOptions& options = {});

struct SquareSumOptions {
  double scale = 1.0;
};

/// `scale` times the sum of `x * x` over `dim`. Integers give int64, or float32 if scaled.
Tensor square_sum(const Tensor& x, const Dims& dim = {}, bool keepdim = false,
                  const SquareSumOptions& options = {});

/// `log(sum(exp(x)))` over `dim`, without overflow. Integers give float32.
Tensor logsumexp(const Tensor& x, const Dims& dim = {}, bool keepdim = false);

/// Whether no element over `dim` is zero. The result is bool, or uint8 if `x` is.
Tensor all(const Tensor& x, const Dims& dim = {}, bool keepdim = false);

/// Whether some element over `dim` is not zero. The result is bool, or uint8 if `x` is.
Tensor any(const Tensor& x, const Dims& dim = {}, bool keepdim = false);

/// Whether the two have the same shape and values, as a bool tensor without axes.
Tensor tensor_equal(const Tensor& x, const Tensor& other);

struct ScanOptions {
  bool exclusive = false;
  bool reverse = false;
};

namespace extended {
/// The running sums along `dim`, added in float64 or int64. Dtypes are as for `sum`.
/// With `exclusive` each leaves its own element out, and with `reverse` they start from the end.
Tensor cumsum(const Tensor& x, std::int64_t dim, const SumOptions& options = {},
              const ScanOptions& run = {});
}  // namespace extended
Tensor cumsum(const Tensor& x, std::int64_t dim, const SumOptions& options = {});

struct VarianceOptions {
  std::optional<double> correction = {};
};

/// The variance over `dim`: squared distances from the mean, over their count less `correction`.
/// That is 1 by default, and 0 if `unbiased` is false.
Tensor var(const Tensor& x, const Dims& dim = {}, std::optional<bool> unbiased = {},
           bool keepdim = false, const VarianceOptions& options = {});

/// The square root of `var`.
Tensor std(const Tensor& x, const Dims& dim = {}, std::optional<bool> unbiased = {},
           bool keepdim = false, const VarianceOptions& options = {});

struct VarMean {
  Tensor var;
  Tensor mean;
};

/// `var` and `mean`, from one reading of `x`.
VarMean var_mean(const Tensor& x, const Dims& dim = {}, std::optional<bool> unbiased = {},
                 bool keepdim = false, const VarianceOptions& options = {});

struct StdMean {
  Tensor std;
  Tensor mean;
};

/// `std` and `mean`, from one reading of `x`.
StdMean std_mean(const Tensor& x, const Dims& dim = {}, std::optional<bool> unbiased = {},
                 bool keepdim = false, const VarianceOptions& options = {});

/// The largest value over `dim`; NaN if there is one. Ties share the gradient.
Tensor amax(const Tensor& x, const Dims& dim = {}, bool keepdim = false);

/// The smallest value over `dim`; NaN if there is one. Ties share the gradient.
Tensor amin(const Tensor& x, const Dims& dim = {}, bool keepdim = false);

/// The `ord`-norm over `dim`: `sum(abs(x) ** ord) ** (1 / ord)`. Order 0 counts the elements that
/// are not zero, and the infinities give the largest and the smallest magnitude.
Tensor vector_norm(const Tensor& x, double ord = 2.0, const Dims& dim = {}, bool keepdim = false);

struct ExtremumOptions {
  DType index_dtype = DType::int64;
};

struct Extremum {
  Tensor values;
  Tensor indices;
};

/// The largest value along `dim` and its index: the first NaN, or else the first tie.
/// `index_dtype` is int64 or int32.
Extremum max(const Tensor& x, std::int64_t dim, bool keepdim = false,
             const ExtremumOptions& options = {});

/// The smallest value along `dim` and its index: the first NaN, or else the first tie.
/// `index_dtype` is int64 or int32.
Extremum min(const Tensor& x, std::int64_t dim, bool keepdim = false,
             const ExtremumOptions& options = {});

/// The index that `max` gives; without `dim`, in the flattened tensor.
Tensor argmax(const Tensor& x, std::optional<std::int64_t> dim = {}, bool keepdim = false,
              const ExtremumOptions& options = {});

/// The index that `min` gives; without `dim`, in the flattened tensor.
Tensor argmin(const Tensor& x, std::optional<std::int64_t> dim = {}, bool keepdim = false,
              const ExtremumOptions& options = {});

}  // namespace eaves
#pragma GCC visibility pop
