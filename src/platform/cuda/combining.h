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

template <class V>
struct Totals {
  using T = typename Wide<V>::Element;

  EAVES_DEVICE explicit Totals(Combine how) : combine(how) {
    EAVES_UNROLL
    for (T& total : item) total = identity_of<T>(how);
  }

  EAVES_DEVICE void take(const Values<V>& x) {
    EAVES_UNROLL
    for (int i = 0; i < kRun<V>; ++i) item[i] = taken_in<T>(combine, item[i], x[i].raw);
  }

  /// Takes `member(k)` for k from `begin` to `end - 1`, and gives how many of them count. Sums and
  /// means use the weights, and have several loads under way at once.
  template <class F>
  EAVES_DEVICE std::int64_t take_rows(const Format& format, int count, std::int64_t begin,
                                      std::int64_t end, F member) {
    constexpr int kInFlight = 4;
    std::int64_t taken = 0;
    EAVES_ROLLED
    for (; !adds(combine) && begin < end; ++begin) {
      const Member<V> one = member(begin);
      if (one.counts) take(load_values<V>(format, one.at, count)), ++taken;
    }
    EAVES_ROLLED
    for (; begin < end; begin += kInFlight) {
      Member<V> members[kInFlight];
      Run<V> runs[kInFlight];
      EAVES_UNROLL
      for (int u = 0; u < kInFlight; ++u) members[u] = member(begin + u < end ? begin + u : begin);
      EAVES_UNROLL
      for (int u = 0; u < kInFlight; ++u) runs[u] = Run<V>::load(format, members[u].at, count);
      EAVES_UNROLL
      for (int u = 0; u < kInFlight; ++u) {
        const bool counts = begin + u < end && members[u].counts;
        const Values<V> x = runs[u].values(format);
        const V weight = members[u].weight;
        taken += counts ? 1 : 0;
        EAVES_UNROLL
        for (int i = 0; i < kRun<V>; ++i) {
          const T term = counts ? (x[i] * weight).raw : identity_of<T>(Combine::sum);
          item[i] = taken_in<T>(Combine::sum, item[i], term);
        }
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
