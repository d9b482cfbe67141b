#include "skeleton/channel_steps.h"

#include "core/layout.h"
#include "core/promotion.h"
#include "skeleton/basic.h"
#include "skeleton/reduce.h"

namespace eaves {
namespace {

struct Deviations {
  EAVES_FN auto operator()(auto x, auto rough) const { return pack(x - rough, square(x - rough)); }
};

// The center is the number nearest to the mean, so the rest is no more than the deviation.
struct Settle {
  double count;
  double eps;

  EAVES_FN auto operator()(auto rough, auto total, auto power) const {
    const auto drift = total / count;
    const auto center = rough + drift;
    const auto variance = at_least(power / count - square(drift), 0);
    return pack(center, drift - (center - rough), variance, rsqrt(variance + eps));
  }
};

struct Affine {
  EAVES_FN auto operator()(auto rest, auto rstd, auto w, auto bias) const {
    return pack(w * rstd, bias - rest * (w * rstd));
  }
};

struct Finish {
  static constexpr bool kDifferentiable = false;
  ChannelNorm norm;

  EAVES_FN auto operator()(auto x, auto center, auto scale, auto shift, auto factor,
                           auto zero_point) const {
    const auto y = norm.gate((x - center) * scale + shift);
    return norm.quantizes ? norm.levels(y * factor + zero_point) : y;
  }
};

struct Weigh {
  Swish gate;

  EAVES_FN auto operator()(auto change, auto x, auto center, auto rest, auto scale,
                           auto shift) const {
    const auto inner = gate.along(change, (x - center) * scale + shift);
    return pack(inner, inner * (x - center - rest));
  }
};

// The last step of both derivatives. The gate's slope comes `first` in a backward, `last` in a JVP.
struct Spread {
  static constexpr bool kDifferentiable = false;
  Swish first;
  Swish last;

  EAVES_FN auto operator()(auto change, auto x, auto center, auto scale, auto shift, auto tilt,
                           auto lift) const {
    const auto h = (x - center) * scale + shift;
    return last.along(first.along(change, h) * scale + ((x - center) * tilt + lift), h);
  }
};

// One channel's shares in the weight's gradient, and in those of the mean and the inverse
// deviation.
struct Shares {
  EAVES_FN auto operator()(auto total, auto moment, auto rstd, auto w) const {
    return pack(moment * rstd, -(total * w * rstd), moment * w);
  }
};

// From the grads of the statistics to Spread's tilt and lift.
struct Pull {
  double count;
  bool gives_variance;

  EAVES_FN auto operator()(auto of_mean, auto of_rstd, auto given_mean, auto given_spread,
                           auto rest, auto rstd) const {
    const auto pull = (gives_variance ? of_rstd : of_rstd + given_spread) * rstd / count;
    auto tilt = -(pull * rstd * rstd);
    if (gives_variance) tilt = tilt + 2 * given_spread / count;
    return pack(tilt, (of_mean + given_mean) / count - rest * tilt);
  }
};

// The same from tangents, followed by the tangents of the statistics.
struct Push {
  double count;
  bool gives_variance;

  EAVES_FN auto operator()(auto total, auto moment, auto rest, auto rstd, auto w, auto of_w,
                           auto of_bias) const {
    const auto of_mean = total / count;
    const auto of_rstd = -(moment / count * rstd * rstd * rstd);
    const auto tilt = w * of_rstd + of_w * rstd;
    return pack(tilt, of_bias - w * rstd * of_mean - rest * tilt, of_mean,
                gives_variance ? 2 * moment / count : of_rstd);
  }
};

void put(const Tensor& result, const Tensor& values) {
  if (result.defined()) assign(result, reshape(values, result.shape()));
}

}  // namespace

ChannelSteps::ChannelSteps(const ChannelNorm& norm, const ChannelOperands& in, Site site)
    : norm_(norm), in_(in), site_(site), wide_{.dtype = compute_type(in.x.dtype())} {
  channel_shape_ = with_item(Dims::filled(in.x.rank() - 1, 1), 0, in.x.size(1));
  if (!norm.across_batch) {
    channel_shape_ =
        inserted(with_item(channel_shape_, 0, in.x.size(1) / norm.groups), 0, norm.groups);
  }
  x_ = grouped(in.x);
  const Axes over = norm.across_batch ? ~2U : ~3U;
  count_ = static_cast<double>(reduced_count(x_, over));
  const Tensor rough = reduce(x_, {Fold::sum, over, true, *wide_.dtype, count_}, site).values;
  const auto sums =
      map(Deviations{}, {x_, rough}, {.dtype = wide_.dtype, .sum_to = rough.shape()}, site);
  const auto moments = map(Settle{count_, norm.eps}, {rough, sums[0], sums[1]}, wide_, site);
  center_ = moments[0];
  rest_ = moments[1];
  variance_ = moments[2];
  rstd_ = moments[3];
  const auto line =
      map(Affine{}, {rest_, rstd_, by_channel(in.weight), by_channel(in.bias)}, wide_, site);
  scale_ = line[0];
  shift_ = line[1];
}

Tensor ChannelSteps::grouped(const Tensor& like_x) const {
  if (norm_.across_batch) return like_x;
  return like_x.view(inserted(with_item(like_x.shape(), 1, channel_shape_[1]), 1, norm_.groups));
}

Tensor ChannelSteps::by_channel(const Tensor& parameter) const {
  if (!parameter.defined()) return 0.0;
  return parameter.rank() == 0 || parameter.numel() == 1 ? parameter
                                                         : parameter.view(channel_shape_);
}

std::array<Tensor, 2> ChannelSteps::weigh(const Swish& gate, const Tensor& change,
                                          const Dims& shape) const {
  return map(Weigh{gate}, {change, x_, center_, rest_, scale_, shift_},
             {.dtype = wide_.dtype, .sum_to = shape}, site_);
}

void ChannelSteps::forward(const Tensors& results) const {
  const Tensor y = grouped(results[0]);
  map(Finish{norm_},
      {x_, center_, scale_, shift_, by_channel(in_.factor), by_channel(in_.zero_point)},
      {.compute = wide_.dtype, .out = &y}, site_);
  if (results.size() == 1) return;
  put(results[1], center_);
  put(results[2], norm_.across_batch ? variance_ : rstd_);
}

void ChannelSteps::jvp(const Tensors& tangents, const Tensors& results) const {
  const Tensor change = tangents[0].defined() ? grouped(tangents[0]) : Tensor(0.0);
  const auto sums = weigh({}, change, center_.shape());
  const auto push = [&](const Tensor& w, const Tensor& of_w, const Tensor& of_bias) {
    return map(Push{count_, norm_.across_batch}, {sums[0], sums[1], rest_, rstd_, w, of_w, of_bias},
               wide_, site_);
  };
  const auto line = push(by_channel(in_.weight), by_channel(tangents[1]), by_channel(tangents[2]));
  const Tensor dy = grouped(results[0]);
  map(Spread{{}, norm_.gate}, {change, x_, center_, scale_, shift_, line[0], line[1]},
      {.compute = wide_.dtype, .out = &dy}, site_);
  if (results.size() == 1) return;
  const auto by_group = push(1.0, 0.0, 0.0);
  put(results[1], by_group[2]);
  put(results[2], by_group[3]);
}

void ChannelSteps::backward(const Tensors& grads, const Tensors& results) const {
  const Tensor grad = grads[0].defined() ? grouped(grads[0]) : Tensor(0.0);
  Dims cells = center_.shape();
  broadcast(cells, channel_shape_);
  const auto sums = weigh(norm_.gate, grad, cells);
  const auto shares =
      map(Shares{}, {sums[0], sums[1], rstd_, by_channel(in_.weight)}, wide_, site_);
  const auto total = [&](const Tensor& parts, const Dims& shape) {
    return sum_to(parts, shape, *wide_.dtype);
  };
  if (results[1].defined()) put(results[1], total(shares[0], channel_shape_));
  if (results[2].defined()) put(results[2], total(sums[0], channel_shape_));
  if (!results[0].defined()) return;
  const Dims& groups = center_.shape();
  const auto given = [&](std::size_t k) {
    return k < grads.size() && grads[k].defined() ? reshape(grads[k], groups) : Tensor(0.0);
  };
  const auto line =
      map(Pull{count_, norm_.across_batch},
          {total(shares[1], groups), total(shares[2], groups), given(1), given(2), rest_, rstd_},
          wide_, site_);
  const Tensor dx = grouped(results[0]);
  map(Spread{norm_.gate, {}}, {grad, x_, center_, scale_, shift_, line[0], line[1]},
      {.compute = wide_.dtype, .out = &dx}, site_);
}

}  // namespace eaves
