// The window kernel. A thread makes a run of outputs along an axis without taps, such as the
// channels, so that they share each tap's address and weight.
#include <vector>

#include "math/composite.h"
#include "platform/cuda/run.h"
#include "platform/cuda/window_planes.h"
#include "platform/folds.h"
#include "platform/register.h"

namespace eaves::cuda {
namespace {

// The counters give the output's index on the first two axes with taps, and on all further ones.
enum Slot { kX, kFirst, kSecond, kFurther, kOut, kSlots };

// Longer sums are made in float64.
constexpr std::int64_t kMostFloatTaps = 256;

struct alignas(16) Tap {
  std::int64_t offset;
  double weight;
};

struct Table {
  Divider size;
  std::int64_t first;  // Of its items among the beginnings.
};

struct WindowArguments {
  Operands<kSlots> operands;
  const Tap* taps;
  const std::int64_t* begins;
  int count;
  bool rounds;
  Table tables[kMaxAxes];
};

// Combination number `which` of the taps of the further axes. False if there are not that many.
EAVES_DEVICE bool further_tap(const WindowArguments& a, std::int64_t position, std::int64_t which,
                              Tap& tap) {
  tap = {0, 1};
  EAVES_ROLLED
  for (int t = 2; t < a.count; ++t) {
    const std::int64_t* range = a.begins + a.tables[t].first + a.tables[t].size.take(position);
    const std::int64_t count = range[1] - range[0];
    if (count == 0) return false;
    const Tap one = a.taps[range[0] + which % count];
    tap = {tap.offset + one.offset, tap.weight * one.weight};
    which /= count;
  }
  return which == 0;
}

template <class V, Fold Kind>
EAVES_KERNEL(kBlock)
window_kernel(const __grid_constant__ WindowArguments a) {
  if (thread_number() >= a.operands.space.positions) return;
  const Place<kSlots> place = a.operands.locate(thread_number());
  const std::int64_t* columns = a.begins + a.tables[0].first + place.at[kFirst];
  const std::int64_t* rows = a.begins + a.tables[1].first + place.at[kSecond];
  const Values<V> nothing =
      Values<V>::all(Kind == Fold::sum ? V(-0.0) : Folder<Kind>::template start<V>().value);
  const auto take = [](Values<V>& total, const Values<V>& x, V weight) {
    total = Values<V>::of([&](int i) {
      return Kind == Fold::sum ? total[i] + x[i] * weight : maximum(total[i], x[i]);
    });
  };
  Values<V> total = nothing;
  bool any = false;
  Tap further;
  EAVES_ROLLED
  for (std::int64_t which = 0; further_tap(a, place.at[kFurther], which, further); ++which) {
    EAVES_ROLLED
    for (const Tap* row = a.taps + rows[0]; row < a.taps + rows[1]; ++row) {
      Values<V> line = nothing;
      EAVES_ROLLED
      for (const Tap* column = a.taps + columns[0]; column < a.taps + columns[1];
           ++column, any = true) {
        const Address from = place.at[kX] + further.offset + row->offset + column->offset;
        take(line, load_values<V>(a.operands.format(kX), from, place.count), column->weight);
      }
      take(total, line, further.weight * row->weight);
    }
  }
  if (Kind == Fold::sum && a.rounds)
    total =
        Values<V>::of([&](int i) { return at_most(at_least(total[i], V(0)), V(255)) + V(0.5); });
  Run<V>::store(a.operands.format(kOut), place.at[kOut], place.count,
                any ? total : Values<V>::all(0));
}

// The tables of all axes, one after the other.
struct Tables {
  // Gives where its beginnings start.
  std::int64_t add(const TapTable& table, std::int64_t outputs, std::int64_t stride) {
    const std::int64_t first = std::ssize(begins);
    for (std::int64_t i = 0; i <= outputs; ++i) begins.push_back(std::ssize(taps) + table.begin[i]);
    for (std::int64_t i = 0; i < table.begin[outputs]; ++i)
      taps.push_back({table.position[i] * stride, table.weight[i]});
    longest = std::min(longest * table.most_taps(outputs), kMostFloatTaps + 1);
    return first;
  }

  std::vector<Tap> taps;
  std::vector<std::int64_t> begins;
  std::int64_t longest = 1;
};

void window(const Plan& given, const WindowKernel& job) {
  if (try_planes(given, job)) return;
  Plan plan = given;
  plan.inputs = kOut;
  plan.in[kFirst] = plan.in[kSecond] = plan.in[kFurther] = counter();
  WindowArguments a = {};
  a.rounds = plan.out[0].dtype == DType::uint8;
  Tables tables;
  int run_axis = -1;
  std::int64_t further = 1;
  std::int64_t tap_strides = 0;
  for (int axis = 0; axis < plan.rank; ++axis) {
    const std::int64_t size = plan.shape[axis];
    std::int64_t& stride = plan.in[kX].stride[axis];
    if (job.tables[axis] == nullptr) {
      if (run_axis < 0 && size > 1) run_axis = axis;
      continue;
    }
    a.tables[a.count] = {Divider(size), tables.add(*job.tables[axis], size, stride)};
    plan.in[kFirst + std::min(a.count, 2)].stride[axis] = a.count < 2 ? 1 : further;
    if (a.count++ >= 2) further *= size;
    tap_strides |= std::exchange(stride, 0);
  }
  while (a.count < 2) a.tables[a.count++] = {Divider(1), tables.add(TapTable::single(), 1, 0)};

  // The beginnings travel behind the taps.
  const std::int64_t tap_count = std::ssize(tables.taps);
  tables.taps.resize(tap_count + ceil_div(std::ssize(tables.begins), 2));
  std::memcpy(tables.taps.data() + tap_count, tables.begins.data(),
              tables.begins.size() * sizeof(std::int64_t));
  const Scratch memory =
      upload(plan, tables.taps.data(), std::ssize(tables.taps) * static_cast<int>(sizeof(Tap)));
  a.taps = memory.get<Tap>();
  a.begins = reinterpret_cast<const std::int64_t*>(a.taps + tap_count);

  if (job.fold == Fold::sum && tables.longest > kMostFloatTaps) plan.compute = DType::float64;
  visit_compute<true>(plan, plan.in[kX].dtype == DType::bfloat16, [&]<class V>(V) {
    Layout layout =
        lay_out_as<V>(plan, {.width = run_axis < 0 ? 1 : kRun<V>, .axis = std::max(run_axis, 0)});
    keep_aligned<V>(layout.ports[kX].format, tap_strides);
    a.operands = layout;
    launch(plan, job.fold == Fold::sum ? window_kernel<V, Fold::sum> : window_kernel<V, Fold::max>,
           grid_for(layout.space.positions), a);
  });
}

const Register<WindowKernel, window> registered;

}  // namespace
}  // namespace eaves::cuda
