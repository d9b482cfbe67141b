#include "eaves/ops/math.h"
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

}  // namespace eaves
