#include "eaves/ops/math.h"
#include "ops/operator.h"

namespace eaves {
namespace {

struct Exp {
  EAVES_FN auto operator()(auto x) const { return exp(x); }
};

struct Expm1 {
  EAVES_FN auto operator()(auto x) const { return expm1(x); }
};

struct Log {
  EAVES_FN auto operator()(auto x) const { return log(x); }
};

struct Log1p {
  EAVES_FN auto operator()(auto x) const { return log1p(x); }
};

struct Sin {
  EAVES_FN auto operator()(auto x) const { return sin(x); }
};

struct Cos {
  EAVES_FN auto operator()(auto x) const { return cos(x); }
};

struct Tanh {
  EAVES_FN auto operator()(auto x) const { return tanh(x); }
};

struct Erf {
  EAVES_FN auto operator()(auto x) const { return erf(x); }
};

struct TanhBackward {
  // Factored, so that nothing cancels near 1.
  EAVES_FN auto operator()(auto grad, auto y) const { return grad * ((1 - y) * (1 + y)); }
};

}  // namespace

Tensor exp(const Tensor& x) { return map(Exp{}, {x}); }
EAVES_OP(exp);

Tensor expm1(const Tensor& x) { return map(Expm1{}, {x}); }
EAVES_OP(expm1);

Tensor log(const Tensor& x) { return map(Log{}, {x}); }
EAVES_OP(log);

Tensor log1p(const Tensor& x) { return map(Log1p{}, {x}); }
EAVES_OP(log1p);

Tensor sin(const Tensor& x) { return map(Sin{}, {x}); }
EAVES_OP(sin);

Tensor cos(const Tensor& x) { return map(Cos{}, {x}); }
EAVES_OP(cos);

Tensor tanh(const Tensor& x) { return map(Tanh{}, {x}); }
EAVES_OP(tanh);

Tensor erf(const Tensor& x) { return map(Erf{}, {x}); }
EAVES_OP(erf);

Tensor tanh_backward(const Tensor& grad, const Tensor& y) { return map(TanhBackward{}, {grad, y}); }
EAVES_OP(tanh_backward);

}  // namespace eaves
