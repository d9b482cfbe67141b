#include "eaves/ops/activation.h"
#include "eaves/ops/math.h"
#include "ops/operator.h"

namespace eaves {
namespace {

struct LeakyRelu {
  double slope;
  EAVES_FN auto operator()(auto x) const { return select(x > 0, x, slope * x); }
};

struct Elu {
  double alpha;
  double scale;
  double input_scale;
  EAVES_FN auto operator()(auto x) const {
    return select(x <= 0, alpha * scale * expm1(input_scale * x), scale * x);
  }
};

struct EluBackward {
  Elu elu;
  bool is_result;
  EAVES_FN auto operator()(auto grad, auto x) const {
    const double height = elu.alpha * elu.scale;
    const auto low = is_result ? x + height : height * exp(elu.input_scale * x);
    return grad * select(x <= 0, elu.input_scale * low, elu.scale);
  }
};

struct Heaviside {
  static constexpr bool kIntegers = true;
  static constexpr bool kDifferentiable = false;
  template <class V>
  EAVES_FN V operator()(V x, V at_zero) const {
    return select(x == 0, at_zero, select(x > 0, V(1), V(0)));
  }
};

struct Threshold {
  double limit;
  double value;
  EAVES_FN auto operator()(auto x) const { return select(x <= limit, value, x); }
};

struct HardSigmoid {
  EAVES_FN auto operator()(auto x) const {
    return select(x >= 3, 1, select(x <= -3, 0, (x + 3) * (1.0 / 6)));
  }
};

// Dividing last keeps the slope exact where it passes through zero.
struct HardSwish {
  EAVES_FN auto operator()(auto x) const {
    return select(x >= 3, x, select(x <= -3, -0.0, x * (x + 3) * (1.0 / 6)));
  }
};

}  // namespace

Tensor leaky_relu(const Tensor& x, double negative_slope) {
  return map(LeakyRelu{negative_slope}, {x});
}
EAVES_OP(leaky_relu);

Tensor elu(const Tensor& x, double alpha, double scale, double input_scale) {
  return map(Elu{alpha, scale, input_scale}, {x});
}
EAVES_OP(elu);

Tensor elu_backward(const Tensor& grad, const Tensor& x, double alpha, double scale,
                    double input_scale, bool is_result) {
  require(!is_result || alpha >= 0, "alpha", "zero or more, where x is the result", alpha);
  return map(EluBackward{{alpha, scale, input_scale}, is_result}, {grad, x});
}
EAVES_OP(elu_backward);

Tensor celu(const Tensor& x, double alpha) {
  require(alpha != 0, "alpha", "a number other than zero", alpha);
  return map(Elu{alpha, 1, 1 / alpha}, {x});
}
EAVES_OP(celu);

Tensor hardtanh(const Tensor& x, double min_val, double max_val) {
  require_floating(x, "x");
  require(min_val <= max_val, "max_val", "at least min_val", max_val);
  return clamp(x, min_val, max_val);
}
EAVES_OP(hardtanh);

Tensor heaviside(const Tensor& x, const Tensor& values) {
  require_fits(values, result_type(x, values), "values");
  return map(Heaviside{}, {x, values});
}
EAVES_OP(heaviside);

Tensor threshold(const Tensor& x, double threshold, double value) {
  require_floating(x, "x");
  return map(Threshold{threshold, value}, {x});
}
EAVES_OP(threshold);

Tensor hardsigmoid(const Tensor& x) { return map(HardSigmoid{}, {x}); }
EAVES_OP(hardsigmoid);

Tensor hardswish(const Tensor& x) { return map(HardSwish{}, {x}); }
EAVES_OP(hardswish);

}  // namespace eaves
