// Batch norm of contiguous planes that are too small to be worth a run each. A channel's planes
// share their accumulators, and are read and written where they lie.
#include <array>
#include <tuple>

#include "platform/cpu/channel_runs.h"

namespace eaves::cpu {
namespace {

// Planes whose sums are added in float32.
constexpr std::int64_t kPlanesAtOnce = 32;

template <class S>
class Patches {
 public:
  Patches(const Plan& plan, const ChannelNormKernel& job, ChannelGroups& groups)
      : job_(job),
        groups_(groups),
        x_(reinterpret_cast<const S*>(plan.in[0].data)),
        grad_(reinterpret_cast<const S*>(plan.in[job.backward ? 3 : 0].data)),
        y_(reinterpret_cast<S*>(plan.out[0].data)),
        length_(job.positions),
        step_(job.channels * job.positions),
        ahead_(round_up(512, length_ * kSize)),
        streams_(should_stream(plan) &&
                 (reinterpret_cast<std::intptr_t>(y_) | length_ * kSize) % 64 == 0) {}
  ~Patches() {
    if (streams_) finish_streaming();
  }

  // All passes over one channel.
  void run(std::int64_t channel) const {
    const std::int64_t first = channel * length_;
    const bool given = job_.given_statistics;
    const float pivot = given ? groups_.given(channel).center : pivot_of(first);
    const ChannelSums sums = job_.backward ? measure<4>(first, pivot) : measure<2>(first, pivot);
    GroupMoments moments = given ? groups_.given(channel) : groups_.settle(channel, pivot, sums);
    if (job_.backward) groups_.pull(channel, &sums, moments);
    if (y_ == nullptr) return;
    const ChannelTerms<float> t = groups_.terms(channel, moments);
    const auto all_planes = [&](auto f) EAVES_INLINE {
      for (std::int64_t n = 0; n < job_.samples; ++n) write(first + n * step_, ahead_, f);
    };
    if (!job_.backward) return all_planes(result(t));
    const S* const x = x_;
    const S* const grad = grad_;
    if (given)
      return all_planes([=](std::int64_t i) EAVES_INLINE { return V::load(grad + i) * t.scale; });
    all_planes([=](std::int64_t i) EAVES_INLINE {
      return mul_add(V::load(grad + i), t.scale,
                     mul_add(V::load(x + i) - t.center, t.tilt, t.lift));
    });
  }

  // With given statistics there is one pass, which goes through memory in order.
  void rescale(std::int64_t first, std::int64_t last,
               const std::vector<ChannelTerms<float>>& terms) const {
    const S* const x = x_;
    for (std::int64_t plane = first, c = first % job_.channels; plane < last; ++plane) {
      write(plane * length_, kPrefetchBytes,
            [x, f = result(terms[c])](std::int64_t i) EAVES_INLINE {
              prefetch<1>(x + i);
              return f(i);
            });
      if (++c == job_.channels) c = 0;
    }
  }

 private:
  using V = LanesFor<S>;
  static constexpr std::int64_t kSize = sizeof(S);

  EAVES_FN auto result(const ChannelTerms<float>& t) const {
    return [x = x_, center = V(t.center), scale = V(t.scale), shift = V(t.shift)](std::int64_t i)
               EAVES_INLINE { return mul_add(V::load(x + i) - center, scale, shift); };
  }

  // Adds the N numbers of `f(i, keep)` over the first `samples` planes. `keep` clears the lanes of
  // a vector that were seen before.
  template <int N, class F>
  EAVES_FN std::array<double, N> sum(std::int64_t first, std::int64_t samples, F f) const {
    const std::int64_t length = length_;
    const std::int64_t whole = length & -kLanes;
    const LaneMask seen = LaneMask::first(whole + kLanes - length);
    std::array<double, N> totals = {};
    for (std::int64_t top = 0; top < samples; top += kPlanesAtOnce) {
      V block[N];
      math::unrolled<N>([&](auto k) EAVES_INLINE { block[k] = 0; });
      for (std::int64_t n = top; n < std::min(samples, top + kPlanesAtOnce); ++n) {
        const std::int64_t start = first + n * step_;
        const auto all = [](V v) EAVES_INLINE { return v; };
        V even[N];
        V odd[N];
        math::unrolled<N>([&](auto k) EAVES_INLINE { even[k] = odd[k] = 0; });
        std::int64_t i = start;
        for (; i + 2 * kLanes <= start + whole; i += 2 * kLanes) {
          prefetch<2 * kLanes * kSize>(x_ + i, ahead_);
          if constexpr (N == 4) prefetch<2 * kLanes * kSize>(grad_ + i, ahead_);
          f(even, i, all);
          f(odd, i + kLanes, all);
        }
        if (i < start + whole) f(even, i, all);
        if (whole < length) {
          f(odd, start + length - kLanes, [&](V v) EAVES_INLINE { return select(seen, 0, v); });
        }
        math::unrolled<N>([&](auto k) EAVES_INLINE { block[k] = block[k] + (even[k] + odd[k]); });
      }
      math::unrolled<N>([&](auto k)
                            EAVES_INLINE { totals[k] += block[k].fold(std::plus()).first(); });
    }
    return totals;
  }

  // The mean of the first eighth of the samples. That lies within three deviations of the channel's
  // own, so little cancels.
  float pivot_of(std::int64_t first) const {
    const std::int64_t samples = ceil_div(job_.samples, 8);
    const auto origin = math::convert<float>(x_[first]);
    const auto [total] =
        sum<1>(first, samples, [&](V* sums, std::int64_t i, auto keep) EAVES_INLINE {
          sums[0] = sums[0] + keep(V::load(x_ + i) - origin);
        });
    return static_cast<float>(origin + total / static_cast<double>(samples * length_));
  }

  // The first N of ChannelSums.
  template <int N>
  ChannelSums measure(std::int64_t first, float pivot) const {
    const auto totals =
        sum<N>(first, job_.samples, [&](V* sums, std::int64_t i, auto keep) EAVES_INLINE {
          const V d = keep(V::load(x_ + i) - pivot);
          sums[0] = sums[0] + d;
          sums[1] = mul_add(d, d, sums[1]);
          if constexpr (N == 4) {
            const V g = keep(V::load(grad_ + i));
            sums[2] = sums[2] + g;
            sums[3] = mul_add(g, d, sums[3]);
          }
        });
    return std::apply([](auto... total) { return ChannelSums{total...}; }, totals);
  }

  // The last step overlaps the one before. It is computed first, since y may be an input.
  template <class F>
  EAVES_FN void write(std::int64_t start, std::int64_t ahead, F f) const {
    S* const y = y_;
    const bool streams = streams_;
    const std::int64_t last = start + length_ - 2 * kLanes;
    const V a = f(last);
    const V b = f(last + kLanes);
    for (std::int64_t i = start; i < last; i += 2 * kLanes) {
      if (!streams) prefetch<2 * kLanes * kSize>(y + i, ahead);
      store_pair(y + i, f(i), f(i + kLanes), streams);
    }
    store_pair(y + last, a, b, streams);
  }

  const ChannelNormKernel& job_;
  ChannelGroups& groups_;
  const S* x_;
  const S* grad_;
  S* y_;
  std::int64_t length_;
  std::int64_t step_;   // From one sample to the next.
  std::int64_t ahead_;  // In bytes: a later channel's plane.
  bool streams_;
};

template <class S>
void normalize(const Plan& plan, const ChannelNormKernel& job) {
  ChannelGroups groups(plan, job);
  if (job.given_statistics && !job.backward) {
    std::vector<ChannelTerms<float>> terms(job.channels);
    for (std::int64_t c = 0; c < job.channels; ++c) terms[c] = groups.terms(c, groups.given(c));
    return parallel(plan, job.samples * job.channels, plan.shape[0],
                    [&](std::int64_t first, std::int64_t last) {
                      Patches<S>(plan, job, groups).rescale(first, last, terms);
                    });
  }
  parallel(plan, job.channels, plan.shape[0], [&](std::int64_t first, std::int64_t last) {
    const Patches<S> patches(plan, job, groups);
    for (std::int64_t channel = first; channel < last; ++channel) patches.run(channel);
  });
  if (job.backward) groups.store_gradients();
}

}  // namespace

bool try_patches(const Plan& plan, const ChannelNormKernel& job) {
  const DType dtype = plan.in[0].dtype;
  const bool is_one_pass = job.given_statistics && !job.backward;
  // Threads share only channels, and a plane is added in float32.
  const bool has_patches = job.channels >= 16 && job.positions <= kLongestChannelRun;
  const bool suits = job.norm.across_batch && !job.channels_last && !job.norm.gate.on &&
                     !job.norm.quantizes && job.positions >= 2 * kLanes &&
                     (is_one_pass || has_patches) &&
                     (dtype == DType::float32 || dtype == DType::bfloat16) &&
                     (plan.out[0].data == nullptr || plan.out[0].dtype == dtype) &&
                     (!job.backward || plan.in[3].dtype == dtype);
  if (suits) dtype == DType::float32 ? normalize<float>(plan, job) : normalize<BFloat16>(plan, job);
  return suits;
}

}  // namespace eaves::cpu
