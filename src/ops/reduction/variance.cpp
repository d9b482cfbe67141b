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

// The gradient from both results, rounded once.
struct SpreadAndMeanBackward {
  static constexpr int kActivations = 3;
  Spread spread;

  EAVES_FN auto operator()(Row auto x, Row auto of_spread, Row auto of_mean) const {
    return spread.backward(of_spread, x) + of_mean * (1 / spread.count);
  }
};

// The row skeleton has a backward for a first result alone.
Tensors spread_and_mean(const Tensor& rows, Spread f, Site site) {
  const Function forward = [=](const Tensors& in) {
    const auto both = row<2>(f, -1, {in[0]}, {.contiguous = true}, site);
    return Tensors{both[0], both[1]};
  };
  if (!is_variable(rows)) return forward({rows});
  const auto push = [=](const Tensors& in, const Tensors& tangents, bool values) {
    return jvp(forward, in, tangents, {values});
  };
  const auto pull = [=](const Tensors& in, const Tensors& grads, unsigned /*wanted*/) {
    if (!grads[1].defined()) return vjp(forward, in, grads);
    if (!grads[0].defined()) {
      return vjp([](const Tensors& at) { return Tensors{mean(at[0], -1, true)}; }, in, {grads[1]});
    }
    using Backward = SpreadAndMeanBackward;
    const Backward g = {f};
    const Input inputs[] = {in[0], grads[0], grads[1]};
    Tensors gradient(1);
    run_row({site, FunctorRef(g), Backward::kActivations, 1, 0, kernel<RowKernel<Backward, 3>>()},
            -1, inputs, {}, gradient);
    return gradient;
  };
  const Input inputs[] = {rows};
  return Launch(site, inputs).trace(forward, {push, pull});
}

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
  if (center == Mean::left_out) return {finished(row(f, -1, {rows}, {.contiguous = true}, site))};
  const Tensors both = spread_and_mean(rows, f, site);
  return {finished(both[0]), finished(both[1])};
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
