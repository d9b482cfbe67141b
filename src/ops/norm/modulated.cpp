#include "eaves/ops/norm.h"
#include "ops/norm/moments.h"
#include "ops/norm/weights.h"

namespace eaves {
namespace {

template <bool PerToken>
struct AdaLayerNorm {
  static constexpr int kActivations = PerToken ? 3 : 1;
  double eps;

  EAVES_FN auto operator()(Row auto x, Row auto scale, Row auto shift) const {
    return standardize(x, eps).first * (1 + scale) + shift;
  }

  EAVES_FN auto backward(Row auto g, Row auto x, Row auto scale, Row auto /*shift*/) const {
    const auto y = standardize(dual(x, g * (1 + scale)), eps).first;
    return pack(tangent(y), g * value(y), g);
  }
};

struct GatedResidual {
  EAVES_FN auto operator()(auto x, auto y, auto gate) const { return x + gate * y; }
};

// A view that broadcasts to `x`.
Tensor modulation(const Tensor& given, const Tensor& x, std::string_view argument,
                  Site site = EAVES_CALLER) {
  require_floating(given, argument, site);
  Tensor lined_up = given;
  while (given.rank() == 2 && lined_up.rank() < x.rank()) lined_up = unsqueezed(lined_up, 1);
  require_broadcasts(lined_up, x.shape(), argument, site);
  return lined_up;
}

}  // namespace

Tensor ada_layer_norm(const Tensor& x, const Tensor& scale, const Tensor& shift, double eps) {
  require_floating(x, "x");
  require(x.rank() > 0, "x", "at least one axis", x.shape());
  require_eps(eps);
  const Tensor a = modulation(scale, x, "scale");
  const Tensor b = modulation(shift, x, "shift");
  const auto per_token = [&](const Tensor& m) {
    return m.shape() == x.shape() || (m.rank() > 1 && m.size(-2) != 1);
  };
  if (per_token(a) || per_token(b)) return row(AdaLayerNorm<true>{eps}, -1, {x, a, b});
  return row(AdaLayerNorm<false>{eps}, -1, {x, a, b});
}
EAVES_OP(ada_layer_norm);

Tensor gated_residual(const Tensor& x, const Tensor& y, const Tensor& gate) {
  require_floating(x, "x");
  require_floating(y, "y");
  require_shape(y, x.shape(), "y", "x's");
  return map(GatedResidual{}, {x, y, modulation(gate, x, "gate")}, {.dtype = x.dtype()});
}
EAVES_OP(gated_residual);

}  // namespace eaves
