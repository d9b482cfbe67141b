#include <cmath>

#include "eaves/ops/math.h"
#include "ops/bools.h"
#include "ops/operator.h"

namespace eaves {
namespace {

struct Minimum : Listed {
  static constexpr bool kIntegers = true;
  EAVES_FN auto operator()(auto x, auto y) const { return minimum(x, y); }
};

struct Maximum : Listed {
  static constexpr bool kIntegers = true;
  EAVES_FN auto operator()(auto x, auto y) const { return maximum(x, y); }
};

// As in PyTorch, a value on a bound that is a tensor shares the gradient with it. On a bound that
// is a number it gets none.
struct Clamp {
  static constexpr bool kIntegers = true;
  EAVES_FN auto operator()(auto x, auto low, auto high) const {
    return minimum(maximum(x, low), high);
  }
};

struct ClampToNumbers {
  static constexpr bool kIntegers = true;
  EAVES_FN auto operator()(auto x, auto low, auto high) const {
    return at_most(at_least(x, constant(low)), constant(high));
  }
};

struct Where {
  static constexpr bool kIntegers = true;
  EAVES_FN auto operator()(auto condition, auto x, auto y) const {
    return select(condition != 0, x, y);
  }
};

struct MaskedFill {
  static constexpr bool kIntegers = true;
  EAVES_FN auto operator()(auto x, auto mask, auto fill) const {
    return select(mask != 0, fill, x);
  }
};

bool is_plain_bound(const Tensor& bound) {
  return !bound.defined() ||
         (bound.is_number() && !std::isnan(number(bound)) && !is_variable(bound));
}

void require_mask(const Tensor& mask, std::string_view argument, Site site = EAVES_CALLER) {
  require_dtype(mask, mask.dtype() == DType::boolean, argument, "bool", site);
}

Tensor choose(const Tensor& condition, const Tensor& x, const Tensor& other,
              Site site = EAVES_CALLER) {
  require_mask(condition, "condition", site);
  require_fits(x, result_type(x, other), "x", site);
  require_fits(other, result_type(x, other), "other", site);
  return map(Where{}, {condition, x, other}, {}, site);
}

}  // namespace

Tensor minimum(const Tensor& x, const Tensor& other) {
  require_fits(other, result_type(x, other), "other");
  return map(Minimum{}, {x, other});
}
EAVES_OP(minimum);

Tensor maximum(const Tensor& x, const Tensor& other) {
  require_fits(other, result_type(x, other), "other");
  return map(Maximum{}, {x, other});
}
EAVES_OP(maximum);

Tensor clamp(const Tensor& x, const Tensor& min, const Tensor& max) {
  require(min.defined() || max.defined(), "min or max", "at least one", "neither");
  const DType dtype = result_type(x, min, max);
  require_fits(min, dtype, "min");
  require_fits(max, dtype, "max");
  const Tensor low = value_or(min, is_floating(dtype) ? Tensor(-math::kInfinity) : INT64_MIN);
  const Tensor high = value_or(max, is_floating(dtype) ? Tensor(math::kInfinity) : INT64_MAX);
  if (is_plain_bound(min) && is_plain_bound(max)) {
    return map(ClampToNumbers{}, {x, low, high}, {.dtype = dtype});
  }
  return map(Clamp{}, {x, low, high}, {.dtype = dtype});
}
EAVES_OP(clamp);

Tensor where(const Tensor& condition, const Tensor& x, const Tensor& other) {
  return choose(condition, x, other);
}
EAVES_OP(where);

Tensor where_rows(const Tensor& condition, const Tensor& x, const Tensor& other) {
  require_array(condition, "condition");
  require(condition.rank() <= x.rank(), "condition", "at most x's axes", condition.shape());
  require_broadcasts(other, x.shape(), "other");
  Dims shape = condition.shape();
  while (shape.size() < x.rank()) shape.push_back(1);
  return choose(condition.view(shape), x, other);
}
EAVES_OP(where_rows);

Tensor masked_fill(const Tensor& x, const Tensor& mask, const Tensor& value) {
  require_mask(mask, "mask");
  require(value.rank() == 0, "value", "a number or a tensor without axes", value.shape());
  require_fits(value, x.dtype(), "value");
  return map(MaskedFill{}, {x, mask, operand_for(value, x.dtype())},
             {.dtype = x.dtype(), .contiguous = true});
}
EAVES_OP(masked_fill);

}  // namespace eaves
