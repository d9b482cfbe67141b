// A team's passes over one row. Each thread has `Runs` runs of every input in registers. If that is
// the whole row it is read once; a row that `Streams` is read again, tile by tile, in each pass.
#pragma once

#include "math/row.h"
#include "platform/cuda/team.h"
#include "platform/traits.h"

namespace eaves::cuda {

/// A thread's runs of one input.
template <class V, int Runs>
class HeldRuns {
 public:
  template <class Where>
  EAVES_DEVICE void load(const Format& format, const int (&counts)[Runs], Where address) {
    EAVES_UNROLL
    for (int k = 0; k < Runs; ++k) runs_[k] = Run<V>::load(format, address(k), counts[k]);
  }

  /// Once all inputs are on their way.
  EAVES_DEVICE void settle(const Format& format) {
    EAVES_UNROLL
    for (int k = 0; k < Runs; ++k) values_[k] = runs_[k].values(format);
  }

  EAVES_DEVICE V at(int i) const { return values_[i / kRun<V>][i % kRun<V>]; }

 private:
  Run<V> runs_[Runs];
  Values<V> values_[Runs];
};

/// They stay packed. Each run is whole or missing, and even a constant is a bfloat16.
template <int Runs>
class HeldRuns<Coarse, Runs> {
 public:
  template <class Where>
  EAVES_DEVICE void load(const Format& format, const int (&counts)[Runs], Where address) {
    if (format.access == Access::native) {
      EAVES_UNROLL
      for (int k = 0; k < Runs; ++k) items_[k] = counts[k] > 0 ? load_vector(address(k)) : Items{};
    } else if (format.access == Access::constant) {
      const auto bits = static_cast<std::uint32_t>(address(0));
      const std::uint32_t pair = bits | bits >> 16;
      EAVES_UNROLL
      for (Items& items : items_) items = {{pair, pair, pair, pair}};
    } else {
      EAVES_UNROLL
      for (int k = 0; k < Runs; ++k)
        items_[k] = load_packed_run(address(k), format.step, DType::bfloat16, counts[k]);
    }
  }

  EAVES_DEVICE void settle(const Format& /*format*/) {}

  EAVES_DEVICE Coarse at(int i) const {
    return bfloat16_at(items_[i / kRun<Coarse>], i % kRun<Coarse>);
  }

 private:
  Items items_[Runs];
};

template <class V, int N, int Slots, int Runs, bool Streams>
class RowPass {
 public:
  using Number = V;
  using Count = std::conditional_t<Streams, std::int64_t, unsigned>;

  /// A team that is not `active` touches no memory, and only keeps the others company.
  EAVES_DEVICE RowPass(const Operands<Slots>& operands, const Teams& teams, TeamFolder<V>& folder,
                       std::int64_t position, bool active, V share)
      : operands_(operands),
        teams_(teams),
        folder_(folder),
        position_(position),
        row_(operands.template locate<1>(position)),
        runs_(active ? static_cast<Count>(operands.space.cut.runs) : 0),
        share_(share) {
    if constexpr (!Streams) load(teams.member());
  }

  EAVES_DEVICE V share() const { return share_; }

  /// Whether any sum was too large for float32 to go on with. All members agree.
  EAVES_DEVICE bool overflowed() const {
    return !(magnitude_.raw < static_cast<float>(kOverflowRisk));
  }

  /// Positions are those of the thread's own elements.
  EAVES_DEVICE V at(int input, int i) const { return held_[input].at(i); }

  /// Before address() is asked for an output. Finding them again costs less than holding them.
  EAVES_DEVICE void find_outputs() {
    const Place<Slots> again = operands_.template locate<1>(position_);
    EAVES_UNROLL
    for (int slot = N; slot < Slots; ++slot) row_.at[slot] = again.at[slot];
  }

  /// Of one of the thread's runs, in the current tile.
  EAVES_DEVICE int count(int run) const { return counts_[run]; }
  EAVES_DEVICE Address address(int slot, int run) const {
    return row_.at[slot] + (first_ + run * teams_.size) * operands_.ports[slot].stride[0];
  }

  template <class F>
  EAVES_DEVICE void for_tiles(F f) {
    if constexpr (Streams) {
      // Loads of the inputs that a pass does not use are dead code.
      EAVES_ROLLED
      for (std::int64_t first = teams_.member(); first < runs_; first += Runs * teams_.size) {
        load(first);
        f();
      }
    } else {
      f();
    }
  }

  template <math::Row R>
  EAVES_DEVICE auto sum(const R& x) {
    using Sum = decltype(x.at(0));
    const auto plus = [](V a, V b) { return a + b; };
    const Sum zero = componentwise([](V) { return V(0); }, Sum{});
    Sum total = zero;
    Sum block = zero;
    int tiles = 0;
    for_tiles([&] {
      block = fold_own(x, block, plus);
      if (!Streams || !kIsFloat<V> || ++tiles % 16 != 0) return;
      // Blocks are added with Kahan's compensation.
      const Sum next = componentwise(plus, total, block);
      block = componentwise([](V b, V n, V t) { return b - (n - t); }, block, next, total);
      total = next;
    });
    if constexpr (Streams) block = componentwise(plus, total, block);
    return componentwise([&](V all) { return magnitude_ = magnitude_ + abs(all), all; },
                         folder_.fold(block, plus, 0));
  }

  template <math::Row R>
  EAVES_DEVICE V peak(const R& x) {
    const auto larger = [](V a, V b) { return V(fmax(a.raw, b.raw)); };
    V top = -math::kInfinity;
    for_tiles([&] { top = fold_own(x, top, larger); });
    return folder_.fold(top, larger, -math::kInfinity);
  }

  /// The compiler keeps in registers what it would otherwise compute again.
  template <math::Row R>
  EAVES_DEVICE auto keep(const R& x) {
    return math::pack(x, sum(x));
  }

 private:
  static constexpr bool kWholeRuns = std::is_same_v<V, Coarse>;

  EAVES_DEVICE void load(Count first) {
    first_ = first;
    EAVES_UNROLL
    for (int run = 0; run < Runs; ++run) {
      const Count index = first + run * teams_.size;
      const int count = kWholeRuns ? kRun<V> : operands_.space.cut.count(index);
      counts_[run] = index < runs_ ? count : 0;
    }
    EAVES_UNROLL
    for (int i = 0; i < N; ++i)
      held_[i].load(operands_.format(i), counts_, [&](int run) { return address(i, run); });
    EAVES_UNROLL
    for (int i = 0; i < N; ++i) held_[i].settle(operands_.format(i));
  }

  /// Folds the thread's elements into `total`.
  template <class R, class T, class Op>
  EAVES_DEVICE T fold_own(const R& x, T total, Op op) const {
    const auto choose = [](bool exists, const T& with, const T& without) {
      return componentwise([&](V a, V b) { return V(exists ? a.raw : b.raw); }, with, without);
    };
    EAVES_UNROLL
    for (int run = 0; run < Runs; ++run) {
      const T before = total;
      EAVES_UNROLL
      for (int i = 0; i < kRun<V>; ++i) {
        const T next = componentwise(op, total, x.at(run * kRun<V> + i));
        total = kWholeRuns ? next : choose(i < counts_[run], next, total);
      }
      if (kWholeRuns) total = choose(counts_[run] > 0, total, before);
    }
    return total;
  }

  const Operands<Slots>& operands_;
  const Teams& teams_;
  TeamFolder<V>& folder_;
  std::int64_t position_;
  Place<Slots> row_;
  Count runs_;
  V share_;
  V magnitude_ = 0;
  Count first_ = 0;
  int counts_[Runs];
  HeldRuns<V, Runs> held_[N];
};

/// One of a functor's inputs.
template <class Pass>
struct Held {
  static constexpr bool kIsRow = true;

  Pass* owner;
  int input;

  EAVES_DEVICE Pass& pass() const { return *owner; }
  EAVES_DEVICE typename Pass::Number at(std::int64_t i) const {
    return owner->at(input, static_cast<int>(i));
  }
};

}  // namespace eaves::cuda
