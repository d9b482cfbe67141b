#include "ops/optim/lists.h"

namespace eaves {
namespace {

// The weight comes out twice: for the parameter, and for its master copy.
struct Adam {
  Descent descent;
  double beta1;
  double beta2;
  double eps;
  double kept;             // 1 - lr * weight_decay, for AdamW
  double rate;             // lr / (1 - beta1^t)
  double root_correction;  // 1 / sqrt(1 - beta2^t)
  double ema_decay;
  bool nesterov;
  bool amsgrad;

  // The two moments, and the direction to move in.
  EAVES_FN auto moments(auto m, auto v, auto p, auto grad) const {
    const auto g = descent(grad, p);
    const auto first = beta1 * m + (1 - beta1) * g;
    return pack(first, beta2 * v + (1 - beta2) * g * g,
                nesterov ? beta1 * first + (1 - beta1) * g : first);
  }

  EAVES_FN auto moved(auto p, auto m, auto v) const {
    return p * kept - rate * m / (sqrt(v) * root_correction + eps);
  }

  EAVES_FN auto operator()(auto m, auto v, auto p, auto grad) const {
    const auto [first, second, lead] = moments(m, v, p, grad);
    const auto next = moved(p, lead, second);
    return pack(first, second, next, next);
  }

  EAVES_FN auto operator()(auto m, auto v, auto p, auto grad, auto peak, auto ema) const {
    const auto [first, second, lead] = moments(m, v, p, grad);
    const auto highest = amsgrad ? maximum(peak, second) : second;
    const auto next = moved(p, lead, highest);
    return pack(first, second, next, next, highest, ema + (1 - ema_decay) * (next - ema));
  }
};

Adam functor_for(const AdamRates& rates, bool decouples, const AdamWOptions& options, Site site) {
  rates.check(site);
  const std::string& correction = options.bias_correction;
  require(correction == "moments" || correction == "rate" || correction == "none",
          "bias_correction", "moments, rate or none", correction, site);
  require(options.ema_decay >= 0 && options.ema_decay <= 1, "ema_decay", "0 to 1",
          options.ema_decay, site);
  const auto unbiased = [&](std::optional<double> given, double beta, std::string_view argument) {
    const double power = given.value_or(rates.power(beta));
    require(power >= 0 && power < 1, argument, "0 up to 1", power, site);
    return correction == "none" ? 1 : 1 - power;
  };
  const double rate = rates.lr / unbiased(options.beta1_power, rates.beta1, "beta1_power");
  const double root = std::sqrt(unbiased(options.beta2_power, rates.beta2, "beta2_power"));
  const bool in_rate = correction == "rate";
  return {{options.grad_scale, decouples ? 0 : rates.weight_decay},
          rates.beta1,
          rates.beta2,
          rates.eps,
          decouples ? 1 - rates.lr * rates.weight_decay : 1,
          in_rate ? rate * root : rate,
          in_rate ? 1 : 1 / root,
          options.ema_decay,
          options.nesterov,
          !options.max_exp_avg_sqs.empty()};
}

void run_adam(const Targets& params, const Tensors& grads, const Targets& exp_avgs,
              const Targets& exp_avg_sqs, const AdamRates& rates, bool decouples,
              const AdamWOptions& options, Site site = EAVES_CALLER) {
  const Adam f = functor_for(rates, decouples, options, site);
  const Tensors& masters = options.masters;
  const Tensors& peaks = options.max_exp_avg_sqs;
  const Tensors& emas = options.emas;
  StepLists lists(params, grads, site);
  lists.require_state(exp_avgs, "exp_avgs");
  lists.require_state(exp_avg_sqs, "exp_avg_sqs");
  const Tensors* weights = lists.weights(masters);
  lists.allow_state(peaks, "max_exp_avg_sqs");
  lists.allow_state(emas, "emas");
  if (peaks.empty() && emas.empty()) {
    return map_lists(f, {&exp_avgs, &exp_avg_sqs, weights, &grads},
                     {&exp_avgs, &exp_avg_sqs, &params, &masters}, site);
  }
  // The other list stands in for one that is left out, at no cost in memory traffic.
  map_lists(f,
            {&exp_avgs, &exp_avg_sqs, weights, &grads, peaks.empty() ? &emas : &peaks,
             emas.empty() ? &peaks : &emas},
            {&exp_avgs, &exp_avg_sqs, &params, &masters, &peaks, &emas}, site);
}

}  // namespace

void adamw_step(const Targets& params, const Tensors& grads, const Targets& exp_avgs,
                const Targets& exp_avg_sqs, std::int64_t step, double lr, double beta1,
                double beta2, double eps, double weight_decay, const AdamWOptions& options) {
  run_adam(params, grads, exp_avgs, exp_avg_sqs, {step, lr, beta1, beta2, eps, weight_decay}, true,
           options);
}
EAVES_OP(adamw_step);

void adam_step(const Targets& params, const Tensors& grads, const Targets& exp_avgs,
               const Targets& exp_avg_sqs, std::int64_t step, double lr, double beta1, double beta2,
               double eps, double weight_decay, const AdamWOptions& options) {
  run_adam(params, grads, exp_avgs, exp_avg_sqs, {step, lr, beta1, beta2, eps, weight_decay}, false,
           options);
}
EAVES_OP(adam_step);

}  // namespace eaves
