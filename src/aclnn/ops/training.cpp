#include <algorithm>
#include <array>

#include "aclnn/function.h"

namespace eaves::acl {
namespace {

// Zero while it only checks. On a GPU it waits.
double value_of(In setting) {
  expect(setting.numel() == 1, setting.name, "one element", setting.shape());
  double value = 0;
  copy(Tensor(&value, setting.shape()), setting);
  return value;
}

struct Step {
  InOut param;
  InOut m;
  InOut v;
  MaybeInOut v_max;
  In grad;
  bool amsgrad;
  bool maximize;
};

struct Rates {
  double lr;
  double beta1;
  double beta2;
  double decay;
  double eps;
};

// The corrections for the given powers go into the rates, and a step that late has none of its own.
void adamw(const Step& step, const Rates& rates, double power1, double power2) {
  if (step.amsgrad && !step.v_max.defined()) refuse_null("v_max");
  expect(power1 < 1 && power2 < 1, "beta1 and beta2", "powers below 1", std::max(power1, power2));
  const double root = std::sqrt(1 - power2);
  const double gain = root / (1 - power1);
  const Tensors state = {wide(step.m), wide(step.v), step.amsgrad ? wide(step.v_max) : Tensor()};
  adamw_step({step.param}, {step.grad}, {state[0]}, {state[1]}, INT64_MAX, rates.lr * gain,
             rates.beta1, rates.beta2, rates.eps * root, rates.decay / gain,
             {.grad_scale = step.maximize ? -1.0 : 1.0,
              .max_exp_avg_sqs = step.amsgrad ? Tensors{state[2]} : Tensors()});
  put(step.m, [&] { return state[0]; });
  put(step.v, [&] { return state[1]; });
  if (step.amsgrad) put(step.v_max, [&] { return state[2]; });
}

}  // namespace

/// aclnn_mse_loss.h: (x - target)^2. reduce is 0 for each, 1 for their mean and 2 for their sum.
void MseLoss(In x, In target, int64_t reduce, Out y) {
  expect(reduce >= 0 && reduce <= 2, "reduce", "0, 1 or 2", reduce);
  put(y, [&] { return mse_loss(x, target, {std::array{"none", "mean", "sum"}[reduce]}); });
}

/// aclnn_mse_loss_out.h: aclnnMseLoss. Unconfirmed.
void MseLossOut(In x, In target, int64_t reduce, Out y) { MseLoss(x, target, reduce, y); }

/// aclnn_softmax_cross_entropy_with_logits.h: For [rows, classes], loss is
/// -sum(labels * log(softmax(logits))) and dlogits is softmax(logits) - labels.
/// Unconfirmed: the meaning of dlogits.
void SoftmaxCrossEntropyWithLogits(In logits, In labels, Out loss, MaybeOut dlogits) {
  expect_rank(logits, 2, 2);
  require_floating(logits, "logits", kCaller);
  require_shape(labels, logits.shape(), "labels", "logits'", kCaller);
  const Tensor logs = log_softmax(wide(logits), 1);
  put(loss, [&] { return neg(sum(mul(labels, masked_fill(logs, eq(labels, 0), 0)), 1)); });
  put(dlogits, [&] { return sub(exp(logs), labels); });
}

/// aclnn_apply_adam_w.h: One AdamW step. The settings have one element each, and the powers are
/// those of the step before. v_max is needed with amsgrad.
void ApplyAdamW(InOut param, InOut m, InOut v, In beta1_pow, In beta2_pow, In lr, In decay,
                In beta1, In beta2, In eps, In grad, MaybeInOut v_max, bool amsgrad,
                bool maximize) {
  const Rates rates = {value_of(lr), value_of(beta1), value_of(beta2), value_of(decay),
                       value_of(eps)};
  adamw({param, m, v, v_max, grad, amsgrad, maximize}, rates, value_of(beta1_pow) * rates.beta1,
        value_of(beta2_pow) * rates.beta2);
}

/// aclnn_apply_adam_w_v2.h: One AdamW step. step has one element: the number of steps before it.
/// v_max is needed with amsgrad.
void ApplyAdamWV2(InOut param, InOut m, InOut v, MaybeInOut v_max, In grad, In step, float lr,
                  float beta1, float beta2, float decay, float eps, bool amsgrad, bool maximize) {
  const double done = value_of(step);
  expect(done >= 0, "step", "zero or more", done);
  adamw({param, m, v, v_max, grad, amsgrad, maximize}, {lr, beta1, beta2, decay, eps},
        std::pow(beta1, done + 1), std::pow(beta2, done + 1));
}

}  // namespace eaves::acl
