#include "eaves/ops/activation.h"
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

struct Sigmoid {
  EAVES_FN auto operator()(auto x) const { return sigmoid(x); }
};

struct SigmoidBackward {
  EAVES_FN auto operator()(auto grad, auto y) const { return grad * (y * (1 - y)); }
};

struct Silu {
  EAVES_FN auto operator()(auto x) const { return silu(x); }
};

struct SwiGlu {
  EAVES_FN auto operator()(auto gate, auto up) const { return silu(gate) * up; }
};

struct Gelu {
  EAVES_FN auto operator()(auto x) const {
    return self_gated(x, 40, [](auto v) EAVES_INLINE { return normal_cdf(v); });
  }
};

// (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel for negative u.
struct TanhGelu {
  EAVES_FN auto operator()(auto x) const {
    return self_gated(x, 40, [](auto v) EAVES_INLINE {
      return sigmoid(v * (1.5957691216057308 + 1.5957691216057308 * 0.044715 * square(v)));
    });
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

Tensor swiglu(const Tensor& gate, const Tensor& up) { return map(SwiGlu{}, {gate, up}); }
EAVES_OP(swiglu);

Tensor gelu(const Tensor& x, const GeluOptions& options) {
  if (options.approximate == "tanh") return map(TanhGelu{}, {x});
  require(options.approximate == "none", "approximate", "none or tanh", options.approximate);
  return map(Gelu{}, {x});
}
EAVES_OP(gelu);

Tensor softplus(const Tensor& x, double beta, double threshold) {
  require(beta != 0, "beta", "a number other than zero", beta);
  return map(Softplus{beta, threshold}, {x});
}
EAVES_OP(softplus);

}  // namespace eaves
