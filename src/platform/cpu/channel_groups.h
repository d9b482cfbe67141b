// The channel norms' arithmetic between their passes: from each group's sums to each channel's
// terms. It is done in float64, where sums about a group's first value do not cancel.
#pragma once

#include <cmath>
#include <vector>

#include "platform/channel_norm.h"
#include "platform/cpu/transfer.h"
#include "platform/cpu/vector.h"

namespace eaves::cpu {

/// Of `x - origin`, its square, the grad, and the grad times `x - origin`.
struct ChannelSums {
  double x = 0;
  double xx = 0;
  double g = 0;
  double gx = 0;

  /// The same of `count` values, about an origin that is less by `shift`.
  ChannelSums moved(double shift, double count) const {
    return {x + count * shift, xx + shift * (2 * x + count * shift), g, gx + shift * g};
  }

  void operator+=(const ChannelSums& more) {
    x += more.x;
    xx += more.xx;
    g += more.g;
    gx += more.gx;
  }
};

/// Before the gate, a result is `(x - center) * scale + shift`. To be quantised, it is then
/// multiplied by `tilt` and moved by `lift`. A gradient is `grad * scale + (x - center) * tilt +
/// lift`, with the grad taken back through the gate.
template <class T>
struct ChannelTerms {
  T center;
  T scale;
  T shift;
  T tilt;
  T lift;
};

/// The statistics of one group.
struct GroupMoments {
  double drift;  ///< The mean less the origin.
  float center;  ///< The nearest to the mean, so that the rest is no more than the deviation.
  double rest;
  double rstd;
  float tilt = 0;
  float lift = 0;
};

/// Groups count through the samples. Threads may work on different ones at once.
class ChannelGroups {
 public:
  ChannelGroups(const Plan& plan, const ChannelNormKernel& job)
      : plan_(plan),
        job_(job),
        width_(job.channels / job.norm.groups),
        share_(1 / static_cast<double>(width_ * job.positions *
                                       (job.norm.across_batch ? job.samples : 1))),
        parameters_(4 * job.channels * sizeof(float)) {
    for (int i = 0; i < (job.backward && !job.given_statistics ? 2 : 4); ++i) {
      const Operand& p = plan.in[job.backward && i >= 2 ? i + 2 : i + 1];  // Past the grad.
      gather_for(p.dtype, DType::float32)(reinterpret_cast<char*>(parameter(i)), p.data,
                                          {1, job.channels, 0, p.stride[0]});
    }
    math::clear_nan_payloads(parameter(0), 4 * job.channels);
    if (job.backward) shares_.resize(2 * job.channels * (job.norm.across_batch ? 1 : job.samples));
  }

  /// Channels in a group.
  std::int64_t width() const { return width_; }

  /// The given statistics. The mean is also the origin of the sums.
  GroupMoments given(std::int64_t group) const {
    const std::int64_t channel = group % job_.channels;
    return {0, parameter(2)[channel], 0, 1 / std::sqrt(parameter(3)[channel] + job_.norm.eps)};
  }

  /// Also stores them, if they are wanted.
  GroupMoments settle(std::int64_t group, double origin, const ChannelSums& sums) const {
    const double drift = sums.x * share_;
    const double excess = sums.xx * share_ - drift * drift;
    const double variance = excess < 0 ? 0 : excess;
    const auto center = static_cast<float>(origin + drift);
    const double rstd = 1 / std::sqrt(variance + job_.norm.eps);
    if (!job_.backward && plan_.outputs > 1) {
      reinterpret_cast<float*>(plan_.out[1].data)[group] = center;
      reinterpret_cast<float*>(plan_.out[2].data)[group] =
          static_cast<float>(job_.norm.across_batch ? variance : rstd);
    }
    return {drift, center, origin - center + drift, rstd};
  }

  /// Takes the grads' sums for each of the group's channels, and sets its tilt and lift.
  void pull(std::int64_t group, const ChannelSums* channels, GroupMoments& m) {
    const float* weights = parameter(0) + group % job_.norm.groups * width_;
    double* shares = &shares_[2 * group * width_];
    double total = 0;
    double moment = 0;
    for (std::int64_t c = 0; c < width_; ++c) {
      const double own = (channels[c].gx - m.drift * channels[c].g) * m.rstd;
      shares[2 * c] = own;
      shares[2 * c + 1] = channels[c].g;
      total += weights[c] * channels[c].g;
      moment += weights[c] * own;
    }
    const double tilt = -moment * share_ * m.rstd * m.rstd;
    m.tilt = static_cast<float>(tilt);
    m.lift = static_cast<float>(-total * share_ * m.rstd - m.rest * tilt);
  }

  ChannelTerms<float> terms(std::int64_t channel, const GroupMoments& m) const {
    const double scale = parameter(0)[channel] * m.rstd;
    const double offset = m.rest == 0 ? 0 : m.rest * scale;  // The scale may be infinite.
    return {m.center, static_cast<float>(scale), static_cast<float>(parameter(1)[channel] - offset),
            job_.backward ? m.tilt : parameter(2)[channel],
            job_.backward ? m.lift : parameter(3)[channel]};
  }

  /// After every group's pull().
  void store_gradients() {
    const std::size_t row = 2 * job_.channels;
    for (std::size_t start = row; start < shares_.size(); start += row) {
      for (std::size_t i = 0; i < row; ++i) shares_[i] += shares_[start + i];
    }
    std::vector<double> totals(job_.channels);
    for (int k = 0; k < 2; ++k) {
      const Operand& y = plan_.out[k + 1];
      if (y.data == nullptr) continue;
      for (std::int64_t c = 0; c < job_.channels; ++c) totals[c] = shares_[2 * c + k];
      scatter_for(y.dtype, DType::float64)(y.data, reinterpret_cast<char*>(totals.data()),
                                           {1, job_.channels, 0, y.stride[0]});
    }
  }

 private:
  float* parameter(int i) const { return parameters_.get<float>() + i * job_.channels; }

  const Plan& plan_;
  const ChannelNormKernel& job_;
  std::int64_t width_;
  double share_;
  Scratch parameters_;
  std::vector<double> shares_;  // Of each channel of each group in the two parameters' gradients.
};

}  // namespace eaves::cpu
