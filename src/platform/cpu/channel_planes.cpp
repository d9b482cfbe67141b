#include "platform/cpu/channel_runs.h"

namespace eaves::cpu {
namespace {

// The sums over a run of the two numbers that `f(i)` gives.
template <class Ask, class F>
EAVES_FN std::pair<float, float> sum_pairs(std::int64_t count, Ask ask, F f) {
  using V = decltype(f(0).first);
  V first = 0;
  V second = 0;
  std::int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    ask(i);
    const auto [a, b] = f(i);
    const auto [c, d] = f(i + kLanes);
    first = first + (a + c);
    second = second + (b + d);
  }
  for (; i < count; i += kLanes) {
    const LaneMask inside = LaneMask::first(count - i);
    const auto [a, b] = f(i);
    first = first + select(inside, a, 0);
    second = second + select(inside, b, 0);
  }
  const auto plus = [](V a, V b) EAVES_INLINE { return a + b; };
  return {first.fold(plus).first(), second.fold(plus).first()};
}

// One pass, about the mean of the run's first eighth. That lies within three deviations of the
// run's own, so little cancels.
template <class S>
ChannelSums moments_of(const S* x, std::int64_t count, double origin, std::int64_t ahead) {
  using V = FineLanes;
  const auto about = [&](V pivot) EAVES_INLINE {
    return [=](std::int64_t i) EAVES_INLINE {
      const V d = V::load(x + i) - pivot;
      return math::pack(d, d * d);
    };
  };
  const std::int64_t sample = std::min(count, kLongestChannelRun / 8);
  float pivot = math::convert<float>(x[0]);
  pivot += sum_pairs(
               sample, [](std::int64_t) {}, about(pivot))
               .first /
           static_cast<float>(sample);
  const auto ask = [&](std::int64_t i)
                       EAVES_INLINE { prefetch<2 * kLanes * sizeof(S)>(x + i, ahead); };
  const auto [total, power] = sum_pairs(count, ask, about(pivot));
  return ChannelSums{total, power}.moved(pivot - origin, static_cast<double>(count));
}

template <class S>
ChannelSums grads_of(const S* x, const S* grad, std::int64_t count, const Swish gate,
                     const ChannelTerms<float> t, double origin, std::int64_t ahead) {
  using V = LanesFor<S>;
  const auto ask = [&](std::int64_t i) EAVES_INLINE {
    prefetch<2 * kLanes * sizeof(S)>(x + i, ahead);
    prefetch<2 * kLanes * sizeof(S)>(grad + i, ahead);
  };
  const auto [total, moment] = sum_pairs(count, ask, [&](std::int64_t i) EAVES_INLINE {
    const V d = V::load(x + i) - t.center;
    const V g = gate.along(V::load(grad + i), mul_add(d, t.scale, t.shift));
    return math::pack(g, g * d);
  });
  return ChannelSums{0, 0, total, moment}.moved(t.center - origin, 0);
}

// Evenly spaced stretches of a unit. A task is one segment of one.
struct Lines {
  Lines(std::int64_t lines, std::int64_t elements, std::int64_t spacing)
      : count(lines), length(elements), step(spacing), segments(ceil_div(elements, kGrain)) {}

  std::int64_t tasks() const { return count * segments; }
  std::int64_t line_of(std::int64_t task) const { return segments == 1 ? task : task / segments; }

  // Calls f(first, count) for the task's runs.
  template <class F>
  EAVES_FN void for_runs(std::int64_t start, std::int64_t task, F f) const {
    const std::int64_t line = line_of(task);
    const std::int64_t begin = (task - line * segments) * kGrain;
    const std::int64_t end = std::min(length, begin + kGrain);
    for (std::int64_t i = begin; i < end; i += kLongestChannelRun) {
      f(start + line * step + i, std::min(kLongestChannelRun, end - i));
    }
  }

  std::int64_t count;
  std::int64_t length;
  std::int64_t step;
  std::int64_t segments;
};

template <class S>
class Planes {
 public:
  Planes(const Plan& plan, const ChannelNormKernel& job, ChannelGroups& groups, Crew<S>& crew)
      : job_(job),
        groups_(groups),
        crew_(crew),
        writes_(plan.out[0].data != nullptr),
        spacing_(groups.width() * job.positions),
        planes_(job.norm.across_batch
                    ? Lines(job.samples, job.positions, job.channels * job.positions)
                    : Lines(groups.width(), job.positions, job.positions)),
        whole_(job.norm.across_batch ? planes_ : Lines(1, spacing_, 0)),
        sums_(planes_.tasks()),
        channels_(groups.width()) {
    constexpr std::int64_t kSize = sizeof(S);
    if (job.norm.across_batch && job.positions * kSize < 2 * kPrefetchBytes)
      ahead_ = planes_.step * kSize;
    // While a unit is written from the cache, the next is fetched, if there is room for both.
    const bool fits = planes_.count * planes_.length * kSize <= 1 << 20;
    next_ =
        fits && (job.norm.across_batch || spacing_ * kSize > ahead_) ? spacing_ * kSize : ahead_;
  }

  void run(std::int64_t group) {
    const std::int64_t start = group * spacing_;
    const std::int64_t first_channel = group % job_.norm.groups * groups_.width();
    const bool given = job_.given_statistics;
    const double origin = given ? groups_.given(group).center : crew_.own.x.at(start);
    GroupMoments moments =
        given ? groups_.given(group) : groups_.settle(group, origin, measure(start, origin));
    const auto terms = [&](std::int64_t task) {
      return groups_.terms(first_channel + channel_of(task), moments);
    };

    if (job_.backward) {
      crew_.share(planes_.tasks(), [&](RunWorker<S>& worker, std::int64_t task) {
        ChannelSums sums;
        planes_.for_runs(start, task, [&](std::int64_t i, std::int64_t count) {
          sums += grads_of(worker.x.run(i, count), worker.grad.run(i, count), count, job_.norm.gate,
                           terms(task), origin, ahead_);
        });
        sums_[task] = sums;
      });
      std::ranges::fill(channels_, ChannelSums{});
      for (std::int64_t task = 0; task < planes_.tasks(); ++task)
        channels_[channel_of(task)] += sums_[task];
      groups_.pull(group, channels_.data(), moments);
    }

    if (!writes_) return;
    crew_.share(planes_.tasks(), [&](RunWorker<S>& worker, std::int64_t task) {
      planes_.for_runs(start, task, [&](std::int64_t i, std::int64_t count) {
        worker.write(i, count, terms(task), next_);
      });
    });
  }

 private:
  ChannelSums measure(std::int64_t start, double origin) {
    crew_.share(whole_.tasks(), [&](RunWorker<S>& worker, std::int64_t task) {
      ChannelSums sums;
      whole_.for_runs(start, task, [&](std::int64_t i, std::int64_t count) {
        sums += moments_of(worker.x.run(i, count), count, origin, ahead_);
      });
      sums_[task] = sums;
    });
    for (std::int64_t task = 1; task < whole_.tasks(); ++task) sums_[0] += sums_[task];
    return sums_[0];
  }

  // Within the group.
  std::int64_t channel_of(std::int64_t task) const {
    return job_.norm.across_batch ? 0 : planes_.line_of(task);
  }

  const ChannelNormKernel& job_;
  ChannelGroups& groups_;
  Crew<S>& crew_;
  bool writes_;
  std::int64_t spacing_;  // From one unit to the next.
  Lines planes_;
  Lines whole_;  // The same elements, joined where they can be.
  std::int64_t ahead_ = kPrefetchBytes;
  std::int64_t next_;
  std::vector<ChannelSums> sums_;  // For each task.
  std::vector<ChannelSums> channels_;
};

}  // namespace

void normalize_planes(const Plan& plan, const ChannelNormKernel& job) {
  run_units<Planes>(plan, job, job.norm.groups * (job.norm.across_batch ? 1 : job.samples));
}

}  // namespace eaves::cpu
