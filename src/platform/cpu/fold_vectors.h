// The SIMD part of folds: runs of values to vectors of states, and those to results.
#pragma once

#include "platform/cpu/transfer.h"
#include "platform/cpu/vector.h"
#include "platform/folds.h"

namespace eaves::cpu {

/// For a Folder and a number type. Indices are positions in a run, held as numbers.
template <class Rule, class V>
struct VectorFold {
  using T = typename V::Element;
  using State = Folded<V>;
  static constexpr int kWidth = V::kWidth;

  /// Folds `count` >= kWidth values into each lane's state.
  template <class S>
  static EAVES_FN State run(const S* p, std::int64_t count) {
    State states[4];
    for (State& state : states) state = Rule::template start<V>();
    V position = 0;
    if constexpr (kWidth > 1) position = V::iota();
    std::int64_t i = 0;
    const auto add = [&](State& state) EAVES_INLINE {
      state = Rule::append(state, State{load<V>(p + i), position});
      position = position + kWidth;
      i += kWidth;
    };
    while (i + 4 * kWidth <= count) {
      prefetch<4 * kWidth * sizeof(S)>(p + i);
      for (State& state : states) add(state);
    }
    State state = Rule::merge(Rule::merge(states[0], states[1]), Rule::merge(states[2], states[3]));
    prefetch<2 * kWidth * sizeof(S)>(p + i);
    while (i + kWidth <= count) add(state);
    if constexpr (kWidth > 1) {
      if (i < count) {
        // The last vector steps back to end with the run. The lanes seen before are left out.
        const std::int64_t seen = i + kWidth - count;
        const V rest = select(LaneMask::first(seen), Rule::template start<V>().value,
                              load<V>(p + count - kWidth));
        state = Rule::merge(state,
                            Rule::append(Rule::template start<V>(), State{rest, position - seen}));
      }
    }
    return state;
  }

  /// Lane i of the result is the fold of all lanes of states[i].
  static EAVES_FN State across(State (&states)[kWidth]) {
    for (int count = kWidth / 2; count > 0; count /= 2) {
      for (int i = 0; i < count; ++i) states[i] = halve(states[2 * i], states[2 * i + 1]);
    }
    return states[0];
  }

  /// Folds any number of values to one result, in lane 0.
  template <class S>
  static State all(const S* p, std::int64_t count) {
    State state;
    if (count >= kWidth) {
      state = run(p, count);
    } else {
      T padded[kWidth];
      store(padded, Rule::template start<V>().value);
      for (std::int64_t i = 0; i < count; ++i) padded[i] = math::convert<T>(p[i]);
      state = run(padded, kWidth);
    }
    for (int lanes = kWidth; lanes > 1; lanes /= 2) state = halve(state, state);
    return state;
  }

  /// Folds up to kWidth rows that lie back to back, one result to a lane.
  template <class S>
  static EAVES_FN State rows(const S* p, std::int64_t count, std::int64_t length) {
    if constexpr (kWidth > 1) {
      if (length < kWidth) return short_rows(p, count, length);
    }
    State states[kWidth];
    for (int r = 0; r < kWidth; ++r) {
      states[r] = r < count ? run(p + r * length, length) : Rule::template start<V>();
    }
    return across(states);
  }

  /// Takes `count` values, all at position `index`, into as many states.
  template <class S>
  static void columns(const S* p, std::int64_t count, T index, T* values, T* indices) {
    const auto add = [&]<class U>(std::int64_t i, U position) EAVES_INLINE {
      Folded<U> state = {load<U>(values + i), 0};
      if constexpr (Rule::kIndexed) state.index = load<U>(indices + i);
      state = Rule::append(state, Folded<U>{load<U>(p + i), position});
      store(values + i, state.value);
      if constexpr (Rule::kIndexed) store(indices + i, state.index);
    };
    std::int64_t i = 0;
    for (; i + kWidth <= count; i += kWidth) prefetch<1>(p + i), add(i, V(index));
    for (; i < count; ++i) add(i, math::Single<T>(index));
  }

 private:
  static EAVES_FN State halve(State a, State b) {
    if constexpr (kWidth > 1) {
      return Rule::merge(State{evens(a.value, b.value), evens(a.index, b.index)},
                         State{odds(a.value, b.value), odds(a.index, b.index)});
    } else {
      return a;
    }
  }

  // Rows shorter than a vector are transposed, so that each has a lane.
  template <class S>
  static State short_rows(const S* p, std::int64_t count, std::int64_t length) {
    alignas(64) T dense[kWidth * kWidth + 4];
    if (count == kWidth) {
      prefetch_run(p, kPrefetchBytes, length * kWidth * sizeof(S));
      for (std::int64_t i = 0; i < length * kWidth; i += kWidth) store(dense + i, load<V>(p + i));
    } else {
      std::fill(std::begin(dense), std::end(dense), 0);
      for (std::int64_t i = 0; i < count * length; ++i) dense[i] = math::convert<T>(p[i]);
    }
    State state = Rule::template start<V>();
    for (int j = 0; j < length; j += 4) {
      V four[4];
      V::load_columns(dense + j, length, four);
      for (int k = 0; k < 4 && j + k < length; ++k)
        state = Rule::append(state, State{four[k], j + k});
    }
    return state;
  }
};

}  // namespace eaves::cpu
