#include "ops/norm/modulated.h"

#include "eaves/ops/norm.h"
#include "ops/norm/moments.h"

namespace eaves {
namespace {

template <bool PerToken>
struct AdaLayerNorm {
  static constexpr int kActivations = PerToken ? 3 : 1;
  double eps;
  double offset;

  EAVES_FN auto operator()(Row auto x, Row auto scale, Row auto shift) const {
    const auto [y, center, rstd] = standardize(x, eps);
    return pack(y * (offset + scale) + shift, center, rstd);
  }

  EAVES_FN auto backward(Row auto g, Row auto x, Row auto scale, Row auto /*shift*/) const {
    const auto y = standardize(dual(x, g * (offset + scale)), eps).first;
    return pack(tangent(y), g * value(y), g);
  }
};

struct Modulate {
  EAVES_FN auto operator()(auto x, auto scale, auto shift) const { return x * (1 + scale) + shift; }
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

template <int Results>
auto run_ada_layer_norm(const Tensor& x, const Tensor& scale, const Tensor& shift, double eps,
                        const AdaLayerNormOptions& options, Site site = EAVES_CALLER) {
  RowWeights w = row_weights(x, "weight", options.weight, options.bias, site);
  require_eps(eps, site);
  const bool has_weights = options.weight.defined() || options.bias.defined();
  if (has_weights) {
    w = modulated(w, x, scale, shift, site);
  } else {
    w = {"scale", modulation(scale, x, "scale", site), modulation(shift, x, "shift", site)};
  }
  const auto per_token = [&](const Tensor& m) {
    return m.shape() == x.shape() || (m.rank() > 1 && m.size(-2) != 1);
  };
  const double offset = has_weights ? 0 : 1;
  const RowOptions layout = {.contiguous = Results > 1};
  if (per_token(w.weight) || per_token(w.bias)) {
    return row<Results>(AdaLayerNorm<true>{eps, offset}, -1, {x, w.weight, w.bias}, layout, site);
  }
  return row<Results>(AdaLayerNorm<false>{eps, offset}, -1, {x, w.weight, w.bias}, layout, site);
}

}  // namespace

RowWeights modulated(const RowWeights& w, const Tensor& x, const Tensor& scale, const Tensor& shift,
                     Site site) {
  const MapOptions wide = {.dtype = compute_type(x.dtype())};
  Tensor a = modulation(scale, x, "scale", site);
  const Tensor b = modulation(shift, x, "shift", site);
  // Its gradient arrives by two ways, and is rounded once they have met.
  if (is_variable(a)) a = as_dtype(a, promote(a.dtype(), DType::float32));
  const Input factor = {a, "scale"};
  return {"scale", map(Modulate{}, {{w.weight, w.name}, factor, Tensor(kNoBias)}, wide, site),
          w.bias.is_number() && number(w.bias) == 0
              ? b
              : map(Modulate{}, {{w.bias, "bias"}, factor, {b, "shift"}}, wide, site)};
}

namespace extended {
Tensor ada_layer_norm(const Tensor& x, const Tensor& scale, const Tensor& shift, double eps,
                      const AdaLayerNormOptions& options) {
  return run_ada_layer_norm<1>(x, scale, shift, eps, options);
}
EAVES_OP(ada_layer_norm);
}  // namespace extended

Tensor ada_layer_norm(const Tensor& x, const Tensor& scale, const Tensor& shift, double eps) {
  return extended::ada_layer_norm(x, scale, shift, eps);
}

LayerNormStats ada_layer_norm_with_stats(const Tensor& x, const Tensor& scale, const Tensor& shift,
                                         double eps, const AdaLayerNormOptions& options) {
  const auto [y, center, rstd] = run_ada_layer_norm<3>(x, scale, shift, eps, options);
  return {y, center, rstd};
}
EAVES_OP(ada_layer_norm_with_stats);

Tensor modulate(const Tensor& x, const Tensor& scale, const Tensor& shift) {
  require_floating(x, "x");
  const Tensor a = scale.defined() ? modulation(scale, x, "scale") : Tensor(0.0);
  const Tensor b = shift.defined() ? modulation(shift, x, "shift") : Tensor(kNoBias);
  return map(Modulate{}, {x, a, b}, {.dtype = x.dtype()});
}
EAVES_OP(modulate);

Tensor gated_residual(const Tensor& x, const Tensor& y, const Tensor& gate) {
  require_floating(x, "x");
  require_floating(y, "y");
  require_shape(y, x.shape(), "y", "x's");
  return map(GatedResidual{}, {x, y, modulation(gate, x, "gate")}, {.dtype = x.dtype()});
}
EAVES_OP(gated_residual);

}  // namespace eaves
