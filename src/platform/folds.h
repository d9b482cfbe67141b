// The folds, for any plain number.
#pragma once

#include <cstdint>

#include "math/composite.h"
#include "platform/plan.h"

namespace eaves {

/// The state of a fold. Only the arg folds use `index`.
template <class V>
struct Folded {
  V value;
  V index;
};

template <Fold Kind>
struct Folder {
  static constexpr bool kIndexed = Kind == Fold::argmax || Kind == Fold::argmin;
  static constexpr bool kUp = Kind == Fold::max || Kind == Fold::argmax;

  template <class V>
  static EAVES_FN Folded<V> start() {
    if constexpr (Kind == Fold::sum) {
      return {0, 0};
    } else if constexpr (std::is_integral_v<typename V::Element>) {
      return {kUp ? INT64_MIN : INT64_MAX, 0};
    } else {
      return {kUp ? -math::kInfinity : math::kInfinity, 0};
    }
  }

  /// Takes in `next`, which comes after everything in `state`.
  template <class V>
  static EAVES_FN Folded<V> append(Folded<V> state, Folded<V> next) {
    if constexpr (Kind == Fold::sum) {
      return {state.value + next.value, state.index};
    } else if constexpr (!kIndexed) {
      return {kUp ? maximum(state.value, next.value) : minimum(state.value, next.value),
              state.index};
    } else {
      return choose(beats(next.value, state.value), next, state);
    }
  }

  /// Combines two states, whichever comes first.
  template <class V>
  static EAVES_FN Folded<V> merge(Folded<V> a, Folded<V> b) {
    if constexpr (kIndexed) {
      return choose(beats(b.value, a.value) || (!beats(a.value, b.value) && b.index < a.index), b,
                    a);
    } else {
      return append(a, b);
    }
  }

 private:
  // NaN beats every number, and nothing beats NaN.
  template <class V>
  static EAVES_FN auto beats(V a, V b) {
    return !((kUp ? a <= b : a >= b) || isnan(b));
  }

  template <class Mask, class V>
  static EAVES_FN Folded<V> choose(Mask mask, Folded<V> a, Folded<V> b) {
    return {select(mask, a.value, b.value), select(mask, a.index, b.index)};
  }
};

template <class F>
void visit_fold(Fold fold, F f) {
  // clang-format off
  switch (fold) {
    case Fold::sum: return f(Folder<Fold::sum>{});
    case Fold::max: return f(Folder<Fold::max>{});
    case Fold::min: return f(Folder<Fold::min>{});
    case Fold::argmax: return f(Folder<Fold::argmax>{});
    case Fold::argmin: return f(Folder<Fold::argmin>{});
  }
  // clang-format on
}

}  // namespace eaves
