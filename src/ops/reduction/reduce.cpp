#include "eaves/ops/reduction.h"
#include "ops/operator.h"

namespace eaves {
namespace {

struct Magnitude {
  EAVES_FN auto operator()(auto x) const { return abs(x); }
};

struct Power {
  EAVES_FN auto operator()(auto x) const { return square(x); }
};

// The norm of a zero vector has no slope, rather than an infinite one.
struct Root {
  EAVES_FN auto operator()(auto x) const { return select(x == 0, 0, sqrt(x)); }
};

Reduction over(Fold fold, const Tensor& x, const Dims& dim, bool keepdim,
               Site site = EAVES_CALLER) {
  return {fold, axes(dim, x.rank(), site), keepdim, x.dtype()};
}

}  // namespace

Tensor sum(const Tensor& x, const Dims& dim, bool keepdim, const SumOptions& options) {
  Reduction reduction = over(Fold::sum, x, dim, keepdim);
  reduction.dtype = options.dtype.value_or(is_floating(x.dtype()) ? x.dtype() : DType::int64);
  return reduce(x, reduction).values;
}
EAVES_OP(sum, "reduce_sum reduce_sum_v2");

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
EAVES_OP(mean, "reduce_mean");

Tensor amax(const Tensor& x, const Dims& dim, bool keepdim) {
  return reduce(x, over(Fold::max, x, dim, keepdim)).values;
}
EAVES_OP(amax, "reduce_max reduce_max_v2");

Tensor amin(const Tensor& x, const Dims& dim, bool keepdim) {
  return reduce(x, over(Fold::min, x, dim, keepdim)).values;
}
EAVES_OP(amin, "reduce_min reduce_min_v2");

Tensor vector_norm(const Tensor& x, double ord, const Dims& dim, bool keepdim) {
  require_floating(x, "x");
  require(ord == 1 || ord == 2, "ord", "1 or 2", ord);
  const Axes reduced = axes(dim, x.rank());
  const Dims kept = reduced_shape(x.shape(), reduced);
  const Dims shape = reduced_shape(x.shape(), reduced, keepdim);
  if (ord == 1) return reshape(map(Magnitude{}, {x}, {.sum_to = kept}), shape);
  const Tensor power = map(Power{}, {x}, {.dtype = compute_type(x.dtype()), .sum_to = kept});
  return map(Root{}, {reshape(power, shape)}, {.dtype = x.dtype()});
}
EAVES_OP(vector_norm);

Extremum max(const Tensor& x, std::int64_t dim, bool keepdim) {
  const auto [values, indices] = reduce(x, over(Fold::argmax, x, dim, keepdim));
  return {values, indices};
}
EAVES_OP(max, "arg_max_with_value");

Extremum min(const Tensor& x, std::int64_t dim, bool keepdim) {
  const auto [values, indices] = reduce(x, over(Fold::argmin, x, dim, keepdim));
  return {values, indices};
}
EAVES_OP(min, "arg_min_with_value");

Tensor argmax(const Tensor& x, std::optional<std::int64_t> dim, bool keepdim) {
  return reduce_indices(x, over(Fold::argmax, x, dim ? Dims(*dim) : Dims(), keepdim));
}
EAVES_OP(argmax, "arg_max_v2");

Tensor argmin(const Tensor& x, std::optional<std::int64_t> dim, bool keepdim) {
  return reduce_indices(x, over(Fold::argmin, x, dim ? Dims(*dim) : Dims(), keepdim));
}
EAVES_OP(argmin, "arg_min");

}  // namespace eaves
