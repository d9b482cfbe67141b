// Losses with a term for each element. A sum or mean never stores them.
#include "ops/loss/terms.h"

namespace eaves {
namespace {

// Each functor's `share` is what its reduction multiplies a term by.

struct SquaredError {
  double share = 1;
  EAVES_FN auto operator()(auto x, auto target) const { return square(x - target) * share; }
};

struct AbsoluteError {
  double share = 1;
  EAVES_FN auto operator()(auto x, auto target) const { return abs(x - target) * share; }
};

struct SmoothError {
  double beta;
  double curve;  // 1 / (2 * beta)
  double share = 1;

  EAVES_FN auto operator()(auto x, auto target) const {
    const auto gap = x - target;
    return select(abs(gap) >= beta, abs(gap) - 0.5 * beta, square(gap) * curve) * share;
  }
};

struct Divergence {
  bool log_target;
  double share = 1;

  EAVES_FN auto operator()(auto target, auto x) const {
    if (log_target) return exp(target) * (target - x) * share;
    return target * (select(target == 0, 0, log(target)) - x) * share;
  }
};

// The bounds are PyTorch's. With them, a prediction of exactly 0 or 1 still has a gradient.
struct BinaryEntropy {
  double share = 1;

  template <class X>
  EAVES_FN auto operator()(X x, auto target, auto weight) const {
    const auto p = constant(x);
    const auto y = (target - 1) * at_least(log1p(-p), -100) - target * at_least(log(p), -100);
    if constexpr (math::IsDual<X>) {
      return chain(y, x, (p - target) / at_least((1 - p) * p, 1e-12)) * (weight * share);
    } else {
      return y * (weight * share);
    }
  }
};

// The two sides are softplus(x) and softplus(-x). They share their transcendental part, and
// nothing cancels between them.
struct LogitEntropy {
  double share = 1;

  template <class X>
  EAVES_FN auto operator()(auto target, X x, auto weight, auto pos_weight) const {
    const auto z = constant(x);
    const auto up = 1 - target;
    const auto down = target * pos_weight;
    const auto y = up * at_least(z, 0) + down * at_least(-z, 0) + (up + down) * softplus(-abs(z));
    if constexpr (math::IsDual<X>) {
      const auto e = exp(-abs(z));
      const auto slope = select(z < 0, up * e - down, up - down * e) / (1 + e);
      return chain(y, x, slope) * (weight * share);
    } else {
      return y * (weight * share);
    }
  }
};

struct Improbable {
  static constexpr bool kDifferentiable = false;

  EAVES_FN auto operator()(auto a, auto b) const {
    return select(a >= 0 && a <= 1 && b >= 0 && b <= 1, decltype(a)(0), 1);
  }
};

// The first of `inputs` gives the terms their layout; which that is follows PyTorch. A mean divides
// by `count`, or by the number of terms.
template <class F, int N>
Tensor loss(F f, const Tensor& x, const Tensor& target, const Input (&inputs)[N], Reduce reduce,
            std::optional<double> count = {}, Site site = EAVES_CALLER) {
  require_array(x, "x", site);
  require_floating(x, "x", site);
  require_floating(target, "target", site);
  Dims shape = x.shape();
  require(broadcast(shape, target.shape()), "target", "a shape that broadcasts with x's",
          target.shape(), site);
  if (reduce == Reduce::none) return map(f, inputs, {}, site);
  const auto terms = static_cast<double>(Tensor(nullptr, x.dtype(), shape).numel());
  const double divisor = reduce == Reduce::mean ? count.value_or(terms) : 1;
  f.share = 1 / divisor;
  const Tensor total = map(f, inputs, {.sum_to = reduced_shape(shape, ~0U)}, site).view({});
  return divisor == 0 ? plus(total, math::kNan) : total;
}

void require_binary(const Tensor& x, const Tensor& target, Site site = EAVES_CALLER) {
  require_array(x, "x", site);
  require_floating(x, "x", site);
  require_floating(target, "target", site);
  require_shape(target, x.shape(), "target", "x's", site);
}

Tensor weight_for(const Tensor& x, const Tensor& weight, std::string_view argument,
                  Site site = EAVES_CALLER) {
  if (!weight.defined()) return 1;
  require_broadcasts(weight, x.shape(), argument, site);
  return weight;
}

void require_probabilities(const Tensor& x, const Tensor& target, Site site = EAVES_CALLER) {
  const Aside aside;
  const auto outside = [&](const Tensor& a, const Tensor& b) {
    const MapOptions summed = {.dtype = DType::float32,
                               .compute = compute_type(result_type(a, b)),
                               .sum_to = reduced_shape(x.shape(), ~0U)};
    const Tensor count = map(Improbable{}, {detach(a), detach(b)}, summed, site);
    return first_outside(converted(count, DType::int64), 0, 0, "count outside 0 to 1", site);
  };
  if (!outside(x, target)) return;
  fail(Error::Kind::value, site, outside(x, x) ? "x" : "target", "values from 0 to 1", "others");
}

}  // namespace

Tensor mse_loss(const Tensor& x, const Tensor& target, const LossOptions& options) {
  return loss(SquaredError{}, x, target, {x, target}, reduce_of(options.reduction));
}
EAVES_OP(mse_loss);

Tensor l1_loss(const Tensor& x, const Tensor& target, const LossOptions& options) {
  return loss(AbsoluteError{}, x, target, {x, target}, reduce_of(options.reduction));
}
EAVES_OP(l1_loss);

Tensor smooth_l1_loss(const Tensor& x, const Tensor& target, const SmoothL1Options& options) {
  const double beta = options.beta;
  require(beta >= 0, "beta", "zero or more", beta);
  const Reduce reduce = reduce_of(options.reduction);
  if (beta == 0) return loss(AbsoluteError{}, x, target, {x, target}, reduce);
  return loss(SmoothError{beta, 0.5 / beta}, x, target, {x, target}, reduce);
}
EAVES_OP(smooth_l1_loss);

Tensor kl_div(const Tensor& x, const Tensor& target, const KlDivOptions& options) {
  const std::string& word = options.reduction;
  const Divergence f = {options.log_target};
  const Input inputs[] = {{target, "target"}, {x, "x"}};
  if (word == "batchmean")
    return loss(f, x, target, inputs, Reduce::mean, x.rank() > 0 ? x.size(0) : 1);
  require(word == "mean" || word == "sum" || word == "none", "reduction",
          "batchmean, mean, sum or none", word);
  return loss(f, x, target, inputs, reduce_of(word));
}
EAVES_OP(kl_div);

Tensor binary_cross_entropy(const Tensor& x, const Tensor& target, const Tensor& weight,
                            const LossOptions& options) {
  require_binary(x, target);
  const Tensor scale = weight_for(x, weight, "weight");
  const Reduce reduce = reduce_of(options.reduction);
  require_probabilities(x, target);
  return loss(BinaryEntropy{}, x, target, {x, target, scale}, reduce);
}
EAVES_OP(binary_cross_entropy);

Tensor binary_cross_entropy_with_logits(const Tensor& x, const Tensor& target, const Tensor& weight,
                                        const LogitsLossOptions& options) {
  require_binary(x, target);
  const Tensor scale = weight_for(x, weight, "weight");
  const Tensor positive = weight_for(x, options.pos_weight, "pos_weight");
  const Input inputs[] = {{target, "target"}, {x, "x"}, scale, positive};
  return loss(LogitEntropy{}, x, target, inputs, reduce_of(options.reduction));
}
EAVES_OP(binary_cross_entropy_with_logits);

}  // namespace eaves
