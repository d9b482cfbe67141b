#include <algorithm>

#include "aclnn/function.h"

namespace eaves::acl {
namespace {

Tensors all_of(const LayerNormStats& found) { return {found.y, found.mean, found.rstd}; }

}  // namespace

/// aclnn_rms_norm.h: x * rstd * gain, where rstd is 1 / sqrt(mean(x * x) + eps) over the last axes,
/// which have gain's shape.
void RmsNorm(In x, In gain, double eps, Out y, MaybeOut rstd) {
  const int leading = x.rank() - gain.rank();
  expect(leading >= 0 &&
             std::equal(gain.shape().begin(), gain.shape().end(), x.shape().begin() + leading),
         "gain", "the last sizes of x", gain.shape());
  const Dims rows = inserted(Dims(std::span(x.shape().begin(), leading)), leading, gain.numel());
  put({&y, &rstd}, [&] {
    const auto found = rms_norm_with_stats(reshaped(x, rows), reshaped(gain, gain.numel()), eps);
    return Tensors{reshaped(found.y, x.shape()), found.rstd};
  });
}

/// aclnn_add_rms_norm.h: sum = a + b, and then aclnnRmsNorm of sum.
void AddRmsNorm(In a, In b, In gain, double eps, Out y, MaybeOut rstd, Out sum) {
  put(sum, [&] { return add(a, b); });
  RmsNorm(sum, gain, eps, y, rstd);
}

/// aclnn_layer_norm.h: (x - mean) * rstd * gain + bias over the last axes, which have tail_shape.
void LayerNorm(In x, Sizes tail_shape, MaybeIn gain, MaybeIn bias, double eps, Out y, MaybeOut mean,
               MaybeOut rstd) {
  put({&y, &mean, &rstd},
      [&] { return all_of(layer_norm_with_stats(x, tail_shape, gain, bias, eps)); });
}

/// aclnn_layer_norm.h: aclnnLayerNorm. Every mode is equally exact. Unconfirmed.
void LayerNormWithImplMode(In x, Sizes tail_shape, MaybeIn gain, MaybeIn bias, double eps, Out y,
                           MaybeOut mean, MaybeOut rstd, int64_t /*mode*/) {
  LayerNorm(x, tail_shape, gain, bias, eps, y, mean, rstd);
}

/// aclnn_ada_layer_norm_v2.h: aclnnLayerNorm over the last axis, times (1 + scale), plus shift.
/// Those broadcast to x, except that [B, D] is taken per sample. Unconfirmed.
void AdaLayerNormV2(In x, In scale, In shift, MaybeIn gain, MaybeIn bias, double eps, Out y,
                    MaybeOut mean, MaybeOut rstd) {
  if (!gain.defined() && !bias.defined() && !mean.defined() && !rstd.defined()) {
    return put(y, [&] { return ada_layer_norm(x, scale, shift, eps); });
  }
  put({&y, &mean, &rstd}, [&] {
    LayerNormStats found = layer_norm_with_stats(wide(x), x.size(-1), gain, bias, eps);
    const Tensor scaled = gated_residual(found.y, found.y, scale);
    found.y = gated_residual(scaled, fill(like(x).narrow(-1, 0, 1), 1).expand(x.shape()), shift);
    return all_of(found);
  });
}

/// aclnn_group_norm.h: Normalises each sample's groups of channels. mean and rstd are
/// [batch, groups].
void GroupNorm(In x, MaybeIn gain, MaybeIn bias, int64_t batch, int64_t channels, int64_t spatial,
               int64_t groups, double eps, Out y, MaybeOut mean, MaybeOut rstd) {
  const Dims shape = {batch, channels, spatial};
  expect(Tensor(nullptr, x.dtype(), shape).numel() == x.numel(), "x",
         "as many elements as " + text(shape), x.shape());
  put({&y, &mean, &rstd}, [&] {
    LayerNormStats found = group_norm_with_stats(reshaped(x, shape), groups, gain, bias, eps);
    found.y = reshaped(found.y, x.shape());
    return all_of(found);
  });
}

/// aclnn_batch_norm.h: Normalises each channel, on axis 1. Training uses the batch's statistics,
/// and moves the running ones toward them by momentum. The last two outputs are the statistics
/// used.
void BatchNorm(In x, MaybeIn gain, MaybeIn bias, MaybeInOut run_mean, MaybeInOut run_var,
               bool training, double momentum, double eps, Out y, MaybeOut batch_mean,
               MaybeOut batch_rstd) {
  expect_rank(x, 2, kMaxRank);
  Argument center = run_mean;
  Argument variance = run_var;
  if (training) {
    const int64_t values = x.numel() / std::max<int64_t>(x.size(1), 1);
    const auto count = static_cast<double>(values);
    expect(count > 1, "x", "more than one value for each channel", x.shape());
    for (Argument* moment : {&center, &variance}) {
      *moment = {Tensor::empty(x.size(1), compute_type(x.dtype()), x.device()), moment->name};
    }
    put({&y, &center, &variance}, [&] {
      const BatchNormStats found = batch_norm_training(x, gain, bias, eps);
      return Tensors{found.y, found.mean, found.var};
    });
    put(run_mean, [&] { return add(mul(wide(run_mean), 1 - momentum), center, {momentum}); });
    put(run_var, [&] {
      return add(mul(wide(run_var), 1 - momentum), variance, {momentum * count / (count - 1)});
    });
  } else {
    put(y, [&] { return batch_norm(x, run_mean, run_var, gain, bias, false, momentum, eps); });
  }
  put(batch_mean, [&] { return center; });
  put(batch_rstd, [&] { return rsqrt(add(wide(variance), eps)); });
}

}  // namespace eaves::acl
