#include "eaves/ops/math.h"
#include "ops/operator.h"

namespace eaves {
namespace {

struct Square : Listed {
  static constexpr bool kIntegers = true;
  EAVES_FN auto operator()(auto x) const { return square(x); }
};

struct Cube : Listed {
  EAVES_FN auto operator()(auto x) const { return square(x) * x; }
};

struct Reciprocal : Listed {
  EAVES_FN auto operator()(auto x) const { return 1 / x; }
};

struct Sqrt : Listed {
  EAVES_FN auto operator()(auto x) const { return sqrt(x); }
};

struct Rsqrt : Listed {
  EAVES_FN auto operator()(auto x) const { return rsqrt(x); }
};

struct Pow : Listed {
  static constexpr bool kIntegers = true;
  EAVES_FN auto operator()(auto x, auto y) const { return pow(x, y); }
};

struct SqrtBackward {
  EAVES_FN auto operator()(auto grad, auto y) const { return grad / (2 * y); }
};

struct RsqrtBackward {
  EAVES_FN auto operator()(auto grad, auto y) const { return -0.5 * grad * y * y * y; }
};

}  // namespace

Tensor square(const Tensor& x) { return map(Square{}, {x}, {.dtype = result_type(x, 2)}); }
EAVES_OP(square);

Tensor sqrt(const Tensor& x) { return map(Sqrt{}, {x}); }
EAVES_OP(sqrt);

Tensor rsqrt(const Tensor& x) { return map(Rsqrt{}, {x}); }
EAVES_OP(rsqrt);

Tensor sqrt_backward(const Tensor& grad, const Tensor& y) { return map(SqrtBackward{}, {grad, y}); }
EAVES_OP(sqrt_backward);

Tensor rsqrt_backward(const Tensor& grad, const Tensor& y) {
  return map(RsqrtBackward{}, {grad, y});
}
EAVES_OP(rsqrt_backward);

Tensor reciprocal(const Tensor& x) { return map(Reciprocal{}, {x}); }
EAVES_OP(reciprocal);

Tensor pow(const Tensor& x, const Tensor& exponent) {
  if (exponent.is_number()) {
    const double y = number(exponent);
    const MapOptions options = {.dtype = result_type(x, exponent)};
    require(y >= 0 || kind_of(*options.dtype) > 1, "exponent", "zero or more for integers", y);
    if (y == 2) return map(Square{}, {x}, options);
    if (y == 3 && is_floating(*options.dtype)) return map(Cube{}, {x}, options);
    if (y == 0.5) return map(Sqrt{}, {x}, options);
    if (y == -0.5) return map(Rsqrt{}, {x}, options);
    if (y == -1) return map(Reciprocal{}, {x}, options);
  }
  return map(Pow{}, {x, exponent});
}
EAVES_OP(pow);

}  // namespace eaves
