#include "eaves/ops/reduction.h"
#include "ops/bools.h"
#include "ops/operator.h"

namespace eaves {
namespace {

Reduction over(Fold fold, const Tensor& x, const Dims& dim, bool keepdim,
               Site site = EAVES_CALLER) {
  return {fold, axes(dim, x.rank(), site), keepdim, x.dtype()};
}

Extremum extremum(Fold fold, const Tensor& x, std::optional<std::int64_t> dim, bool keepdim,
                  const ExtremumOptions& options, bool values, Site site = EAVES_CALLER) {
  Reduction reduction = over(fold, x, dim ? Dims(*dim) : Dims(), keepdim, site);
  const DType index_dtype = reduction.index_dtype = options.index_dtype;
  const std::int64_t count = reduced_count(x, reduction.axes);
  require(index_dtype == DType::int64 || (index_dtype == DType::int32 && count - 1 <= INT32_MAX),
          "index_dtype", "int64, or int32 for at most 2^31 elements", index_dtype, site);
  if (x.dtype() == DType::uint64 && count > 0) {  // No compute type orders it.
    const Sorted first = sort_lines(dim ? x : reshape(x, count), dim ? axis(*dim, x.rank()) : 0,
                                    {0, 1, fold == Fold::argmax, false}, site);
    const Dims shape = reduced_shape(x.shape(), reduction.axes, keepdim);
    return {first.values.view(shape), as_dtype(first.indices, index_dtype).view(shape)};
  }
  if (!values) return {{}, reduce_indices(x, reduction, site)};
  const Reduced both = reduce(x, reduction, site);
  return {both.values, both.indices};
}

}  // namespace

Tensor sum(const Tensor& x, const Dims& dim, bool keepdim, const SumOptions& options) {
  Reduction reduction = over(Fold::sum, x, dim, keepdim);
  reduction.dtype = options.dtype.value_or(is_floating(x.dtype()) ? x.dtype() : DType::int64);
  return reduce(operand_for(x, reduction.dtype), reduction).values;
}
EAVES_OP(sum);

Tensor mean(const Tensor& x, const Dims& dim, bool keepdim, const SumOptions& options) {
  Reduction reduction = over(Fold::sum, x, dim, keepdim);
  reduction.dtype = options.dtype.value_or(x.dtype());
  if (!is_floating(reduction.dtype)) {
    fail(Error::Kind::type, "mean", options.dtype ? "dtype" : "x", "a floating dtype",
         name(reduction.dtype));
  }
  reduction.divisor = static_cast<double>(reduced_count(x, reduction.axes));
  return reduce(x, reduction).values;
}
EAVES_OP(mean);

namespace extended {
Tensor cumsum(const Tensor& x, std::int64_t dim, const SumOptions& options,
              const ScanOptions& run) {
  require_array(x, "x");
  const DType dtype = options.dtype.value_or(is_floating(x.dtype()) ? x.dtype() : DType::int64);
  const int along = axis(dim, x.rank());
  const Tensor terms = operand_for(x, dtype);
  return run.exclusive ? exclusive_scan(terms, along, dtype, run.reverse)
                       : scan(terms, along, dtype, run.reverse);
}
EAVES_OP(cumsum);
}  // namespace extended

Tensor cumsum(const Tensor& x, std::int64_t dim, const SumOptions& options) {
  return extended::cumsum(x, dim, options);
}

Tensor amax(const Tensor& x, const Dims& dim, bool keepdim) {
  return reduce(x, over(Fold::max, x, dim, keepdim)).values;
}
EAVES_OP(amax);

Tensor amin(const Tensor& x, const Dims& dim, bool keepdim) {
  return reduce(x, over(Fold::min, x, dim, keepdim)).values;
}
EAVES_OP(amin);

Extremum max(const Tensor& x, std::int64_t dim, bool keepdim, const ExtremumOptions& options) {
  return extremum(Fold::argmax, x, dim, keepdim, options, true);
}
EAVES_OP(max);

Extremum min(const Tensor& x, std::int64_t dim, bool keepdim, const ExtremumOptions& options) {
  return extremum(Fold::argmin, x, dim, keepdim, options, true);
}
EAVES_OP(min);

Tensor argmax(const Tensor& x, std::optional<std::int64_t> dim, bool keepdim,
              const ExtremumOptions& options) {
  return extremum(Fold::argmax, x, dim, keepdim, options, false).indices;
}
EAVES_OP(argmax);

Tensor argmin(const Tensor& x, std::optional<std::int64_t> dim, bool keepdim,
              const ExtremumOptions& options) {
  return extremum(Fold::argmin, x, dim, keepdim, options, false).indices;
}
EAVES_OP(argmin);

}  // namespace eaves
