// One thread's run of sums, means, products or extrema, of rows that lie anywhere.
#pragma once

#include "platform/cuda/run.h"
#include "platform/index_jobs.h"

namespace eaves::cuda {

template <class V>
struct Member {
  Address at;
  typename V::Element weight;
  bool counts;
};

/// A run that moves by multiples of `step` keeps its vectors only if it stays aligned.
template <class V>
void keep_aligned(Format& format, std::int64_t step) {
  if (format.access > Access::single && step % (kRun<V> * size_of(format.dtype)) != 0)
    format.access = Access::other;
}

template <class V>
struct Totals {
  using T = typename Wide<V>::Element;

  EAVES_DEVICE explicit Totals(Combine how) : combine(how) {
    EAVES_UNROLL
    for (T& total : item) total = identity_of<T>(how);
  }

  /// Only sums and means use the weight.
  EAVES_DEVICE void take(const Values<V>& x, V weight) {
    if (adds(combine)) {
      EAVES_UNROLL
      for (int i = 0; i < kRun<V>; ++i)
        item[i] = taken_in<T>(Combine::sum, item[i], (x[i] * weight).raw);
    } else {
      EAVES_UNROLL
      for (int i = 0; i < kRun<V>; ++i) item[i] = taken_in<T>(combine, item[i], x[i].raw);
    }
  }

  /// Takes `member(k)` for k from `begin` to `end - 1`, with several loads under way at once.
  /// Gives how many of them count.
  template <class F>
  EAVES_DEVICE std::int64_t take_rows(const Format& format, int count, std::int64_t begin,
                                      std::int64_t end, F member) {
    constexpr int kInFlight = 4;
    std::int64_t taken = 0;
    EAVES_ROLLED
    for (; begin < end; begin += kInFlight) {
      Member<V> members[kInFlight];
      Run<V> runs[kInFlight];
      EAVES_UNROLL
      for (int u = 0; u < kInFlight; ++u)
        members[u] = begin + u < end ? member(begin + u) : Member<V>{};
      EAVES_UNROLL
      for (int u = 0; u < kInFlight; ++u)
        runs[u] = Run<V>::load(format, members[u].at, members[u].counts ? count : 0);
      EAVES_UNROLL
      for (int u = 0; u < kInFlight; ++u) {
        if (members[u].counts) take(runs[u].values(format), members[u].weight), ++taken;
      }
    }
    return taken;
  }

  /// Rounds once. The total of no `members` is zero.
  EAVES_DEVICE void store(const Format& format, Address to, int count, std::int64_t members) const {
    const bool divides = combine == Combine::mean && members > 1;
    Run<V>::store(format, to, count, Values<V>::of([&](int i) -> V {
                    const T total =
                        members == 0 ? 0 : (divides ? mean_of(item[i], members) : item[i]);
                    if constexpr (kIsFloat<V>) {
                      if (format.dtype != DType::float32) return math::round_to_odd(total);
                    }
                    return total;
                  }));
  }

  Combine combine;
  T item[kRun<V>];
};

}  // namespace eaves::cuda
