#include "ops/reduction/norm.h"

#include <cmath>

#include "eaves/ops/reduction.h"
#include "ops/operator.h"

namespace eaves {
namespace {

// With `counts`, 1 for anything but zero.
struct Magnitude {
  bool counts = false;

  template <class V>
  EAVES_FN V operator()(V x) const {
    return counts ? select(x == 0, V(0), V(1)) : abs(x);
  }
};

struct Square {
  static constexpr bool kIntegers = true;
  double scale = 1;
  EAVES_FN auto operator()(auto x) const { return square(x) * scale; }
};

// The norm of a zero vector has no slope, rather than an infinite one.
struct Root {
  EAVES_FN auto operator()(auto x) const { return select(x == 0, 0, sqrt(x)); }
};

// What magnitudes are measured in. A norm does not depend on it, so it is a constant.
EAVES_FN auto unit(auto extreme) {
  const auto size = constant(extreme);
  return select(size > 0 && size < math::kInfinity, size, 1);
}

struct Power {
  double ord;
  EAVES_FN auto operator()(auto x, auto extreme) const {
    return select(x == 0, ord > 0 ? 0 : math::kInfinity, pow(abs(x) / unit(extreme), ord));
  }
};

struct PowerRoot {
  double exponent;
  EAVES_FN auto operator()(auto total, auto extreme) const {
    return select(total == 0, exponent > 0 ? 0 : math::kInfinity,
                  pow(total, exponent) * unit(extreme));
  }
};

// The sums of `f(x)`, which is the magnitude or with `squares` the square. Their axes are kept.
template <class F>
Tensor power_sums(const F& f, bool squares, const Tensor& x, Axes reduced, MapOptions options,
                  Site site) {
  const bool is_single = options.compute.value_or(DType::float32) == DType::float32;
  Tensor sums = is_single ? try_power_sums(x, reduced, squares, *options.dtype, site) : Tensor();
  if (sums.defined()) return sums;
  options.sum_to = reduced_shape(x.shape(), reduced);
  return map(f, {x}, options, site);
}

}  // namespace

Tensor norm_over(const Tensor& x, double ord, Axes reduced, bool keepdim, DType dtype, Site site) {
  require(!std::isnan(ord), "ord", "a number or an infinity", ord, site);
  const bool is_empty = reduced_count(x, reduced) == 0;
  require(!is_empty || (ord >= 0 && std::isfinite(ord)), "ord",
          "a finite order of 0 or more, as there are no elements", ord, site);
  const Dims kept = reduced_shape(x.shape(), reduced);
  const Dims shape = reduced_shape(x.shape(), reduced, keepdim);
  const DType wide = compute_type(promote(x.dtype(), dtype));
  const Fold dominant = ord > 0 ? Fold::max : Fold::min;
  if (ord == 0 || ord == 1) {
    const MapOptions options = {.dtype = dtype, .compute = wide, .sum_to = kept};
    return reshape(ord == 0 ? map(Magnitude{true}, {x}, options, site)
                            : power_sums(Magnitude{}, false, x, reduced, options, site),
                   shape);
  }
  if (ord == 2) {
    const Tensor power = power_sums(Square{}, true, x, reduced, {.dtype = wide}, site);
    return map(Root{}, {reshape(power, shape)}, {.dtype = dtype, .compute = wide}, site);
  }
  if (std::isinf(ord)) {
    if (!is_variable(x)) return reduce_magnitudes(x, {dominant, reduced, keepdim, dtype}, site);
    const Tensor sizes = map(Magnitude{}, {x}, {}, site);
    return as_dtype(reduce(sizes, {dominant, reduced, keepdim, x.dtype()}, site).values, dtype);
  }
  // In units of the dominant magnitude, high powers neither overflow nor vanish.
  const Tensor extreme = std::abs(ord) > 1 && !is_empty
                             ? reduce_magnitudes(x, {dominant, reduced, true, wide}, site)
                             : Tensor(1.0);
  const Tensor power = map(Power{ord}, {x, extreme}, {.dtype = wide, .sum_to = kept}, site);
  const MapOptions options = {.dtype = dtype, .compute = DType::float64, .contiguous = true};
  return map(PowerRoot{1 / ord}, {power, extreme}, options, site).view(shape);
}

Tensor vector_norm(const Tensor& x, double ord, const Dims& dim, bool keepdim) {
  require_floating(x, "x");
  return norm_over(x, ord, axes(dim, x.rank()), keepdim, x.dtype());
}
EAVES_OP(vector_norm);

Tensor square_sum(const Tensor& x, const Dims& dim, bool keepdim, const SquareSumOptions& options) {
  require_array(x, "x");
  const Axes reduced = axes(dim, x.rank());
  const DType otherwise = options.scale == 1 ? DType::int64 : DType::float32;
  const MapOptions how = {.dtype = is_floating(x.dtype()) ? x.dtype() : otherwise,
                          .sum_to = reduced_shape(x.shape(), reduced)};
  const Tensor sums = options.scale == 1 ? power_sums(Square{}, true, x, reduced, how, "square_sum")
                                         : map(Square{options.scale}, {x}, how);
  return reshape(sums, reduced_shape(x.shape(), reduced, keepdim));
}
EAVES_OP(square_sum);

}  // namespace eaves
