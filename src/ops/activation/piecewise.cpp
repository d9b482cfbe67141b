#include "eaves/ops/activation.h"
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
