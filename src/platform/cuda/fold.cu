// The fold kernel, on a tour. Each element of a thread's run has a state of its own.
#include "platform/algebra_jobs.h"
#include "platform/cuda/tour.h"
#include "platform/folds.h"
#include "platform/module.h"

namespace eaves::cuda {
namespace {

enum Slot { kX, kPositions, kValues, kIndices, kSlots };

constexpr int kInFlight = 4;

struct FoldArguments {
  Operands<kSlots> operands;
  Tour tour;
  Divider runs;         // Of axis 0.
  std::int64_t length;  // Of axis 0.
  double divisor;
  bool magnitudes;
};

// The flat position on the folded axes of element `i` of the run that a thread visits.
EAVES_DEVICE std::int64_t position_of(const FoldArguments& a, std::int64_t slice, int visit,
                                      int i) {
  std::int64_t line = slice + visit * a.tour.slices.value();
  if (!a.tour.along) return line;
  const std::int64_t run = a.runs.take(line);
  return line * a.length + run * a.operands.space.cut.pitch + i * a.operands.space.cut.spacing;
}

template <class Rule, class V>
EAVES_DEVICE Folded<V> merge_team(Folded<V> state, int team_bits) {
  for (int distance = 1; distance < 1 << team_bits; distance *= 2) {
    const V index = Rule::kIndexed ? partner(state.index, distance) : state.index;
    state = Rule::merge(state, Folded<V>{partner(state.value, distance), index});
  }
  return state;
}

// float32 cannot hold a position, so until the end its index is the number of the visit.
template <class Rule, class V>
EAVES_DEVICE void visit_all(const FoldArguments& a, const Tour::Visits& mine,
                            Folded<V> (&states)[kRun<V>]) {
  const Format& format = a.operands.format(kX);
  for (int done = 0; done < mine.count; done += kInFlight) {
    Run<V> runs[kInFlight];
    V indices[kInFlight];
    int counts[kInFlight];
    EAVES_UNROLL
    for (int u = 0; u < kInFlight; ++u) {
      const auto place = a.operands.locate(mine.first + (done + u) * a.tour.stride);
      counts[u] = done + u < mine.count ? place.count : 0;
      runs[u] = Run<V>::load(format, place.at[kX], counts[u]);
      indices[u] = done + u;
      if constexpr (Rule::kIndexed && !kIsFloat<V>) {
        const bool given = a.operands.ports[kPositions].data != 0 && counts[u] > 0;
        // A plain load in place of load_any keeps nvcc 13.0 busy for ever.
        indices[u] = given ? load_any<std::int64_t>(place.at[kPositions], DType::int64)
                           : position_of(a, mine.slice, done + u, 0);
      }
    }
    EAVES_UNROLL
    for (int u = 0; u < kInFlight; ++u) {
      const Values<V> x = runs[u].values(format);
      EAVES_UNROLL
      for (int i = 0; i < kRun<V>; ++i) {
        Folded<V> next = {x[i], indices[u]};
        if constexpr (!Rule::kIndexed) next.value = a.magnitudes ? abs(x[i]) : x[i];
        if (i >= counts[u]) continue;
        // Given positions need not rise.
        if constexpr (Rule::kIndexed && !kIsFloat<V>) {
          states[i] = Rule::merge(states[i], next);
        } else {
          states[i] = Rule::append(states[i], next);
        }
      }
    }
  }
}

template <class Rule, class V>
EAVES_KERNEL(kBlock)
fold_kernel(const __grid_constant__ FoldArguments a) {
  using State = Folded<Wide<V>>;
  const Tour::Visits mine = a.tour.visits();
  Folded<V> states[kRun<V>];
  EAVES_UNROLL
  for (auto& state : states) state = Rule::template start<V>();
  visit_all<Rule>(a, mine, states);

  const auto place = a.operands.locate(mine.first);
  const auto widened = [&](int i) {
    State state = {states[i].value.raw, states[i].index.raw};
    if constexpr (Rule::kIndexed && kIsFloat<V>) {
      state.index = position_of(a, mine.slice, static_cast<int>(states[i].index.raw), i);
    }
    return state;
  };
  const auto store = [&](int slot, int i, int size, Wide<V> x) {
    const Format& format = a.operands.format(slot);
    if (format.access == Access::none) return;
    store_any(place.at[slot] + a.tour.part_offset(mine, size) + i * format.step, format.dtype,
              x.raw);
  };
  const auto store_state = [&](int i, State state) {
    if (a.divisor != 1) state.value = state.value / a.divisor;
    store(kValues, i, sizeof(typename V::Element), state.value);
    if (Rule::kIndexed) store(kIndices, i, sizeof(std::int64_t), state.index);
  };
  if (a.tour.along) {
    State state = widened(0);
    EAVES_UNROLL
    for (int i = 1; i < kRun<V>; ++i) state = Rule::merge(state, widened(i));
    state = merge_team<Rule>(state, a.tour.team_bits);
    if (a.tour.leads(mine)) store_state(0, state);
    return;
  }
  EAVES_UNROLL
  for (int i = 0; i < kRun<V>; ++i) {
    if (mine.count > 0 && i < place.count) store_state(i, widened(i));
  }
}

template <class Rule, class V>
void run_fold(const Plan& plan, bool magnitudes, V /*number*/) {
  const FoldPass pass(plan, kRun<V>, plan.compute);
  Plan both = pass.plan();
  if (both.inputs == 1) both.in[both.inputs++] = counter();
  const Layout layout = lay_out_as<V>(both, pass.options());
  const FoldArguments arguments = {layout,        pass.tour(),  Divider(layout.space.cut.runs),
                                   plan.shape[0], both.divisor, magnitudes};
  launch(plan, fold_kernel<Rule, V>, grid_for(pass.tour().threads), arguments);
  pass.finish();
}

void fold_any(const Plan& plan, bool magnitudes) {
  visit_fold(plan.fold, [&]<class Rule>(Rule) {
    visit_compute<true>(plan, plan.in[0].dtype == DType::bfloat16,
                        [&](auto number) { run_fold<Rule>(plan, magnitudes, number); });
  });
}

const Registration registered("", typeid(FoldKernel),
                              [](const Plan& plan, const void*) { fold(plan); });
const Registration registered_magnitudes("", typeid(MagnitudeFoldKernel),
                                         [](const Plan& plan, const void*) {
                                           fold_any(plan, true);
                                         });

}  // namespace

void fold(const Plan& plan) { fold_any(plan, false); }

}  // namespace eaves::cuda
