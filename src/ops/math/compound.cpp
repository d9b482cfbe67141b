// Several steps of arithmetic, rounded once.
#include "eaves/ops/math.h"
#include "ops/operator.h"

namespace eaves {
namespace {

struct AddProduct : Listed {
  static constexpr bool kIntegers = true;
  EAVES_FN auto operator()(auto x, auto a, auto b, auto scale) const { return x + scale * a * b; }
};

struct AddQuotient : Listed {
  EAVES_FN auto operator()(auto x, auto a, auto b, auto scale) const { return x + scale * a / b; }
};

// From the nearer end, so that both ends are exact.
struct Lerp : Listed {
  EAVES_FN auto operator()(auto x, auto end, auto weight) const {
    return select(abs(weight) < 0.5, x + weight * (end - x), end - (1 - weight) * (end - x));
  }
};

struct SquaredDifference {
  static constexpr bool kIntegers = true;
  EAVES_FN auto operator()(auto x, auto y) const { return square(x - y); }
};

struct MaskedScale {
  double scale;
  EAVES_FN auto operator()(auto x, auto mask) const { return x * (scale * constant(mask)); }
};

}  // namespace

Tensor addcmul(const Tensor& x, const Tensor& tensor1, const Tensor& tensor2,
               const AddcOptions& options) {
  const DType dtype = result_type(x, tensor1, tensor2);
  require_dtype(x, dtype != DType::boolean, "x", "a numeric dtype");
  require_dtype(options.value, is_floating(dtype) || !is_floating(options.value.dtype()), "value",
                "an integer, like the operands");
  return map(AddProduct{}, {x, tensor1, tensor2, options.value}, {.dtype = dtype});
}
EAVES_OP(addcmul);

Tensor addcdiv(const Tensor& x, const Tensor& tensor1, const Tensor& tensor2,
               const AddcOptions& options) {
  require_dtype(tensor1, is_floating(result_type(tensor1, tensor2)), "tensor1", "a floating dtype");
  return map(AddQuotient{}, {x, tensor1, tensor2, options.value},
             {.dtype = result_type(x, tensor1, tensor2)});
}
EAVES_OP(addcdiv);

Tensor lerp(const Tensor& x, const Tensor& end, const Tensor& weight) {
  require_floating(x, "x");
  return map(Lerp{}, {x, end, weight});
}
EAVES_OP(lerp);

Tensor squared_difference(const Tensor& x, const Tensor& other) {
  require_dtype(x, result_type(x, other) != DType::boolean, "x", "a numeric dtype");
  return map(SquaredDifference{}, {x, other});
}
EAVES_OP(squared_difference);

Tensor masked_scale(const Tensor& x, const Tensor& mask, double scale) {
  require_floating(x, "x");
  require_dtype(mask, !is_floating(mask.dtype()), "mask", "bool or an integer dtype");
  require_broadcasts(mask, x.shape(), "mask");
  return map(MaskedScale{scale}, {x, mask}, {.dtype = x.dtype()});
}
EAVES_OP(masked_scale);

}  // namespace eaves
