#include "eaves/ops/math.h"
#include "math/special.h"
#include "ops/math/function.h"

namespace eaves {
namespace {

struct TanhBackward {
  // Factored, so that nothing cancels near 1.
  EAVES_FN auto operator()(auto grad, auto y) const { return grad * ((1 - y) * (1 + y)); }
};

}  // namespace

EAVES_FUNCTION_OP(sin);
EAVES_FUNCTION_OP(cos);
EAVES_FUNCTION_OP(tan);
EAVES_FUNCTION_OP(asin);
EAVES_FUNCTION_OP(acos);
EAVES_FUNCTION_OP(atan);
EAVES_FUNCTION_OP(sinh);
EAVES_FUNCTION_OP(cosh);
EAVES_FUNCTION_OP(tanh);
EAVES_FUNCTION_OP(asinh);

Tensor tanh_backward(const Tensor& grad, const Tensor& y) { return map(TanhBackward{}, {grad, y}); }
EAVES_OP(tanh_backward);

}  // namespace eaves
