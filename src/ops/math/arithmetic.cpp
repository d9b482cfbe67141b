#include "eaves/ops/math.h"
#include "ops/bools.h"
#include "ops/operator.h"
#include "skeleton/storage.h"

namespace eaves {
namespace {

struct Add : Listed {
  static constexpr bool kIntegers = true;
  EAVES_FN auto operator()(auto x, auto y) const { return x + y; }
};

struct Sub : Listed {
  static constexpr bool kIntegers = true;
  EAVES_FN auto operator()(auto x, auto y) const { return x - y; }
};

struct AddScaled : Listed {
  static constexpr bool kIntegers = true;
  EAVES_FN auto operator()(auto x, auto y, auto alpha) const { return x + alpha * y; }
};

struct SubScaled : Listed {
  static constexpr bool kIntegers = true;
  EAVES_FN auto operator()(auto x, auto y, auto alpha) const { return x - alpha * y; }
};

struct Mul : Listed {
  static constexpr bool kIntegers = true;
  EAVES_FN auto operator()(auto x, auto y) const { return x * y; }
};

struct Neg : Listed {
  static constexpr bool kIntegers = true;
  EAVES_FN auto operator()(auto x) const { return -x; }
};

template <class Plain, class Scaled>
Tensor combine(const Tensor& x, const Tensor& other, const Tensor& alpha,
               Site site = EAVES_CALLER) {
  if (alpha.is_number() && number(alpha) == 1) return map(Plain{}, {x, other}, {}, site);
  const DType dtype = result_type(x, other);
  require_dtype(alpha, is_floating(dtype) || !is_floating(alpha.dtype()), "alpha",
                "an integer, like the operands", site);
  return map(Scaled{}, {x, other, operand_for(alpha, dtype)}, {.dtype = dtype}, site);
}

void require_not_bool(const Tensor& x, std::string_view argument, Site site = EAVES_CALLER) {
  require_dtype(x, x.dtype() != DType::boolean, argument, "a numeric dtype", site);
}

struct Abs : Listed {
  static constexpr bool kIntegers = true;
  EAVES_FN auto operator()(auto x) const { return abs(x); }
};

struct Sign : Listed {
  static constexpr bool kIntegers = true;
  EAVES_FN auto operator()(auto x) const {
    return select(x > 0, 1, select(x < 0, -1, decltype(constant(x))(0)));
  }
};

}  // namespace

Tensor add(const Tensor& x, const Tensor& other, const AddOptions& options) {
  return combine<Add, AddScaled>(x, other, options.alpha);
}
EAVES_OP(add);

Tensor sub(const Tensor& x, const Tensor& other, const AddOptions& options) {
  require_not_bool(x, "x");
  require_not_bool(other, "other");
  return combine<Sub, SubScaled>(x, other, options.alpha);
}
EAVES_OP(sub);

Tensor mul(const Tensor& x, const Tensor& other) { return map(Mul{}, {x, other}); }
EAVES_OP(mul);

Tensor bias_add(const Tensor& x, const Tensor& bias, std::int64_t dim) {
  require_array(x, "x");
  require(x.rank() > 0, "x", "at least one axis", x.shape());
  const int along = axis(dim, x.rank());
  require_shape(bias, x.shape()[along], "bias", "x's axis dim");
  Dims shape = bias.shape();
  while (along + shape.size() < x.rank()) shape.push_back(1);
  return map(Add{}, {x, bias.view(shape)});
}
EAVES_OP(bias_add);

Tensor neg(const Tensor& x) {
  require_not_bool(x, "x");
  return map(Neg{}, {x});
}
EAVES_OP(neg);

Tensor cast(const Tensor& x, DType dtype) {
  return is_storage(x.dtype()) || is_storage(dtype) ? cast_storage(x, dtype) : converted(x, dtype);
}
EAVES_OP(cast);

Tensor abs(const Tensor& x) { return map(Abs{}, {x}); }
EAVES_OP(abs);

Tensor sign(const Tensor& x) { return map(Sign{}, {x}); }
EAVES_OP(sign);

}  // namespace eaves
