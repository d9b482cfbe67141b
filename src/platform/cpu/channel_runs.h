// What the forms of the channel norms do with contiguous runs, and how threads share them.
// S is what runs are read as: bfloat16 or float32.
#pragma once

#include <optional>

#include "platform/cpu/channel_groups.h"
#include "platform/cpu/outlet.h"

namespace eaves::cpu {

inline constexpr std::int64_t kLongestChannelRun = 1024;

template <class S>
using LanesFor = math::Lanes<std::is_same_v<S, BFloat16>>;

template <class S>
inline constexpr DType kDTypeOf = std::is_same_v<S, float> ? DType::float32 : DType::bfloat16;

/// Gives runs that may be read in whole steps: in place, or else staged.
template <class S>
class RunSource {
 public:
  RunSource(const Operand& x, std::int64_t total)
      : data_(x.data),
        size_(size_of(x.dtype)),
        usable_(x.dtype == kDTypeOf<S> ? total - kStep<FineLanes> : 0),
        gather_(gather_for(x.dtype, kDTypeOf<S>)) {}

  EAVES_FN bool is_in_place(std::int64_t end) const { return end <= usable_; }

  EAVES_FN const S* run(std::int64_t first, std::int64_t count) {
    if (is_in_place(first + count)) return reinterpret_cast<const S*>(data_) + first;
    gather_(reinterpret_cast<char*>(tile_), data_ + first * size_, {1, count, 0, size_});
    return tile_;
  }

  float at(std::int64_t i) { return math::convert<float>(*run(i, 1)); }

 private:
  const char* data_;
  std::int64_t size_;
  std::int64_t usable_;
  Gather gather_;
  alignas(64) S tile_[kLongestChannelRun + kTileSlack] = {};
};

/// A term that is the same along a run, or has a value for each of its elements.
template <class V>
EAVES_FN V term_at(float term, std::int64_t /*i*/) {
  return term;
}

template <class V>
EAVES_FN V term_at(const float* terms, std::int64_t i) {
  return V::load(terms + i);
}

/// One thread's ways in and out.
template <class S>
class RunWorker {
 public:
  RunWorker(const Plan& plan, const ChannelNormKernel& job)
      : x(plan.in[0], plan.shape[0]),
        grad(plan.in[job.backward ? 3 : 0], plan.shape[0]),
        job_(job),
        out_(plan.out[0]),
        streams_(should_stream(plan)) {
    if (out_.data != nullptr) outlet_.emplace(out_, 0, DType::float32, kBatch, streams_);
  }

  /// Writes the results for a run, and asks for the inputs `ahead` bytes on.
  template <class T>
  void write(std::int64_t first, std::int64_t count, const ChannelTerms<T> t, std::int64_t ahead) {
    using V = LanesFor<S>;
    const ChannelNorm norm = job_.norm;  // A local copy, which the stores cannot alias.
    const S* xs = x.run(first, count);
    if (job_.backward) {
      const S* gs = grad.run(first, count);
      if (job_.given_statistics) {
        return put(
            first, count, [&](std::int64_t i) EAVES_INLINE { prefetch<1>(gs + i, ahead); },
            [&](std::int64_t i) EAVES_INLINE { return V::load(gs + i) * term_at<V>(t.scale, i); });
      }
      return put(
          first, count,
          [&](std::int64_t i) EAVES_INLINE {
            prefetch<1>(xs + i, ahead);
            prefetch<1>(gs + i, ahead);
          },
          [&](std::int64_t i) EAVES_INLINE {
            const V d = V::load(xs + i) - term_at<V>(t.center, i);
            const V scale = term_at<V>(t.scale, i);
            const V g = norm.gate.along(V::load(gs + i), mul_add(d, scale, term_at<V>(t.shift, i)));
            return mul_add(g, scale, mul_add(d, term_at<V>(t.tilt, i), term_at<V>(t.lift, i)));
          });
    }
    put(
        first, count, [&](std::int64_t i) EAVES_INLINE { prefetch<1>(xs + i, ahead); },
        [&](std::int64_t i) EAVES_INLINE {
          const V d = V::load(xs + i) - term_at<V>(t.center, i);
          const V y = norm.gate(mul_add(d, term_at<V>(t.scale, i), term_at<V>(t.shift, i)));
          if (!norm.quantizes) return y;
          return norm.levels(mul_add(y, term_at<V>(t.tilt, i), term_at<V>(t.lift, i)));
        });
  }

  RunSource<S> x;
  RunSource<S> grad;

 private:
  // Short, so that the stores of one batch drain while the next is computed.
  static constexpr std::int64_t kBatch = 256;

  // Steps are stored where they belong if they can be, and otherwise by way of the outlet.
  template <class Ask, class F>
  EAVES_FN void put(std::int64_t first, std::int64_t count, Ask ask, F f) {
    constexpr std::int64_t kPair = 2 * kLanes;
    const bool streams = streams_;
    char* target = out_.data + first * size_of(out_.dtype);
    const auto ends = reinterpret_cast<std::intptr_t>(target) | count * sizeof(S);
    const bool direct =
        out_.dtype == kDTypeOf<S> && (!streams || (count % kPair == 0 && ends % 64 == 0));
    S* results = reinterpret_cast<S*>(target);
    // A last step that is not whole waits here, so that nothing past the run is written.
    alignas(64) S last[kPair];
    for (std::int64_t start = 0; start < count; start += kBatch) {
      const std::int64_t end = std::min(count, start + kBatch);
      float* held = direct ? nullptr
                           : outlet_->template claim<float>(target + start * size_of(out_.dtype),
                                                            end - start);
      for (std::int64_t i = start; i < end; i += kPair) {
        ask(i);
        if constexpr (kPair * sizeof(S) > 64) ask(i + kLanes);
        const auto a = f(i);
        const auto b = f(i + kLanes);
        if (direct) {
          if (!streams) prefetch<kPair * sizeof(S)>(results + i);
          store_pair(i + kPair <= count ? results + i : last, a, b, streams);
        } else {
          store_pair(held + (i - start), a, b, false);
        }
      }
    }
    if (direct && count % kPair != 0) std::copy_n(last, count % kPair, results + (count & -kPair));
  }

  const ChannelNormKernel& job_;
  const Operand& out_;
  bool streams_;
  std::optional<ValueOutlet> outlet_;
};

/// Who works on a unit: one thread, or where units are too few to go round, all of them.
template <class S>
class Crew {
 public:
  Crew(const Plan& plan, const ChannelNormKernel& job, std::int64_t elements, bool alone)
      : own(plan, job), plan_(plan), job_(job), elements_(elements), alone_(alone) {}

  /// Calls `f(worker, task)` for each task of a pass over the unit.
  /// `backward` starts where the pass before ended, with what is still in the caches.
  template <class F>
  void share(std::int64_t tasks, const F& f, bool backward = false) {
    if (alone_) return run(own, 0, tasks, f, backward);
    parallel(
        plan_, tasks, elements_,
        [&](std::int64_t first, std::int64_t last) {
          RunWorker<S> worker(plan_, job_);
          run(worker, first, last, f, backward);
        },
        Sharing::once);
  }

  RunWorker<S> own;

 private:
  template <class F>
  [[gnu::noinline]] static void run(RunWorker<S>& worker, std::int64_t first, std::int64_t last,
                                    const F& f, bool backward) {
    for (std::int64_t i = first; i < last; ++i) f(worker, backward ? first + last - 1 - i : i);
  }

  const Plan& plan_;
  const ChannelNormKernel& job_;
  std::int64_t elements_;
  bool alone_;
};

/// Runs `Form<S>` on each unit: a part of x with statistics of its own. All passes over one follow
/// each other, so that only the first reads memory if it fits in a cache. A unit's tasks depend on
/// its shape alone, and so do the bits.
template <template <class> class Form>
void run_units(const Plan& plan, const ChannelNormKernel& job, std::int64_t units) {
  ChannelGroups groups(plan, job);
  const std::int64_t elements = plan.shape[0] / units;
  const std::int64_t team = team_size(plan);
  const bool alone = units % team == 0 || units >= 8 * team || elements < 2 * kGrain;
  const auto run_as = [&]<class S>(S, std::int64_t first, std::int64_t last) {
    Crew<S> crew(plan, job, elements, alone);
    Form<S> form(plan, job, groups, crew);
    for (std::int64_t unit = first; unit < last; ++unit) form.run(unit);
  };
  // bfloat16 is read in coarse lanes, whose gate is too rough for a wider result.
  const auto is_narrow = [](const Operand& y) {
    return y.data == nullptr || y.dtype == DType::bfloat16 ||
           (size_of(y.dtype) == 1 && !is_float8(y.dtype));
  };
  const bool coarse =
      plan.in[0].dtype == DType::bfloat16 &&
      (!job.norm.gate.on || std::all_of(plan.out, plan.out + (job.backward ? 3 : 1), is_narrow));
  const auto body = [&](std::int64_t first, std::int64_t last) {
    coarse ? run_as(BFloat16{}, first, last) : run_as(0.0F, first, last);
  };
  alone ? parallel(plan, units, plan.shape[0], body) : body(0, units);
  if (job.backward) groups.store_gradients();
}

/// For contiguous tensors. Each run lies in one channel, and each unit is a group.
void normalize_planes(const Plan& plan, const ChannelNormKernel& job);

/// For channels-last tensors, and batches of small planes. Each run crosses the channels, and each
/// unit is a sample, or the whole batch.
void normalize_columns(const Plan& plan, const ChannelNormKernel& job);

/// For batch norms of contiguous float32 or bfloat16, with small planes or only one pass. False for
/// any other job.
bool try_patches(const Plan& plan, const ChannelNormKernel& job);

}  // namespace eaves::cpu
