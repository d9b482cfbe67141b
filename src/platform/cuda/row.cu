#include "platform/cuda/row.h"

#include <bit>
#include <cstdlib>

namespace eaves::cuda {
namespace {

// 16 rows of bfloat16 fill a sector.
constexpr int kMostAbreast = 16;

// Whether neighbouring rows lie closer than a row's own elements.
bool lies_across(const Plan& plan) {
  const auto* next =
      std::find_if(plan.shape + 1, plan.shape + plan.rank, [](auto n) { return n > 1; });
  if (next == plan.shape + plan.rank) return false;
  const auto strided = [](const Operand& x) { return x.stride[0] != 0; };
  const Operand* x = std::find_if(plan.in, plan.in + plan.inputs - 1, strided);
  return std::abs(x->stride[next - plan.shape]) < std::abs(x->stride[0]);
}

bool holds_coarsely(const Plan& plan, unsigned numbers) {
  if (plan.shape[0] % kRun<Coarse> != 0) return false;
  const Layout layout = lay_out_as<Coarse>(plan);
  for (int i = 0; i < plan.inputs; ++i) {
    const Port& x = layout.ports[i];
    const bool is_exact = x.format.access == Access::constant ? (x.data & 0xFFFF) == 0
                                                              : x.format.dtype == DType::bfloat16;
    if (!is_exact) return false;
  }
  return suits_coarse(plan, numbers | plan.summed);
}

// Spacing sets the order of sums, and so where a near tie is quantised to. That must not depend on
// how the results lie.
bool is_spaced(Plan plan, int width) {
  const auto is_quantized = [](const Operand& y) {
    return y.data != nullptr && size_of(y.dtype) == 1;
  };
  if (std::any_of(plan.out, plan.out + plan.outputs, is_quantized)) plan.outputs = 0;
  return prefers_spacing(plan, width);
}

class RowRunner {
 public:
  RowRunner(const Plan& plan, const RowLaunchers& launchers, const void* functor)
      : plan_(plan), launchers_(launchers), functor_(functor), across_(lies_across(plan)) {
    const std::int64_t shared = plan.folded_count();
    const std::int64_t chunks = plan.summed != 0 ? ceil_div(shared, plan.chunk_rows) : shared;
    work_.chunks = Divider(chunks);
    work_.tasks = chunks * plan.outer_count();
    work_.shared = shared;
    work_.chunk_stride = plan.summed != 0 ? plan.chunk_stride : 0;
    work_.steps = static_cast<int>(ceil_div(shared, chunks));
    work_.share = 1 / static_cast<double>(plan.shape[0]);
  }

  void run() {
    if (plan_.compute == DType::float64) return stream<Real>(launchers_.real);
    const bool marks_rows = launchers_.may_overflow;
    const Scratch marks = marks_rows ? Scratch(plan_, work_.tasks * work_.steps) : Scratch();
    work_.marks = marks.get<std::uint8_t>();
    const bool coarse = holds_coarsely(plan_, launchers_.numbers);
    const std::int64_t members =
        ceil_div(plan_.shape[0], coarse ? launchers_.coarse_held : launchers_.fine_held);
    if (members > kLargestGroup) {
      stream<Fine>(launchers_.streaming);
    } else if (coarse) {
      start<Coarse>(launchers_.coarse, teams_of(members), work_.tasks);
    } else {
      start<Fine>(launchers_.fine, teams_of(members), work_.tasks);
    }
    if (!marks_rows) return;
    work_.span = static_cast<int>(round_up(4 * kWarp, work_.steps));
    start<Real>(launchers_.real, Teams(kWarp, 1), ceil_div(work_.tasks * work_.steps, work_.span));
  }

 private:
  Teams teams_of(std::int64_t members) const {
    int abreast = across_ ? kMostAbreast : 1;
    while (round_up(members * abreast, kWarp) > kLargestGroup) abreast /= 2;
    return {static_cast<int>(members), abreast};
  }

  // These kernels add to the partial sums in memory.
  template <class V>
  void stream(RowLauncher launcher) {
    for (int k = 0; k < plan_.outputs; ++k) {
      if (has(plan_.summed, k))
        clear(plan_, plan_.out[k].data, work_.chunks.value() * work_.chunk_stride);
    }
    const std::int64_t most = kLargestGroup / (across_ ? kMostAbreast : 1);
    start<V>(launcher, teams_of(std::min(ceil_div(plan_.shape[0], 4 * kRun<V>), most)),
             work_.tasks);
  }

  template <class V>
  void start(RowLauncher launcher, const Teams& teams, std::int64_t count) {
    const bool spaced = !across_ && is_spaced(plan_, kRun<V>);
    Layout layout = lay_out_as<V>(plan_, {.width = kRun<V>, .first = 1, .spaced = spaced});
    for (int k = 0; k < plan_.outputs; ++k) {
      Access& access = layout.ports[plan_.inputs + k].format.access;
      const bool is_partial = has(plan_.summed, k);
      if (is_partial && work_.chunk_stride % sizeof(uint4) != 0) access = Access::other;
    }
    work_.teams = teams;
    launcher(plan_, layout, work_, teams.grid(count, sizeof(V)), functor_);
  }

  const Plan& plan_;
  const RowLaunchers& launchers_;
  const void* functor_;
  bool across_;
  RowWork work_ = {};
};

}  // namespace

Teams::Teams(int members, int abreast)
    : abreast_bits(std::countr_zero(static_cast<unsigned>(abreast))) {
  const auto least = static_cast<unsigned>(members * abreast);
  const bool is_block = least > kWarp;
  const auto group =
      static_cast<unsigned>(is_block ? round_up(least, kWarp) : std::bit_ceil(least));
  size = static_cast<int>(group) / abreast;
  group_bits = is_block ? 31 : std::countr_zero(group);
  group_mask = (1U << group_bits) - 1;
  distances = std::min<unsigned>(group, kWarp) - abreast;
  warps = static_cast<int>(ceil_div(group, kWarp));
  entry_mask = std::min<unsigned>(std::bit_ceil<unsigned>(warps * abreast), kWarp) - 1;
  per_block = is_block ? abreast : kBlock / size;
}

Grid Teams::grid(std::int64_t teams, int number_bytes) const {
  const std::size_t bytes =
      warps == 1 ? 0 : (2 * kMostParts * warps * number_bytes) << abreast_bits;
  return {ceil_div(teams, per_block), per_block * size, bytes};
}

void run_rows(const Plan& plan, const RowLaunchers& launchers, const void* functor) {
  RowRunner(plan, launchers, functor).run();
}

}  // namespace eaves::cuda
