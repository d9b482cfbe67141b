#include "eaves/ops/math.h"
#include "math/special.h"
#include "ops/math/function.h"

namespace eaves {
namespace {

// log(p / (1 - p)) is taken from the nearer end, where nothing cancels.
struct Logit {
  double eps;  // Or -inf.

  template <class N>
  EAVES_FN N operator()(N x) const {
    const auto p = value(x);
    const auto nearer = at_most(p, 1 - p);
    const auto kept = at_least(nearer, eps);
    const auto tiny = kept < 0x1p-120;  // Its reciprocal could overflow.
    const auto size = log1p((1 - 2 * kept) / select(tiny, 0x1p40 * abs(kept), kept));
    const auto y = copysign(select(tiny, size + 27.725887222397812, size), p - 0.5);
    const auto valid = select(kept < 0, math::kNan, y);
    if constexpr (math::IsDual<N>) {
      return chain(valid, x, select(nearer < eps, 0, select(kept < 0, valid, 1 / (p * (1 - p)))));
    } else {
      return valid;
    }
  }
};

}  // namespace

EAVES_FUNCTION_OP(exp);
EAVES_FUNCTION_OP(expm1);
EAVES_FUNCTION_OP(log);
EAVES_FUNCTION_OP(log1p);
EAVES_FUNCTION_OP(log2);
EAVES_FUNCTION_OP(log10);
EAVES_FUNCTION_OP(erf);
EAVES_FUNCTION_OP(erfc);

Tensor logit(const Tensor& x, std::optional<double> eps) {
  require(eps.value_or(0) >= 0 && eps.value_or(0) <= 0.5, "eps", "0 to 0.5", eps.value_or(0));
  return map(Logit{eps.value_or(-math::kInfinity)}, {x});
}
EAVES_OP(logit);

}  // namespace eaves
