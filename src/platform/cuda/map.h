// The map kernel. A thread takes a run of each operand at a time, on a tour.
#pragma once

#include "math/pack.h"
#include "platform/cuda/tour.h"
#include "platform/traits.h"

namespace eaves::cuda {

/// The number of F's results.
template <class F, int N>
inline constexpr int kResults = []<int... I>(std::integer_sequence<int, I...>) {
  return decltype(as_pack(std::declval<const F&>()((static_cast<void>(I), Real())...)))::kSize;
}
(std::make_integer_sequence<int, N>());

template <class V, class F, int N, int K>
EAVES_DEVICE void apply(const F& f, const Values<V> (&x)[N], Values<V> (&y)[K]) {
  EAVES_UNROLL
  for (int i = 0; i < kRun<V>; ++i) {
    const auto results = math::with_indices<N>([&](auto... k) { return as_pack(f(x[k][i]...)); });
    math::unrolled<K>([&](auto k) { y[k][i] = item(results, k); });
  }
}

template <int Slots>
struct MapArguments {
  Operands<Slots> operands;
  Tour tour;
  unsigned summed;
};

/// The positions whose loads are in flight together. The memory needs about 32 bytes a thread.
template <class V, int N>
inline constexpr int kMapBatch = kIsFloat<V>&& N <= 3 ? 2 : 1;

/// Coarse lanes never sum, which keeps the registers of the commonest kernels few.
template <class V, class F, int N, int K>
EAVES_KERNEL(kBlock)
map_kernel(const __grid_constant__ MapArguments<N + K> a, const __grid_constant__ F f) {
  constexpr bool kSums = !std::is_same_v<V, Coarse>;
  constexpr int kBatch = kMapBatch<V, N>;
  struct Loaded {
    Place<N + K> place;
    Run<V> runs[N];
  };
  const Operands<N + K>& operands = a.operands;
  const auto is_summed = [&](int k) { return kSums && has(a.summed, k); };
  const Tour::Visits mine =
      kSums ? a.tour.visits()
            : Tour::Visits{std::int64_t{blockIdx.x} * kBlock * kBatch + threadIdx.x, 0, kBatch};
  Values<V> sums[K];
  EAVES_UNROLL
  for (Values<V>& sum : sums) sum = Values<V>::all(0);

  EAVES_ROLLED
  for (int done = 0; done < mine.count; done += kBatch) {
    Loaded batch[kBatch];
    EAVES_UNROLL
    for (int u = 0; u < kBatch; ++u) {
      const std::int64_t position = mine.first + (done + u) * (kSums ? a.tour.stride : kBlock);
      Place<N + K>& place = batch[u].place = operands.locate(position);
      if (done + u >= mine.count || position >= operands.space.positions) place.count = 0;
      EAVES_UNROLL
      for (int i = 0; i < N; ++i)
        batch[u].runs[i] = Run<V>::load(operands.format(i), place.at[i], place.count);
    }
    // The functor is compiled once for the whole batch, which moves up through its first slot.
    EAVES_ROLLED
    for (int u = 0; u < kBatch && batch[0].place.count > 0; ++u, batch[0] = batch[kBatch - 1]) {
      const Place<N + K>& place = batch[0].place;
      Values<V> x[N];
      Values<V> y[K];
      EAVES_UNROLL
      for (int i = 0; i < N; ++i) x[i] = batch[0].runs[i].values(operands.format(i));
      apply(f, x, y);
      EAVES_UNROLL
      for (int k = 0; k < K; ++k) {
        if (is_summed(k)) {
          sums[k] =
              Values<V>::of([&](int i) { return sums[k][i] + (i < place.count ? y[k][i] : V(0)); });
        } else {
          Run<V>::store(operands.format(N + k), place.at[N + k], place.count, y[k]);
        }
      }
    }
  }

  if (!kSums || a.summed == 0) return;
  const Place<N + K> place = operands.locate(mine.first);
  EAVES_UNROLL
  for (int k = 0; k < K; ++k) {
    if (!is_summed(k)) continue;
    deposit(a.tour, mine, operands.format(N + k), place.at[N + k], mine.count > 0 ? place.count : 0,
            sums[k]);
  }
}

/// What a launch needs, whatever its functor.
using MapLauncher = void (*)(const Plan& plan, const Layout& layout, const Tour& tour,
                             const void* functor);

struct MapLaunchers {
  MapLauncher coarse;
  MapLauncher fine;
  MapLauncher real;
  MapLauncher integer;
  int batch;  ///< Of the first two.
};

void run_map(const Plan& plan, const MapLaunchers& launchers, const void* functor);

template <class V, class F, int N>
void launch_map(const Plan& plan, const Layout& layout, const Tour& tour, const void* functor) {
  constexpr int kOutputs = kResults<F, N>;
  launch(plan, map_kernel<V, F, N, kOutputs>, grid_for(tour.threads),
         MapArguments<N + kOutputs>{layout, tour, plan.summed}, *static_cast<const F*>(functor));
}

template <class F, int N>
void run_map(const Plan& plan, const F& f) {
  MapLaunchers launchers = {launch_map<Coarse, F, N>, launch_map<Fine, F, N>,
                            launch_map<Real, F, N>, nullptr, kMapBatch<Fine, N>};
  if constexpr (kIntegersOf<F>) launchers.integer = launch_map<Integer, F, N>;
  run_map(plan, launchers, &f);
}

}  // namespace eaves::cuda
