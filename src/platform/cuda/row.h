// The row kernel. A team takes one row, or if there are sums over rows, one chunk of them: rows
// c, c + chunks, c + 2 * chunks and so on. A row whose sums overflow float32 is marked and left to
// a second launch in float64, so that its registers do not weigh on the first.
#pragma once

#include "platform/cuda/row_pass.h"

namespace eaves::cuda {

/// A launch's work, apart from its operands.
struct RowWork {
  Teams teams;
  Divider chunks;
  std::int64_t tasks;
  std::int64_t shared;  ///< Rows that the chunks of one outer position divide.
  std::int64_t chunk_stride;
  int steps;  ///< Rows of a task, of which the last may be missing.
  int span;   ///< For a repair: the marks that one warp looks at. They are those of whole tasks.
  double share;
  std::uint8_t* marks;  ///< For each step of each task.
};

template <int Slots>
struct RowArguments {
  Operands<Slots> operands;
  RowWork work;
};

template <class F, int N>
using RowOutputs = math::RowResults<F, N>;

/// Runs of one input that a thread holds: as many as its registers have room for.
template <class V, class F, int N>
inline constexpr int kHeldRuns = [] {
  const bool is_light = kSummedOf<F> == 0 || (std::is_same_v<V, Coarse> && kActivationsOf<F> <= 2);
  return (N <= 4 && is_light ? 16 : 8) / kRun<V>;
}();

template <class V, class F, int N, bool Streams>
class RowWorker {
 public:
  static constexpr int kOutputs = RowOutputs<F, N>::kSize;
  using Arguments = RowArguments<N + kOutputs>;

  EAVES_DEVICE RowWorker(const Arguments& a, const F& f)
      : operands_(a.operands), work_(a.work), f_(f), folder_(work_.teams) {
    EAVES_UNROLL
    for (int i = 0; i < kSums; ++i) sums_[i] = Values<V>::all(0);
  }

  EAVES_DEVICE void run(std::int64_t task, int step) {
    bool active = task < work_.tasks;
    std::int64_t position = task;
    std::int64_t chunk = 0;
    if constexpr (kSummedOf < F >> 0) {
      chunk = work_.chunks.take(position);
      const std::int64_t row = chunk + step * work_.chunks.value();
      position = position * work_.shared + row;
      active = active && row < work_.shared;
    }
    Pass pass(operands_, work_.teams, folder_, position, active, work_.share);
    const auto results = math::with_indices<N>([&](auto... i) {
      return as_pack(f_(Held<Pass>{&pass, i}...));
    });
    if constexpr (kIsFloat<V> && kMayOverflowOf<F>) {
      if (task < work_.tasks && work_.teams.member() == 0) {
        const bool has_steps = kSummedOf<F> > 0;
        work_.marks[has_steps ? task * work_.steps + step : task] =
            active && pass.overflowed() ? 1 : 0;
      }
      active = active && !pass.overflowed();
    }
    if (!active) return;
    pass.find_outputs();
    store_numbers(pass, results);
    if constexpr (kNumbers + 1 != 1U << kOutputs)
      pass.for_tiles([&] { store_rows(pass, results, chunk); });
  }

  /// Stores the sums of a task that were held in registers.
  EAVES_DEVICE void finish(std::int64_t task) const {
    if (task >= work_.tasks) return;
    const std::int64_t chunk = work_.chunks.take(task);
    const auto row = operands_.template locate<1>(task * work_.shared);
    const Cut& cut = operands_.space.cut;
    EAVES_UNROLL
    for (int i = 0; i < kSums; ++i) {
      const int slot = N + kFirstSummed + i / kRuns;
      const Port& port = operands_.ports[slot];
      const std::int64_t run = work_.teams.member() + i % kRuns * work_.teams.size;
      if (port.format.access == Access::none || run >= cut.runs) continue;
      store_sums(row.at[slot] + run * port.stride[0] + chunk * work_.chunk_stride, port.format.step,
                 port.format.dtype, cut.count(run), sums_[i]);
    }
  }

 private:
  static constexpr int kRuns = Streams ? 1 : kHeldRuns<V, F, N>;
  static constexpr unsigned kNumbers = math::kNumbersIn<RowOutputs<F, N>>;
  static constexpr int kFirstSummed = kOutputs - kSummedOf<F>;
  static constexpr int kSums = Streams ? 0 : kSummedOf<F> * kRuns;
  using Pass = RowPass<V, N, N + kOutputs, kRuns, Streams>;

  template <class Results>
  EAVES_DEVICE void store_numbers(const Pass& pass, const Results& results) const {
    math::unrolled<kOutputs>([&](auto k) {
      if constexpr (((kNumbers >> decltype(k)::kValue) & 1U) != 0) {
        const Format& format = operands_.format(N + k);
        if (format.access == Access::none || work_.teams.member() != 0) return;
        store_one(pass.address(N + k, 0), format.dtype, V(item(results, k)));
      }
    });
  }

  template <class Results>
  EAVES_DEVICE void store_rows(const Pass& pass, const Results& results, std::int64_t chunk) {
    EAVES_UNROLL
    for (int run = 0; run < kRuns; ++run) {
      math::unrolled<kOutputs>([&](auto k) {
        constexpr int kOutput = decltype(k)::kValue;
        if constexpr (((kNumbers >> kOutput) & 1U) == 0) {
          const Format& format = operands_.format(N + kOutput);
          const auto row = item(results, k);
          auto y = Values<V>::of([&](int i) { return V(row.at(run * kRun<V> + i)); });
          Address to = pass.address(N + kOutput, run);
          if constexpr (kOutput >= kFirstSummed && !Streams) {
            Values<V>& sums = sums_[(kOutput - kFirstSummed) * kRuns + run];
            sums = Values<V>::of([&](int i) { return sums[i] + y[i]; });
          } else if (format.access != Access::none) {
            if constexpr (kOutput >= kFirstSummed) {
              to += chunk * work_.chunk_stride;
              const Values<V> before = load_values<V>(format, to, pass.count(run));
              y = Values<V>::of([&](int i) { return before[i] + y[i]; });
            }
            Run<V>::store(format, to, pass.count(run), y);
          }
        }
      });
    }
  }

  const Operands<N + kOutputs>& operands_;
  const RowWork& work_;
  const F& f_;
  TeamFolder<V> folder_;
  Values<V> sums_[kSums > 0 ? kSums : 1];
};

template <class V, class F, int N, bool Streams>
EAVES_KERNEL(kLargestGroup)
row_kernel(const __grid_constant__ RowArguments<N + RowOutputs<F, N>::kSize> a,
           const __grid_constant__ F f) {
  const RowWork& work = a.work;
  RowWorker<V, F, N, Streams> worker(a, f);
  const std::int64_t team = work.teams.number();
  const bool repairs = !kIsFloat<V> && work.span > 0;
  const int turns = repairs ? work.span : (kSummedOf<F> > 0 ? work.steps : 1);
  unsigned marked = 0;
  EAVES_ROLLED
  for (int turn = 0; turn < turns; ++turn) {
    std::int64_t task = team;
    int step = turn;
    if (repairs) {
      const std::int64_t mark = team * work.span + turn;
      if (turn % kWarp == 0) {
        const std::int64_t mine = mark + work.teams.member();
        marked = __ballot_sync(kWholeWarp, mine < work.tasks * work.steps && work.marks[mine] != 0);
      }
      if (marked == 0) turn += kWarp - 1;
      if (((marked >> (turn % kWarp)) & 1U) == 0) continue;
      task = mark / work.steps;
      step = static_cast<int>(mark % work.steps);
    }
    worker.run(task, step);
  }
  if constexpr (kSummedOf < F >> 0 && !Streams) worker.finish(team);
}

using RowLauncher = void (*)(const Plan& plan, const Layout& layout, const RowWork& work, Grid grid,
                             const void* functor);

/// What a launch needs, whatever its functor.
struct RowLaunchers {
  RowLauncher coarse;
  RowLauncher fine;
  RowLauncher streaming;
  RowLauncher real;
  int coarse_held;  ///< Elements of one input in one thread.
  int fine_held;
  unsigned numbers;
  bool may_overflow;
};

void run_rows(const Plan& plan, const RowLaunchers& launchers, const void* functor);

template <class V, class F, int N, bool Streams>
void launch_rows(const Plan& plan, const Layout& layout, const RowWork& work, Grid grid,
                 const void* functor) {
  launch(plan, row_kernel<V, F, N, Streams>, grid,
         RowArguments<N + RowOutputs<F, N>::kSize>{layout, work}, *static_cast<const F*>(functor));
}

template <class F, int N>
void run_rows(const Plan& plan, const F& f) {
  run_rows(plan,
           {launch_rows<Coarse, F, N, false>, launch_rows<Fine, F, N, false>,
            launch_rows<Fine, F, N, true>, launch_rows<Real, F, N, true>,
            kHeldRuns<Coarse, F, N> * kRun<Coarse>, kHeldRuns<Fine, F, N> * kRun<Fine>,
            math::kNumbersIn<RowOutputs<F, N>>, kMayOverflowOf<F>},
           &f);
}

}  // namespace eaves::cuda
