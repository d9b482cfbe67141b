// Norms with a weight for each channel, on axis 1.
#include "eaves/ops/norm.h"
#include "ops/norm/weights.h"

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

// The mean is `rough + rest`. Their sum would round away what a narrow group consists of.
struct RescaleFinely {
  EAVES_FN auto operator()(auto x, auto rough, auto rest, auto scale, auto bias) const {
    return (x - rough - rest) * scale + bias;
  }
};

struct Distance {
  EAVES_FN auto operator()(auto x, auto rough) const { return x - rough; }
};

struct SquaredDistance {
  EAVES_FN auto operator()(auto x, auto rough, auto rest) const { return square(x - rough - rest); }
};

struct Share {
  double count;
  EAVES_FN auto operator()(auto total) const { return total / count; }
};

struct Moments {
  Tensor rough;
  Tensor rest;  // Undefined where the mean is given.
  Tensor var;

  Tensor mean() const { return plus(rough, rest); }
};

// The second pass measures what rounding left of the mean, so that constant data gives zeros.
Moments moments_over(const Tensor& x, Axes over, Site site) {
  const DType wide = compute_type(x.dtype());
  const Share share = {static_cast<double>(reduced_count(x, over))};
  const Tensor rough = reduce(detach(x), {Fold::sum, over, true, wide, share.count}, site).values;
  const MapOptions sums = {.dtype = wide, .sum_to = rough.shape()};
  const Tensor rest = map(share, {map(Distance{}, {x, rough}, sums, site)});
  return {rough, rest, map(share, {map(SquaredDistance{}, {x, rough, rest}, sums, site)})};
}

// How one norm sees its channels: `shape` lines them up with its view of x.
struct Channels {
  const Tensor& x;
  Dims shape;
  Site site;

  Tensor of(double absent, const Tensor& w, std::string_view argument) const {
    const Tensor given = weight_or(absent, w, x.size(1), argument, "x's channels", site);
    return w.defined() ? given.view(shape) : given;
  }

  Tensor normalized(const Tensor& view, const Moments& moments, const Tensor& weight,
                    const Tensor& bias, double eps) const {
    // The variance of nothing is NaN, which must not reach the weight's gradient.
    const Tensor var =
        view.numel() == 0 && moments.rest.defined() ? filled_like(1, moments.var) : moments.var;
    const Tensor scale =
        map(ChannelScale{eps}, {{var, "running_var"}, {of(1, weight, "weight"), "weight"}},
            {.dtype = compute_type(x.dtype())}, site);
    const Tensor shift = of(kNoBias, bias, "bias");
    const MapOptions like_x = {.dtype = x.dtype(),
                               .contiguous = image_order(x) == contiguous_order(x.rank())};
    if (moments.rest.defined()) {
      return map(RescaleFinely{}, {view, moments.rough, moments.rest, scale, {shift, "bias"}},
                 like_x, site);
    }
    return map(Rescale{}, {view, {moments.rough, "running_mean"}, scale, {shift, "bias"}}, like_x,
               site);
  }
};

Channels channels_of(const Tensor& x, double eps, Site site = EAVES_CALLER) {
  require_floating(x, "x", site);
  require(x.rank() >= 2, "x", "a batch axis and a channel axis", x.shape(), site);
  require_eps(eps, site);
  return {x, with_item(Dims::filled(x.rank() - 1, 1), 0, x.size(1)), site};
}

// A gradient that arrives by several ways is rounded only once they have met.
Tensor shared(const Tensor& x) { return is_variable(x) ? as_dtype(x, compute_type(x.dtype())) : x; }

LayerNormStats by_groups(const Tensor& x, std::int64_t groups, const Tensor& weight,
                         const Tensor& bias, double eps, bool with_stats,
                         Site site = EAVES_CALLER) {
  Channels channels = channels_of(x, eps, site);
  require(groups > 0 && x.size(1) % groups == 0, "num_groups", "a divisor of the channels", groups,
          site);
  channels.shape = inserted(with_item(channels.shape, 0, x.size(1) / groups), 0, groups);
  const Tensor view =
      shared(x).view(inserted(with_item(x.shape(), 1, channels.shape[1]), 1, groups));
  const Moments moments = moments_over(view, ~3U, site);
  LayerNormStats found;
  if (with_stats) {
    require(reduced_count(view, ~3U) > 0, "x", "a value in each group", x.shape(), site);
    found.mean = moments.mean().view({x.size(0), groups});
    found.rstd = map(ChannelScale{eps}, {moments.var, Tensor(1)}).view({x.size(0), groups});
  }
  found.y = reshape(channels.normalized(view, moments, weight, bias, eps), x.shape());
  return found;
}

}  // namespace

Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& weight, const Tensor& bias, bool training, double /*momentum*/,
                  double eps) {
  if (training) fail(Error::Kind::unsupported, "batch_norm", "training", "false", "true");
  const Channels channels = channels_of(x, eps);
  require_defined(running_mean, "running_mean");
  require_defined(running_var, "running_var");
  const Moments running = {
      channels.of(0, running_mean, "running_mean"), {}, channels.of(1, running_var, "running_var")};
  return channels.normalized(x, running, weight, bias, eps);
}
EAVES_OP(batch_norm);

BatchNormStats batch_norm_training(const Tensor& x, const Tensor& weight, const Tensor& bias,
                                   double eps) {
  const Channels channels = channels_of(x, eps);
  require(reduced_count(x, ~2U) != 1, "x", "more than one value for each channel", x.shape());
  const Tensor view = shared(x);
  const Moments moments = moments_over(view, ~2U, channels.site);
  const Tensor mean = moments.mean().view(x.size(1));
  return {channels.normalized(view, moments, weight, bias, eps), mean, moments.var.view(x.size(1))};
}
EAVES_OP(batch_norm_training);

Tensor group_norm(const Tensor& x, std::int64_t num_groups, const Tensor& weight,
                  const Tensor& bias, double eps) {
  return by_groups(x, num_groups, weight, bias, eps, false).y;
}
EAVES_OP(group_norm);

LayerNormStats group_norm_with_stats(const Tensor& x, std::int64_t num_groups, const Tensor& weight,
                                     const Tensor& bias, double eps) {
  return by_groups(x, num_groups, weight, bias, eps, true);
}
EAVES_OP(group_norm_with_stats);

}  // namespace eaves
