// SGD, Adagrad and FTRL. Each functor gives the weight twice: for the parameter and for its master.
#include "ops/optim/lists.h"

namespace eaves {
namespace {

struct Sgd {
  Descent descent;
  double lr;
  double momentum;
  double dampening;
  bool nesterov;

  EAVES_FN auto operator()(auto p, auto grad) const {
    const auto next = p - lr * descent(grad, p);
    return pack(next, next);
  }

  EAVES_FN auto operator()(auto buffer, auto p, auto grad) const {
    const auto g = descent(grad, p);
    const auto speed = momentum * buffer + (1 - dampening) * g;
    const auto next = p - lr * (nesterov ? g + momentum * speed : speed);
    return pack(speed, next, next);
  }
};

struct Adagrad {
  Descent descent;
  double rate;
  double eps;
  bool updates;

  EAVES_FN auto operator()(auto sum, auto p, auto grad) const {
    const auto g = descent(grad, p);
    const auto total = updates ? sum + g * g : sum;
    const auto next = p - rate * g / (sqrt(total) + eps);
    return pack(total, next, next);
  }
};

struct Ftrl {
  double grad_scale;
  double inverse_lr;
  double l1;
  double l2;
  double power;  // -lr_power

  // (a + more)^power, and its rise from a^power, which would cancel if it were a difference.
  template <class V>
  EAVES_FN auto raised(V a, V more) const {
    if (power == 0) return pack(V(1), V(0));
    if (power == 0.5) {
      const V root = sqrt(a + more);
      return pack(root, more / (root + sqrt(a)));
    }
    const V y = pow(a + more, V(power));
    return pack(y, -y * expm1(-power * log1p(more / a)));
  }

  EAVES_FN auto operator()(auto accum, auto linear, auto p, auto grad) const {
    const auto g = grad * grad_scale;
    const auto [root, rise] = raised(accum, g * g);
    const auto z = linear + g - select(g * g == 0, 0, rise) * inverse_lr * p;
    const auto next =
        select(abs(z) <= l1, 0, (at_most(at_least(z, -l1), l1) - z) / (root * inverse_lr + 2 * l2));
    return pack(accum + g * g, z, next, next);
  }
};

}  // namespace

void sgd_step(const Targets& params, const Tensors& grads, const Targets& momentum_buffers,
              double lr, double momentum, double dampening, double weight_decay, bool nesterov,
              const StepOptions& options) {
  require_not_negative(lr, "lr");
  require_not_negative(momentum, "momentum");
  require_not_negative(weight_decay, "weight_decay");
  require(!nesterov || momentum > 0, "momentum", "more than zero, for nesterov", momentum);
  require(!nesterov || dampening == 0, "dampening", "zero, for nesterov", dampening);
  StepLists lists(params, grads);
  const Sgd f = {{options.grad_scale, weight_decay}, lr, momentum, dampening, nesterov};
  const Tensors& masters = options.masters;
  if (momentum == 0) return map_lists(f, {lists.weights(masters), &grads}, {&params, &masters});
  lists.require_state(momentum_buffers, "momentum_buffers");
  map_lists(f, {&momentum_buffers, lists.weights(masters), &grads},
            {&momentum_buffers, &params, &masters});
}
EAVES_OP(sgd_step);

void adagrad_step(const Targets& params, const Tensors& grads, const Targets& state_sums,
                  std::int64_t step, double lr, double lr_decay, double weight_decay, double eps,
                  const AdagradOptions& options) {
  require(step >= 1, "step", "1 or more", step);
  require_not_negative(lr, "lr");
  require_not_negative(lr_decay, "lr_decay");
  require_not_negative(weight_decay, "weight_decay");
  require_not_negative(eps, "eps");
  StepLists lists(params, grads);
  lists.require_state(state_sums, "state_sums");
  const double rate = lr / (1 + static_cast<double>(step - 1) * lr_decay);
  const Tensors none;
  map_lists(Adagrad{{options.grad_scale, weight_decay}, rate, eps, options.update_sums},
            {&state_sums, lists.weights(options.masters), &grads},
            {options.update_sums ? &state_sums : &none, &params, &options.masters});
}
EAVES_OP(adagrad_step);

void ftrl_step(const Targets& params, const Tensors& grads, const Targets& accums,
               const Targets& linears, double lr, double l1, double l2, double lr_power,
               const StepOptions& options) {
  require(lr > 0, "lr", "more than zero", lr);
  require_not_negative(l1, "l1");
  require_not_negative(l2, "l2");
  require(lr_power <= 0, "lr_power", "zero or less", lr_power);
  StepLists lists(params, grads);
  lists.require_state(accums, "accums");
  lists.require_state(linears, "linears");
  map_lists(Ftrl{options.grad_scale, 1 / lr, l1, l2, -lr_power},
            {&accums, &linears, lists.weights(options.masters), &grads},
            {&accums, &linears, &params, &options.masters});
}
EAVES_OP(ftrl_step);

}  // namespace eaves
