#include "eaves/ops/norm.h"
#include "ops/norm/moments.h"
#include "ops/norm/weights.h"

namespace eaves {
namespace {

struct LayerNorm {
  double eps;

  EAVES_FN auto operator()(Row auto x, Row auto w, Row auto bias) const {
    const auto [y, center, rstd] = standardize(x, eps);
    return pack(y * w + bias, center, rstd);
  }

  EAVES_FN auto backward(Row auto g, Row auto x, Row auto w, Row auto /*bias*/) const {
    const auto y = standardize(dual(x, g * w), eps).first;
    return pack(tangent(y), g * value(y), g);
  }
};

template <int Results>
std::array<Tensor, 3> run_layer_norm(const Tensor& x, const Dims& normalized_shape,
                                     const Tensor& weight, const Tensor& bias, double eps,
                                     Site site = EAVES_CALLER) {
  require_floating(x, "x", site);
  require_eps(eps, site);
  const int leading = x.rank() - normalized_shape.size();
  if (normalized_shape.empty() || leading < 0 ||
      !std::equal(normalized_shape.begin(), normalized_shape.end(), x.shape().begin() + leading)) {
    fail(Error::Kind::value, site, "normalized_shape", "the last sizes of " + text(x.shape()),
         text(normalized_shape));
  }
  const std::int64_t length = reduced_count(x, ~0U << leading);
  const auto flat = [&](double absent, const Tensor& w, std::string_view argument) {
    const Tensor given = weight_or(absent, w, normalized_shape, argument, "normalized_shape", site);
    return w.defined() ? reshape(given, length) : given;
  };
  Dims rows(std::span(x.shape().begin(), leading));
  Dims stats = rows;
  rows.push_back(length);
  while (stats.size() < x.rank()) stats.push_back(1);
  auto results =
      row<Results>(LayerNorm{eps}, -1,
                   {reshape(x, rows), flat(1, weight, "weight"), flat(kNoBias, bias, "bias")},
                   {.contiguous = true}, site);
  if constexpr (Results == 1) {
    return {reshape(results, x.shape())};
  } else {
    return {reshape(results[0], x.shape()), reshape(results[1], stats), reshape(results[2], stats)};
  }
}

}  // namespace

Tensor layer_norm(const Tensor& x, const Dims& normalized_shape, const Tensor& weight,
                  const Tensor& bias, double eps) {
  return run_layer_norm<1>(x, normalized_shape, weight, bias, eps)[0];
}
EAVES_OP(layer_norm);

LayerNormStats layer_norm_with_stats(const Tensor& x, const Dims& normalized_shape,
                                     const Tensor& weight, const Tensor& bias, double eps) {
  const auto [y, center, rstd] = run_layer_norm<3>(x, normalized_shape, weight, bias, eps);
  return {y, center, rstd};
}
EAVES_OP(layer_norm_with_stats);

}  // namespace eaves
