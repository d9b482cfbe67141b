#include "eaves/ops/math.h"
#include "ops/math/bitwise.h"
#include "ops/operator.h"

namespace eaves {
namespace {

// The answer for each way that two numbers can stand.
struct Compare {
  static constexpr bool kIntegers = true;
  static constexpr bool kDifferentiable = false;
  int below = 0;
  int equal = 0;
  int above = 0;
  int unordered = 0;

  template <class V>
  EAVES_FN auto operator()(V x, V y) const {
    return select(x < y, V(below), select(x > y, V(above), select(x == y, V(equal), V(unordered))));
  }
};

// The answer for each count of operands that are not zero.
struct Logic {
  static constexpr bool kDifferentiable = false;
  int none = 0;
  int one = 0;
  int both = 0;

  template <class V>
  EAVES_FN auto operator()(V x, V y) const {
    return select(x == 0, select(y == 0, V(none), V(one)), select(y == 0, V(one), V(both)));
  }
};

// The answer for each class of number.
struct Classify {
  static constexpr bool kDifferentiable = false;
  int finite = 0;
  int highest = 0;
  int lowest = 0;
  int nan = 0;

  template <class V>
  EAVES_FN auto operator()(V x) const {
    const V other = select(x > 0, V(highest), select(x < 0, V(lowest), V(nan)));
    return select(abs(x) < math::kInfinity, V(finite), other);
  }
};

struct Close {
  static constexpr bool kDifferentiable = false;
  double rtol;
  double atol;
  int both_nan;

  template <class V>
  EAVES_FN auto operator()(V x, V y) const {
    const V gap = abs(x - y);
    const auto is_near = x == y || (gap < math::kInfinity && gap <= atol + rtol * abs(y));
    return select(is_near, V(1), select(isnan(x) && isnan(y), V(both_nan), V(0)));
  }
};

Tensor classify(Classify f, const Tensor& x, Site site = EAVES_CALLER) {
  const DType compute = x.dtype() == DType::float64 ? DType::float64 : DType::float32;
  return map(f, {x}, {.dtype = DType::boolean, .compute = compute}, site);
}

Tensor compare(Compare f, const Tensor& x, const Tensor& other, Site site = EAVES_CALLER) {
  require_defined(x, "x", site);
  require_defined(other, "other", site);
  require_dtype(x, x.dtype() != DType::uint64, "x", "a dtype that int64 holds", site);
  require_dtype(other, other.dtype() != DType::uint64, "other", "a dtype that int64 holds", site);
  const DType dtype = result_type(x, other);
  const bool is_short = is_floating(dtype) && size_of(dtype) == 2;
  const auto rounded = [&](const Tensor& y) { return is_short ? as_dtype(y, dtype) : y; };
  return map(f, {rounded(x), rounded(other)},
             {.dtype = DType::boolean, .compute = compute_type(dtype)}, site);
}

Tensor combine(Logic f, const Tensor& x, const Tensor& other, Site site = EAVES_CALLER) {
  if (x.dtype() == DType::boolean && other.dtype() == DType::boolean) {
    return f.none != 0 ? combine_bits(x, true, true, false, site)
                       : combine_bits(x, other, f.one != 0, f.both != 0, site);
  }
  const bool is_double = x.dtype() == DType::float64 || other.dtype() == DType::float64;
  return map(f, {x, other},
             {.dtype = DType::boolean, .compute = is_double ? DType::float64 : DType::float32},
             site);
}

}  // namespace

Tensor eq(const Tensor& x, const Tensor& other) { return compare({.equal = 1}, x, other); }
EAVES_OP(eq);

Tensor ne(const Tensor& x, const Tensor& other) { return compare({1, 0, 1, 1}, x, other); }
EAVES_OP(ne);

Tensor lt(const Tensor& x, const Tensor& other) { return compare({.below = 1}, x, other); }
EAVES_OP(lt);

Tensor le(const Tensor& x, const Tensor& other) {
  return compare({.below = 1, .equal = 1}, x, other);
}
EAVES_OP(le);

Tensor gt(const Tensor& x, const Tensor& other) { return compare({.above = 1}, x, other); }
EAVES_OP(gt);

Tensor ge(const Tensor& x, const Tensor& other) {
  return compare({.equal = 1, .above = 1}, x, other);
}
EAVES_OP(ge);

Tensor logical_and(const Tensor& x, const Tensor& other) { return combine({.both = 1}, x, other); }
EAVES_OP(logical_and);

Tensor logical_or(const Tensor& x, const Tensor& other) {
  return combine({.one = 1, .both = 1}, x, other);
}
EAVES_OP(logical_or);

Tensor logical_xor(const Tensor& x, const Tensor& other) { return combine({.one = 1}, x, other); }
EAVES_OP(logical_xor);

Tensor logical_not(const Tensor& x) { return combine({.none = 1}, x, false); }
EAVES_OP(logical_not);

Tensor isfinite(const Tensor& x) { return classify({.finite = 1}, x); }
EAVES_OP(isfinite);

Tensor isinf(const Tensor& x) { return classify({.highest = 1, .lowest = 1}, x); }
EAVES_OP(isinf);

Tensor isposinf(const Tensor& x) { return classify({.highest = 1}, x); }
EAVES_OP(isposinf);

Tensor isneginf(const Tensor& x) { return classify({.lowest = 1}, x); }
EAVES_OP(isneginf);

Tensor isnan(const Tensor& x) { return classify({.nan = 1}, x); }
EAVES_OP(isnan);

Tensor isclose(const Tensor& x, const Tensor& other, double rtol, double atol, bool equal_nan) {
  require(rtol >= 0, "rtol", "zero or more", rtol);
  require(atol >= 0, "atol", "zero or more", atol);
  const DType dtype = result_type(x, other);
  return map(Close{rtol, atol, equal_nan ? 1 : 0}, {x, other},
             {.dtype = DType::boolean,
              .compute = is_floating(dtype) ? compute_type(dtype) : DType::float64});
}
EAVES_OP(isclose);

}  // namespace eaves
