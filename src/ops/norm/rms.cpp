#include "eaves/ops/norm.h"
#include "ops/norm/weights.h"

namespace eaves {
namespace {

EAVES_FN auto inverse_rms(Row auto x, double eps) { return rsqrt(mean(square(x)) + eps); }

// Normalising has a symmetric Jacobian, so each backward here is a JVP along the weighted grad.
struct RmsNorm {
  double eps;
  double offset;

  EAVES_FN auto operator()(Row auto x, Row auto w, Row auto bias) const {
    const auto rstd = inverse_rms(x, eps);
    return pack(x * rstd * (w + offset) + bias, rstd);
  }

  EAVES_FN auto backward(Row auto g, Row auto x, Row auto w, Row auto /*bias*/) const {
    const auto moved = dual(x, g * (w + offset));
    const auto y = moved * inverse_rms(moved, eps);
    return pack(tangent(y), g * value(y), g);
  }
};

struct GatedRmsNorm {
  static constexpr int kActivations = 2;
  double eps;

  EAVES_FN auto operator()(Row auto x, Row auto z, Row auto w) const {
    return x * inverse_rms(x, eps) * w * silu(z);
  }

  EAVES_FN auto backward(Row auto g, Row auto x, Row auto z, Row auto w) const {
    const auto [gate, unused] = keep(silu(dual(z, g * w)));
    const auto moved = dual(x, g * w * value(gate));
    const auto y = moved * inverse_rms(moved, eps);
    return pack(tangent(y), tangent(gate) * value(y), g * value(gate) * value(y));
  }
};

struct L2Norm {
  double eps;

  EAVES_FN auto operator()(Row auto x) const { return x * rsqrt(sum(square(x)) + eps); }
  EAVES_FN auto backward(Row auto g, Row auto x) const { return tangent((*this)(dual(x, g))); }
};

struct Normalize2 {
  double eps;

  EAVES_FN auto operator()(Row auto x) const {
    return x * (1 / at_least(sqrt(sum(square(x))), eps));
  }
  EAVES_FN auto backward(Row auto g, Row auto x) const { return tangent((*this)(dual(x, g))); }
};

struct Normalize1 {
  double eps;

  EAVES_FN auto operator()(Row auto x) const { return x * (1 / at_least(sum(abs(x)), eps)); }

  EAVES_FN auto backward(Row auto g, Row auto x) const {
    const auto norm = sum(abs(x));
    const auto scale = 1 / at_least(norm, eps);
    const auto pull = select(norm > eps, sum(g * x) * scale, 0);
    return (g - select(x > 0, pull, select(x < 0, -pull, 0))) * scale;
  }
};

template <int Results>
auto run_rms_norm(const Tensor& x, const Tensor& w, double eps, const RmsNormOptions& options,
                  Site site = EAVES_CALLER) {
  require_floating(x, "x", site);
  require(x.rank() > 0, "x", "at least one axis", x.shape(), site);
  require_eps(eps, site);
  const Tensor factor = weight_or(1, w, x.size(-1), "w", "x's last axis", site);
  const Tensor bias = weight_or(kNoBias, options.bias, x.size(-1), "bias", "x's last axis", site);
  return row<Results>(RmsNorm{eps, w.defined() ? options.offset : 0}, -1, {x, factor, bias}, {},
                      site);
}

}  // namespace

Tensor rms_norm(const Tensor& x, const Tensor& w, double eps, const RmsNormOptions& options) {
  return run_rms_norm<1>(x, w, eps, options);
}
EAVES_OP(rms_norm);

RmsNormStats rms_norm_with_stats(const Tensor& x, const Tensor& w, double eps,
                                 const RmsNormOptions& options) {
  const auto [y, rstd] = run_rms_norm<2>(x, w, eps, options);
  return {y, rstd};
}
EAVES_OP(rms_norm_with_stats);

Tensor rms_norm_gated(const Tensor& x, const Tensor& z, const Tensor& w, double eps) {
  require(x.rank() > 0, "x", "at least one axis", x.shape());
  require_shape(z, x.shape(), "z", "x's");
  require_eps(eps);
  return row(GatedRmsNorm{eps}, -1, {x, z, weight_or(1, w, x.size(-1), "w", "x's last axis")});
}
EAVES_OP(rms_norm_gated);

Tensor normalize(const Tensor& x, double p, std::int64_t dim, double eps) {
  require(p == 1 || p == 2, "p", "1 or 2", p);
  require_eps(eps);
  return p == 1 ? row(Normalize1{eps}, dim, {x}) : row(Normalize2{eps}, dim, {x});
}
EAVES_OP(normalize);

Tensor l2norm(const Tensor& x, std::int64_t dim, double eps) {
  require_eps(eps);
  return row(L2Norm{eps}, dim, {x});
}
EAVES_OP(l2norm);

}  // namespace eaves
