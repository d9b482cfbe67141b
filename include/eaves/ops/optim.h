// Optimiser steps, in place, over lists of tensors in one pass. State is float32, or float64.
// Gradients are first multiplied by `grad_scale`, so -1 maximises. With `masters`, of the state's
// dtype, those are updated and then rounded into `params`.
#pragma once

#include <optional>
#include <string>

#include "eaves/tensor.h"

#pragma GCC visibility push(default)

namespace eaves {

struct AdamWOptions {
  double grad_scale = 1.0;
  Targets masters = {};
  Targets max_exp_avg_sqs = {};
  std::string bias_correction = "moments";
  bool nesterov = false;
  std::optional<double> beta1_power = {};
  std::optional<double> beta2_power = {};
  Targets emas = {};
  double ema_decay = 0.9999;
};

/// One AdamW step, counted from 1, in place. The state is float32, or float64.
/// Gradients are first multiplied by `grad_scale`. With `masters`, of the state's dtype, those are
/// updated and then rounded into `params`. With `max_exp_avg_sqs` it is AMSGrad.
/// `bias_correction` applies to the "moments" as in PyTorch, to the "rate" as in TensorFlow, where
/// `eps` is added to the uncorrected root, or to "none". `beta1_power` and `beta2_power` stand in
/// for `beta^step`. `nesterov` moves by `beta1 * exp_avg + (1 - beta1) * grad`. Each of `emas`
/// keeps `ema_decay` of itself, and takes the rest from the new weight.
void adamw_step(const Targets& params, const Tensors& grads, const Targets& exp_avgs,
                const Targets& exp_avg_sqs, std::int64_t step, double lr = 1e-3, double beta1 = 0.9,
                double beta2 = 0.999, double eps = 1e-8, double weight_decay = 1e-2,
                const AdamWOptions& options = {});

/// One Adam step: `adamw_step`, but `weight_decay` times the weight is added to the gradient.
void adam_step(const Targets& params, const Tensors& grads, const Targets& exp_avgs,
               const Targets& exp_avg_sqs, std::int64_t step, double lr = 1e-3, double beta1 = 0.9,
               double beta2 = 0.999, double eps = 1e-8, double weight_decay = 0.0,
               const AdamWOptions& options = {});

struct QuantStepOptions {
  double grad_scale = 1.0;
  std::int64_t block_size = 256;
};

/// `adamw_step` with moments that are uint8 codes, of the parameter's shape. A moment is
/// `table[code] * scale`. Each table has 256 rising values, and each block of `block_size` elements
/// has one scale. The weight moves by the new moments before they are coded again: a block's scale
/// becomes its largest magnitude, and each element takes the nearest code.
void adamw_quant_step(const Targets& params, const Tensors& grads, const Targets& exp_avgs,
                      const Targets& exp_avg_sqs, const Targets& exp_avg_scales,
                      const Targets& exp_avg_sq_scales, const Tensor& exp_avg_table,
                      const Tensor& exp_avg_sq_table, std::int64_t step, double lr = 1e-3,
                      double beta1 = 0.9, double beta2 = 0.999, double eps = 1e-8,
                      double weight_decay = 1e-2, const QuantStepOptions& options = {});

struct StepOptions {
  double grad_scale = 1.0;
  Targets masters = {};
};

/// One step of `torch.optim.SGD`, in place. A `momentum` needs `momentum_buffers`. PyTorch's first
/// step is the one from buffers of zeros, without `dampening`.
void sgd_step(const Targets& params, const Tensors& grads, const Targets& momentum_buffers = {},
              double lr = 1e-3, double momentum = 0.0, double dampening = 0.0,
              double weight_decay = 0.0, bool nesterov = false, const StepOptions& options = {});

struct AdagradOptions {
  double grad_scale = 1.0;
  Targets masters = {};
  bool update_sums = true;
};

/// One step of `torch.optim.Adagrad`, counted from 1, in place. Without `update_sums`, it uses
/// `state_sums` as they are.
void adagrad_step(const Targets& params, const Tensors& grads, const Targets& state_sums,
                  std::int64_t step = 1, double lr = 1e-2, double lr_decay = 0.0,
                  double weight_decay = 0.0, double eps = 1e-10,
                  const AdagradOptions& options = {});

/// One step of FTRL-Proximal, in place, with TensorFlow's scaling. For `r(a) = a^-lr_power / lr`:
/// `accum` gains `grad^2`, `linear` gains `grad - (r(new accum) - r(old accum)) * weight`, and the
/// weight becomes `(clamp(linear, -l1, l1) - linear) / (r(accum) + 2 * l2)`.
void ftrl_step(const Targets& params, const Tensors& grads, const Targets& accums,
               const Targets& linears, double lr = 1e-3, double l1 = 0.0, double l2 = 0.0,
               double lr_power = -0.5, const StepOptions& options = {});

/// Readies a batch with a paged cache for its next token, in place. For each sequence, the token
/// becomes the sampled one, the position its length, and the slot that position's place in the
/// blocks that its row of `block_tables` lists; the length then grows by one. `seq_lens` is int32
/// or int64, and the other three that change are int64.
void advance_step(const Target& input_tokens, const Target& input_positions, const Target& seq_lens,
                  const Target& slot_mapping, const Tensor& sampled_tokens,
                  const Tensor& block_tables, std::int64_t block_size);

}  // namespace eaves

#pragma GCC visibility pop
