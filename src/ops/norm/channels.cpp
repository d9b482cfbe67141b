// Norms with a weight for each channel, on axis 1.
#include "core/overlap.h"
#include "eaves/ops/norm.h"
#include "ops/norm/scales.h"
#include "ops/norm/weights.h"
#include "skeleton/channel_norm.h"

namespace eaves {
namespace {

struct ChannelScale {
  double eps;
  EAVES_FN auto operator()(auto variance, auto w) const { return w * rsqrt(variance + eps); }
};

struct Rescale {
  EAVES_FN auto operator()(auto x, auto center, auto scale, auto bias) const {
    return (x - center) * scale + bias;
  }
};

struct Follow {
  double momentum;
  double unbias;

  EAVES_FN auto operator()(auto running_mean, auto running_var, auto mean, auto variance) const {
    return pack((1 - momentum) * running_mean + momentum * mean,
                (1 - momentum) * running_var + momentum * unbias * variance);
  }
};

// The line from a channel's input levels, less their zero point, to its output levels.
struct LevelLine {
  double eps;
  double input_scale;
  double output_scale;
  double output_zero_point;

  EAVES_FN auto operator()(auto w, auto bias, auto mean, auto variance) const {
    const auto scale = w * rsqrt(variance + eps);
    return pack(scale * (input_scale / output_scale),
                (bias - mean * scale) / output_scale + output_zero_point);
  }
};

struct Requantize {
  static constexpr bool kDifferentiable = false;
  double zero_point;
  math::Levels levels;

  EAVES_FN auto operator()(auto x, auto slope, auto offset) const {
    return levels((x - zero_point) * slope + offset);
  }
};

void require_channels(const Tensor& x, double eps, Site site = EAVES_CALLER) {
  require(x.rank() >= 2, "x", "a batch axis and a channel axis", x.shape(), site);
  require_eps(eps, site);
}

Tensor per_channel(double absent, const Tensor& w, const Tensor& x, std::string_view argument,
                   Site site = EAVES_CALLER) {
  return weight_or(absent, w, x.size(1), argument, "x's channels", site);
}

// A view that broadcasts to `x`.
Tensor lined_up(const Tensor& w, const Tensor& x) {
  return w.is_number() ? w : w.view(with_item(Dims::filled(x.rank() - 1, 1), 0, x.size(1)));
}

bool is_channels_first(const Tensor& x) { return image_order(x) == contiguous_order(x.rank()); }

ChannelOperands operands(const Tensor& x, const Tensor& weight, const Tensor& bias, double eps,
                         Site site = EAVES_CALLER) {
  require_floating(x, "x", site);
  require_channels(x, eps, site);
  return {x, per_channel(1, weight, x, "weight", site),
          per_channel(kNoBias, bias, x, "bias", site)};
}

Tensors by_batch(const ChannelOperands& in, double eps, bool with_stats, Site site = EAVES_CALLER) {
  const Tensor& x = in.x;
  require(reduced_count(x, ~2U) != 1, "x", "more than one value for each channel", x.shape(), site);
  return normalize_channels({x.size(1), true, eps}, in, x.dtype(), with_stats, site);
}

// Of x, weight, bias, mean and variance.
Tensor by_running(const Tensors& in, double eps) {
  const Site site = "batch_norm";
  const Tensor& x = in[0];
  const Tensor scale =
      map(ChannelScale{eps}, {{lined_up(in[4], x), "running_var"}, {lined_up(in[1], x), "weight"}},
          {.dtype = compute_type(x.dtype())}, site);
  return map(Rescale{},
             {x, {lined_up(in[3], x), "running_mean"}, scale, {lined_up(in[2], x), "bias"}},
             {.dtype = x.dtype(), .contiguous = is_channels_first(x)}, site);
}

void require_groups(const Tensor& x, std::int64_t groups, Site site = EAVES_CALLER) {
  require(groups > 0 && x.size(1) % groups == 0, "num_groups", "a divisor of the channels", groups,
          site);
}

LayerNormStats by_groups(const Tensor& x, std::int64_t groups, const Tensor& weight,
                         const Tensor& bias, double eps, Swish gate, bool with_stats,
                         Site site = EAVES_CALLER) {
  const ChannelOperands in = operands(x, weight, bias, eps, site);
  require_groups(x, groups, site);
  require(!with_stats || reduced_count(x, ~1U) > 0, "x", "a value in each group", x.shape(), site);
  Tensors found = normalize_channels({groups, false, eps, gate}, in, x.dtype(), with_stats, site);
  found.resize(3);
  return {found[0], found[1], found[2]};
}

void require_running(const Tensor& running, const Dims& shape, std::string_view argument,
                     std::string_view source, Site site = EAVES_CALLER) {
  require_array(running, argument, site);
  require_floating(running, argument, site);
  require_shape(running, shape, argument, source, site);
  require_writable(running, argument, site);
}

void follow(const Tensor& running_mean, const Tensor& running_var, const Tensor& mean,
            const Tensor& variance, std::int64_t count, double momentum, Site site = EAVES_CALLER) {
  const Tensors lists[] = {{running_mean}, {running_var}, {mean}, {variance}};
  const auto values = static_cast<double>(count);
  map_lists(Follow{momentum, values / (values - 1)}, {&lists[0], &lists[1], &lists[2], &lists[3]},
            {&lists[0], &lists[1]}, site);
}

}  // namespace

Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& weight, const Tensor& bias, bool training, double momentum,
                  double eps) {
  const ChannelOperands in = operands(x, weight, bias, eps);
  if (training) {
    const bool tracks = running_mean.defined() || running_var.defined();
    if (!tracks) return by_batch(in, eps, false)[0];
    require_running(running_mean, x.size(1), "running_mean", "x's channels");
    require_running(running_var, x.size(1), "running_var", "x's channels");
    const Tensor all[] = {x, running_mean, running_var, weight, bias};
    const bool moves = x.numel() > 0 && std::ranges::none_of(all, is_variable);
    const Tensors found = by_batch(in, eps, moves);
    if (moves)
      follow(running_mean, running_var, found[1], found[2], reduced_count(x, ~2U), momentum);
    return found[0];
  }
  require_defined(running_mean, "running_mean");
  require_defined(running_var, "running_var");
  return normalize_by_given([eps](const Tensors& t) { return Tensors{by_running(t, eps)}; },
                            {x, in.weight, in.bias, per_channel(0, running_mean, x, "running_mean"),
                             per_channel(1, running_var, x, "running_var")},
                            eps);
}
EAVES_OP(batch_norm);

BatchNormStats batch_norm_training(const Tensor& x, const Tensor& weight, const Tensor& bias,
                                   double eps) {
  const Tensors found = by_batch(operands(x, weight, bias, eps), eps, true);
  return {found[0], found[1], found[2]};
}
EAVES_OP(batch_norm_training);

void batch_norm_update(const Target& running_mean, const Target& running_var, const Tensor& mean,
                       const Tensor& var, std::int64_t count, double momentum) {
  require_floating(mean, "mean");
  require_floating(var, "var");
  require_shape(var, mean.shape(), "var", "mean's");
  require_running(running_mean, mean.shape(), "running_mean", "the batch's");
  require_running(running_var, mean.shape(), "running_var", "the batch's");
  require(count > 1, "count", "2 or more", count);
  follow(running_mean, running_var, mean, var, count, momentum);
}
EAVES_OP(batch_norm_update);

Tensor quantized_batch_norm(const Tensor& x, const Tensor& weight, const Tensor& bias,
                            const Tensor& mean, const Tensor& var, double eps, double output_scale,
                            std::int64_t output_zero_point,
                            const QuantizedBatchNormOptions& options) {
  require_array(x, "x");
  require_levels(x.dtype(), "x");
  require_channels(x, eps);
  require_defined(mean, "mean");
  require_defined(var, "var");
  require_scale(options.input_scale, "input_scale");
  require_scale(output_scale, "output_scale");
  const DType dtype = options.dtype.value_or(x.dtype());
  const Requantize f = {static_cast<double>(options.input_zero_point), require_levels(dtype)};
  const auto line =
      map(LevelLine{eps, options.input_scale, output_scale, static_cast<double>(output_zero_point)},
          {{per_channel(1, weight, x, "weight"), "weight"},
           {per_channel(0, bias, x, "bias"), "bias"},
           {per_channel(0, mean, x, "mean"), "mean"},
           {per_channel(1, var, x, "var"), "var"}},
          {.dtype = DType::float32, .compute = DType::float64});
  return map(f, {x, {lined_up(line[0], x), "mean"}, lined_up(line[1], x)},
             {.dtype = dtype, .compute = DType::float32, .contiguous = is_channels_first(x)});
}
EAVES_OP(quantized_batch_norm);

Tensor group_norm(const Tensor& x, std::int64_t num_groups, const Tensor& weight,
                  const Tensor& bias, double eps) {
  return by_groups(x, num_groups, weight, bias, eps, {}, false).y;
}
EAVES_OP(group_norm);

LayerNormStats group_norm_with_stats(const Tensor& x, std::int64_t num_groups, const Tensor& weight,
                                     const Tensor& bias, double eps) {
  return by_groups(x, num_groups, weight, bias, eps, {}, true);
}
EAVES_OP(group_norm_with_stats);

Tensor group_norm_silu(const Tensor& x, std::int64_t num_groups, const Tensor& weight,
                       const Tensor& bias, double eps, const SwishOptions& options) {
  return by_groups(x, num_groups, weight, bias, eps, {true, options.beta}, false).y;
}
EAVES_OP(group_norm_silu);

LayerNormStats group_norm_silu_with_stats(const Tensor& x, std::int64_t num_groups,
                                          const Tensor& weight, const Tensor& bias, double eps,
                                          const SwishOptions& options) {
  return by_groups(x, num_groups, weight, bias, eps, {true, options.beta}, true);
}
EAVES_OP(group_norm_silu_with_stats);

Tensor group_norm_silu_quant(const Tensor& x, std::int64_t num_groups, const Tensor& weight,
                             const Tensor& bias, const Tensor& scale, const Tensor& zero_point,
                             double eps, const QuantOptions& options) {
  ChannelOperands in = operands(x, weight, bias, eps);
  require_groups(x, num_groups);
  const ChannelNorm norm = {num_groups, false, eps, {true}, true, require_levels(options.dtype)};
  in.factor = inverse_scale(scale, x, x.size(1), "scale");
  in.zero_point = one_or_each(0, zero_point, x.size(1), "zero_point");
  return normalize_channels(norm, in, options.dtype, false)[0];
}
EAVES_OP(group_norm_silu_quant);

}  // namespace eaves
