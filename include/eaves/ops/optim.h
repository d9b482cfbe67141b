// Optimiser steps, in place, over lists of tensors in one pass.
#pragma once

#include "eaves/tensor.h"

#pragma GCC visibility push(default)

namespace eaves {

struct AdamWOptions {
  double grad_scale = 1.0;
  Targets masters = {};
  Targets max_exp_avg_sqs = {};
};

/// One AdamW step, counted from 1, in place. The state is float32, or float64.
/// Gradients are first multiplied by `grad_scale`. With `masters`, of the state's dtype, those are
/// updated and then rounded into `params`. With `max_exp_avg_sqs` it is AMSGrad.
void adamw_step(const Targets& params, const Tensors& grads, const Targets& exp_avgs,
                const Targets& exp_avg_sqs, std::int64_t step, double lr = 1e-3, double beta1 = 0.9,
                double beta2 = 0.999, double eps = 1e-8, double weight_decay = 1e-2,
                const AdamWOptions& options = {});

}  // namespace eaves

#pragma GCC visibility pop
