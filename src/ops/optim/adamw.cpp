#include <cmath>

#include "core/overlap.h"
#include "eaves/ops/optim.h"
#include "ops/operator.h"

namespace eaves {
namespace {

constexpr Site kAdamW = "adamw_step";

// The weight comes out twice: for the parameter, and for its master copy.
struct AdamW {
  double beta1;
  double beta2;
  double eps;
  double grad_scale;
  double kept;             // 1 - lr * weight_decay
  double rate;             // lr / (1 - beta1^t)
  double root_correction;  // 1 / sqrt(1 - beta2^t)

  EAVES_FN auto moments(auto m, auto v, auto grad) const {
    const auto g = grad * grad_scale;
    return pack(beta1 * m + (1 - beta1) * g, beta2 * v + (1 - beta2) * g * g);
  }

  EAVES_FN auto moved(auto p, auto m, auto v) const {
    return p * kept - rate * m / (sqrt(v) * root_correction + eps);
  }

  EAVES_FN auto operator()(auto m, auto v, auto p, auto grad) const {
    const auto [first, second] = moments(m, v, grad);
    const auto next = moved(p, first, second);
    return pack(first, second, next, next);
  }

  EAVES_FN auto operator()(auto m, auto v, auto p, auto grad, auto peak) const {
    const auto [first, second] = moments(m, v, grad);
    const auto highest = maximum(peak, second);
    const auto next = moved(p, first, highest);
    return pack(first, second, next, next, highest);
  }
};

void require_list(const Tensors& list, const Tensors& params, std::string_view argument,
                  const Tensors* state) {
  if (list.size() != params.size()) {
    fail(Error::Kind::value, kAdamW, argument,
         std::to_string(params.size()) + " tensors, like params", std::to_string(list.size()));
  }
  for (std::size_t i = 0; i < list.size(); ++i) {
    const Tensor& x = list[i];
    require_array(x, argument, kAdamW);
    require_floating(x, argument, kAdamW);
    require_shape(x, params[i].shape(), argument, "the parameter's", kAdamW);
    if (state == nullptr) continue;
    require_writable(x, argument, kAdamW);
    const DType wide = compute_type(promote(params[i].dtype(), (*state)[i].dtype()));
    require_dtype(x, x.dtype() == wide, argument, name(wide), kAdamW);
  }
}

}  // namespace

void adamw_step(const Targets& params, const Tensors& grads, const Targets& exp_avgs,
                const Targets& exp_avg_sqs, std::int64_t step, double lr, double beta1,
                double beta2, double eps, double weight_decay, const AdamWOptions& options) {
  require(step >= 1, "step", "1 or more", step);
  require(lr >= 0, "lr", "zero or more", lr);
  require(beta1 >= 0 && beta1 < 1, "beta1", "0 up to 1", beta1);
  require(beta2 >= 0 && beta2 < 1, "beta2", "0 up to 1", beta2);
  require(eps >= 0, "eps", "zero or more", eps);
  require(weight_decay >= 0, "weight_decay", "zero or more", weight_decay);
  require_list(params, params, "params", nullptr);
  for (const Tensor& p : params) require_writable(p, "params", kAdamW);
  require_list(grads, params, "grads", nullptr);
  require_list(exp_avgs, params, "exp_avgs", &exp_avgs);
  require_list(exp_avg_sqs, params, "exp_avg_sqs", &exp_avgs);
  const Tensors& masters = options.masters;
  const Tensors& peaks = options.max_exp_avg_sqs;
  if (!masters.empty()) require_list(masters, params, "masters", &exp_avgs);
  if (!peaks.empty()) require_list(peaks, params, "max_exp_avg_sqs", &exp_avgs);

  const auto t = static_cast<double>(step);
  const AdamW f = {beta1,
                   beta2,
                   eps,
                   options.grad_scale,
                   1 - lr * weight_decay,
                   lr / (1 - std::pow(beta1, t)),
                   1 / std::sqrt(1 - std::pow(beta2, t))};
  const Tensors* weights = masters.empty() ? &params : &masters;
  if (peaks.empty()) {
    map_lists(f, {&exp_avgs, &exp_avg_sqs, weights, &grads},
              {&exp_avgs, &exp_avg_sqs, &params, &masters});
  } else {
    map_lists(f, {&exp_avgs, &exp_avg_sqs, weights, &grads, &peaks},
              {&exp_avgs, &exp_avg_sqs, &params, &masters, &peaks});
  }
}
EAVES_OP(adamw_step);

}  // namespace eaves
