#include "eaves/ops/activation.h"
#include "eaves/ops/math.h"
#include "ops/activation/gates.h"
#include "ops/operator.h"

namespace eaves {
namespace {

struct Relu {
  static constexpr bool kIntegers = true;
  // Unlike at_least alone, this passes a gradient through NaN, as PyTorch does.
  EAVES_FN auto operator()(auto x) const { return select(x <= 0, at_least(constant(x), 0), x); }
};

struct Relu6 {
  static constexpr bool kIntegers = true;
  EAVES_FN auto operator()(auto x) const { return at_most(at_least(x, 0), 6); }
};

struct Sigmoid : Listed {
  EAVES_FN auto operator()(auto x) const { return sigmoid(x); }
};

struct SigmoidBackward {
  EAVES_FN auto operator()(auto grad, auto y) const { return grad * (y * (1 - y)); }
};

struct Silu {
  EAVES_FN auto operator()(auto x) const { return silu(x); }
};

struct Gelu {
  EAVES_FN auto operator()(auto x) const { return gelu_by_erf(x); }
};

struct TanhGelu {
  EAVES_FN auto operator()(auto x) const { return gelu_by_tanh(x); }
};

// tanh(log(1 + e)) is n / (n + 2), for n = e (e + 2).
struct Mish {
  template <class N>
  EAVES_FN N operator()(N x) const {
    const auto low = at_least(value(x), -1000);
    const auto bounded = at_most(low, 20);
    const auto e = exp(bounded);
    const auto n = e * (e + 2);
    const auto share = 1 / (n + 2);
    const auto y = select(low > 20, low, low * (n * share));
    if constexpr (math::IsDual<N>) {
      return chain(y, x, n * share + 4 * bounded * (e * share) * ((e + 1) * share));
    } else {
      return y;
    }
  }
};

struct Softplus {
  double beta;
  double threshold;
  EAVES_FN auto operator()(auto x) const {
    return select(beta * x > threshold, x, softplus(beta * x) * (1 / beta));
  }
};

}  // namespace

Tensor relu(const Tensor& x) { return map(Relu{}, {x}); }
EAVES_OP(relu);

ReluMask relu_with_mask(const Tensor& x) {
  const Tensor mask = gt(detach(x), 0);
  return {map(Relu{}, {x}), mask};
}
EAVES_OP(relu_with_mask);

Tensor relu6(const Tensor& x) { return map(Relu6{}, {x}); }
EAVES_OP(relu6);

Tensor sigmoid(const Tensor& x) { return map(Sigmoid{}, {x}); }
EAVES_OP(sigmoid);

Tensor sigmoid_backward(const Tensor& grad, const Tensor& y) {
  return map(SigmoidBackward{}, {grad, y});
}
EAVES_OP(sigmoid_backward);

Tensor silu(const Tensor& x) { return map(Silu{}, {x}); }
EAVES_OP(silu);

Tensor swish(const Tensor& x, double beta) {
  return beta == 1 ? map(Silu{}, {x}) : map(SlopedSilu::of(beta, "beta"), {x});
}
EAVES_OP(swish);

Tensor gelu(const Tensor& x, const GeluOptions& options) {
  if (options.approximate == "tanh") return map(TanhGelu{}, {x});
  if (options.approximate == "sigmoid") return map(SlopedSilu::of(1.702, "approximate"), {x});
  require(options.approximate == "none", "approximate", "none, tanh or sigmoid",
          options.approximate);
  return map(Gelu{}, {x});
}
EAVES_OP(gelu);

Tensor mish(const Tensor& x) { return map(Mish{}, {x}); }
EAVES_OP(mish);

Tensor softplus(const Tensor& x, double beta, double threshold) {
  require(beta != 0, "beta", "a number other than zero", beta);
  return map(Softplus{beta, threshold}, {x});
}
EAVES_OP(softplus);

}  // namespace eaves
