#include "eaves/ops/reduction.h"
#include "ops/norm/moments.h"

namespace eaves {
namespace {

struct Spread {
  double count;
  double share;  // 1 / (count - correction)
  bool root;

  // Rounding would leave a constant row a trace of variance, and its deviation a random slope.
  EAVES_FN auto scaled(Row auto x, auto biased) const {
    const auto is_constant = peak(x) == -peak(0 - x) && !isnan(biased);
    return select(is_constant, 0, biased) * (count * share);
  }

  // Gives the mean too. A constant row's deviation has no slope, rather than an infinite one.
  EAVES_FN auto operator()(Row auto x) const {
    const auto rough = mean(x);
    const auto [rest, power] = means(x - rough, square(x - rough));
    const auto biased = power - square(rest);
    const auto variance = scaled(x, select(biased < 0, 0, biased));
    // An infinite mean cannot be refined.
    return pack(root ? select(variance == 0, 0, sqrt(variance)) : variance,
                select(isnan(rest), rough, rough + rest));
  }

  EAVES_FN auto backward(Row auto g, Row auto x) const {
    const auto [centered, center, biased] = moments(x);
    const auto variance = scaled(x, biased);
    const auto slope = root ? select(variance == 0, 0, rsqrt(variance)) : decltype(variance)(2);
    return g * centered * (slope * share);
  }
};

enum class Mean { left_out, wanted };

VarMean spread(const Tensor& x, const Dims& dim, std::optional<bool> unbiased, bool keepdim,
               const VarianceOptions& options, bool root, Mean center, Site site = EAVES_CALLER) {
  require_array(x, "x", site);
  require_floating(x, "x", site);
  require(!unbiased || !options.correction, "correction", "either this or unbiased", "both", site);
  const Axes reduced = axes(dim, x.rank(), site);
  const std::int64_t length = reduced_count(x, reduced);
  Dims order;
  for (const bool last : {false, true}) {
    for (int i = 0; i < x.rank(); ++i) {
      if (has(reduced, i) == last) order.push_back(i);
    }
  }
  const Dims kept = reduced_shape(x.shape(), reduced, false);
  const Tensor rows = reshape(x.permute(order), inserted(kept, kept.size(), length));
  const auto count = static_cast<double>(length);
  const double correction = options.correction.value_or(unbiased.value_or(true) ? 1 : 0);
  const Spread f = {count, 1 / std::max(count - correction, 0.0), root};
  const auto finished = [&](const Tensor& wide) {
    return as_dtype(wide, x.dtype()).view(reduced_shape(x.shape(), reduced, keepdim));
  };
  // Only a row's first result has a backward.
  if (center == Mean::wanted && !is_variable(x)) {
    const auto both = row<2>(f, -1, {rows}, {.contiguous = true}, site);
    return {finished(both[0]), finished(both[1])};
  }
  return {finished(row(f, -1, {rows}, {.contiguous = true}, site)),
          center == Mean::wanted ? mean(x, dim, keepdim) : Tensor()};
}

}  // namespace

Tensor var(const Tensor& x, const Dims& dim, std::optional<bool> unbiased, bool keepdim,
           const VarianceOptions& options) {
  return spread(x, dim, unbiased, keepdim, options, false, Mean::left_out).var;
}
EAVES_OP(var);

Tensor std(const Tensor& x, const Dims& dim, std::optional<bool> unbiased, bool keepdim,
           const VarianceOptions& options) {
  return spread(x, dim, unbiased, keepdim, options, true, Mean::left_out).var;
}
EAVES_OP(std);

VarMean var_mean(const Tensor& x, const Dims& dim, std::optional<bool> unbiased, bool keepdim,
                 const VarianceOptions& options) {
  return spread(x, dim, unbiased, keepdim, options, false, Mean::wanted);
}
EAVES_OP(var_mean);

StdMean std_mean(const Tensor& x, const Dims& dim, std::optional<bool> unbiased, bool keepdim,
                 const VarianceOptions& options) {
  const VarMean both = spread(x, dim, unbiased, keepdim, options, true, Mean::wanted);
  return {both.var, both.mean};
}
EAVES_OP(std_mean);

}  // namespace eaves
