// Norms of a sum, which they also give.
#include "eaves/ops/norm.h"
#include "ops/norm/moments.h"
#include "ops/norm/weights.h"
#include "skeleton/fused_row.h"

namespace eaves {
namespace {

struct AddNorm {
  static constexpr int kActivations = 2;
  static constexpr int kGraded = 2;
  Normalizer norm;
  double alpha;

  EAVES_FN auto operator()(Row auto x, Row auto residual, Row auto w, Row auto bias) const {
    const auto total = x * alpha + residual;
    const auto [y, rstd] = norm(total);
    return pack(y * w + bias, total, rstd);
  }

  EAVES_FN auto backward(Row auto g, Row auto g_sum, Row auto x, Row auto residual, Row auto w,
                         Row auto /*bias*/) const {
    const auto y = norm(dual(x * alpha + residual, g * w)).first;
    const auto both = tangent(y) + g_sum;
    return pack(both * alpha, both, g * value(y), g);
  }
};

struct AddNormTwice {
  static constexpr int kActivations = 2;
  static constexpr bool kDifferentiable = false;
  double eps;

  EAVES_FN auto operator()(Row auto x, Row auto residual, Row auto w) const {
    const auto total = x + residual;
    const auto rstd = rsqrt(mean(square(total)) + eps);
    const auto y = total * rstd * w;
    return pack(y, y, total, rstd);
  }
};

constexpr FusedOptions kWithoutStats = {.wanted = 3};

Tensors add_norm(const AddNorm& f, const Tensor& x, const Tensor& residual, const RowWeights& w,
                 FusedOptions options, Site site = EAVES_CALLER) {
  require_addend(residual, x, "residual", site);
  require_eps(f.norm.eps, site);
  options.twins = f.alpha == 1;
  return fused_row(f, {x, residual, w.weight, w.bias}, options, site);
}

}  // namespace

NormAndSum add_layer_norm(const Tensor& x, const Tensor& residual, const Tensor& weight,
                          const Tensor& bias, double eps, const AddNormOptions& options) {
  const Tensors found = add_norm({{eps, true}, options.alpha}, x, residual,
                                 row_weights(x, "weight", weight, bias), kWithoutStats);
  return {found[0], found[1]};
}
EAVES_OP(add_layer_norm);

NormAndSum add_rms_norm(const Tensor& x, const Tensor& residual, const Tensor& w, double eps) {
  const Tensors found =
      add_norm({{eps, false}, 1}, x, residual, row_weights(x, "w", w, {}), kWithoutStats);
  return {found[0], found[1]};
}
EAVES_OP(add_rms_norm);

AddRmsNormCast add_rms_norm_cast(const Tensor& x, const Tensor& residual, const Tensor& w,
                                 double eps) {
  const RowWeights weights = row_weights(x, "w", w, {});
  const FusedOptions first_wide = {.dtypes = {compute_type(x.dtype())}};
  // Four results and their tangents are more than one launch can store.
  if (is_variable(x) || is_variable(residual) || is_variable(w)) {
    const Tensors found = add_norm({{eps, false}, 1}, x, residual, weights, first_wide);
    return {found[0], converted(found[0], x.dtype()), found[1], found[2]};
  }
  require_addend(residual, x, "residual");
  require_eps(eps);
  const Tensors found = fused_row(AddNormTwice{eps}, {x, residual, weights.weight}, first_wide);
  return {found[0], found[1], found[2], found[3]};
}
EAVES_OP(add_rms_norm_cast);

}  // namespace eaves
