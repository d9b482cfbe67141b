// Loss functions. A `reduction` is "mean", "sum" or "none". Sums are taken in float32 or wider and
// rounded once.
#pragma once

#include <string>

#include "eaves/tensor.h"

#pragma GCC visibility push(default)

namespace eaves {

struct LossOptions {
  std::string reduction = "mean";
};

/// `(x - target)^2`, with broadcasting. `reduction` is "mean", "sum" or "none".
Tensor mse_loss(const Tensor& x, const Tensor& target, const LossOptions& options = {});

/// The mean of `(pred - target)^2` where `mask` is not zero, in float32 or wider; 0 if it is
/// nowhere. `mask` broadcasts to `pred`, and what it hides reaches neither loss nor gradient, even
/// NaN. With `per_sample`, each index of axis 0 has its own mean.
Tensor masked_mse_loss(const Tensor& pred, const Tensor& target, const Tensor& mask,
                       bool per_sample = false);

/// `|x - target|`, with broadcasting.
Tensor l1_loss(const Tensor& x, const Tensor& target, const LossOptions& options = {});

struct SmoothL1Options {
  std::string reduction = "mean";
  double beta = 1.0;
};

/// For `d = |x - target|`: `d^2 / (2 * beta)` below `beta`, and `d - beta / 2` from there on.
Tensor smooth_l1_loss(const Tensor& x, const Tensor& target, const SmoothL1Options& options = {});

struct KlDivOptions {
  std::string reduction = "mean";
  bool log_target = false;
};

/// `target * (log(target) - x)`, where `x` holds log-probabilities, as does `target` with
/// `log_target`. The reduction "batchmean" divides the sum by the size of `x`'s first axis.
Tensor kl_div(const Tensor& x, const Tensor& target, const KlDivOptions& options = {});

/// `-weight * (target * log(x) + (1 - target) * log(1 - x))`, with each logarithm at least -100.
/// `x` and `target` have one shape, and values from 0 to 1.
Tensor binary_cross_entropy(const Tensor& x, const Tensor& target, const Tensor& weight = {},
                            const LossOptions& options = {});

struct LogitsLossOptions {
  std::string reduction = "mean";
  Tensor pos_weight = {};
};

/// `binary_cross_entropy` of `sigmoid(x)`, accurate for any `x`. `pos_weight` multiplies the term
/// of `target`. Both weights broadcast to `x`.
Tensor binary_cross_entropy_with_logits(const Tensor& x, const Tensor& target,
                                        const Tensor& weight = {},
                                        const LogitsLossOptions& options = {});

struct NllOptions {
  std::int64_t ignore_index = -100;
  std::string reduction = "mean";
};

/// `-weight[target] * x[target]`, for log-probabilities with the classes on axis 1, or on their
/// only axis. `target` has the other axes, and any integer dtype. Where it is `ignore_index`, loss
/// and gradient are zero. A mean divides by the total weight of the other targets.
Tensor nll_loss(const Tensor& x, const Tensor& target, const Tensor& weight = {},
                const NllOptions& options = {});

struct LossAndWeight {
  Tensor loss;
  Tensor total_weight;
};

/// `nll_loss`, and the total weight of the targets that are not ignored.
LossAndWeight nll_loss_with_total_weight(const Tensor& x, const Tensor& target,
                                         const Tensor& weight = {}, const NllOptions& options = {});

struct CrossEntropyOptions {
  std::int64_t ignore_index = -100;
  std::string reduction = "mean";
  double label_smoothing = 0.0;
};

/// `nll_loss` of `log_softmax(x)`. A floating `target` has `x`'s shape and holds probabilities, and
/// a mean then divides by the number of rows. `label_smoothing` is the share of each target that is
/// spread evenly over the classes. Each direction reads `x` once and stores no softmax, unless
/// `target` or `weight` is differentiated too.
Tensor cross_entropy(const Tensor& x, const Tensor& target, const Tensor& weight = {},
                     const CrossEntropyOptions& options = {});

struct LossAndLogProbs {
  Tensor loss;
  Tensor log_probs;
};

/// `cross_entropy` for class numbers, and `log_softmax(x)` from the same pass.
LossAndLogProbs cross_entropy_with_log_probs(const Tensor& x, const Tensor& target,
                                             const Tensor& weight = {},
                                             const CrossEntropyOptions& options = {});

struct LossAndGrad {
  Tensor loss;
  Tensor grad;
};

/// Each row's `cross_entropy`, and from the same pass `softmax(x) - target`, where class numbers
/// count as one-hot rows. No class is ignored. It has no derivatives.
LossAndGrad cross_entropy_with_grad(const Tensor& x, const Tensor& target);

struct LossAndSoftmax {
  Tensor loss;
  Tensor softmax;
};

/// The end of a cross entropy whose classes are split between devices; `x` has some of them, on its
/// last axis. The others have a value for each row, over all classes: the largest logit, the sum of
/// `exp(logit - row_max)`, and the target's logit less `row_max`. Gives `log(sum_exp) -
/// target_logit`, and `exp(x - row_max) / sum_exp` in `x`'s dtype.
LossAndSoftmax cross_entropy_from_max_sum(const Tensor& x, const Tensor& row_max,
                                          const Tensor& sum_exp, const Tensor& target_logit);

/// Connectionist temporal classification, for log-probabilities `x` of [frames, batch, classes], or
/// without the batch axis. `targets` is [batch, labels], padded with anything, or all labels on one
/// axis, for which a GPU is waited for. The lengths are integer tensors. A mean first divides each
/// loss by its target's length. `zero_infinity` gives a target that cannot be aligned a loss and
/// gradient of zero, in place of infinity and NaN.
/// The gradient is exact for any `x`; `ctc_loss_backward` gives PyTorch's. It takes scratch of 32
/// bytes for each frame and label of the samples in progress.
Tensor ctc_loss(const Tensor& x, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, std::int64_t blank = 0,
                const std::string& reduction = "mean", bool zero_infinity = false);

struct LossAndTable {
  Tensor loss;
  Tensor log_alpha;
};

/// Each sample's `ctc_loss`, for padded `targets`, and the forward table: [batch, frames, 2 *
/// labels + 1], with -inf beyond a sample's lengths. It has no derivatives.
LossAndTable ctc_loss_with_table(const Tensor& x, const Tensor& targets,
                                 const Tensor& input_lengths, const Tensor& target_lengths,
                                 std::int64_t blank = 0, bool zero_infinity = false);

/// PyTorch's gradient of `ctc_loss`, from a `grad` for each sample: that of the logits, if `x` is
/// their `log_softmax`. It is the exact gradient plus `grad * exp(x)`, and has no derivatives.
Tensor ctc_loss_backward(const Tensor& grad, const Tensor& x, const Tensor& targets,
                         const Tensor& input_lengths, const Tensor& target_lengths,
                         std::int64_t blank = 0, bool zero_infinity = false);

struct Chamfer {
  Tensor x_distances;
  Tensor y_distances;
  Tensor x_indices;
  Tensor y_indices;
};

/// For two batches of point sets, [batch, points, coordinates]: the squared distance from each
/// point to the nearest of the other set, and that point's index; of ties, the first.
Chamfer chamfer_distance(const Tensor& x, const Tensor& y);

struct ChamferGradients {
  Tensor x_grad;
  Tensor y_grad;
};

/// The gradients of `chamfer_distance`, from the grads of its distances and from its indices, which
/// spare it the search. It has no derivatives.
ChamferGradients chamfer_distance_backward(const Tensor& x_grad, const Tensor& y_grad,
                                           const Tensor& x, const Tensor& y,
                                           const Tensor& x_indices, const Tensor& y_indices);

}  // namespace eaves

#pragma GCC visibility pop
