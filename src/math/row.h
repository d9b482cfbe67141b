// Rows: lazy expressions over one axis. Arithmetic and functions on rows build an expression, and
// nothing is read until a reduction, which is one pass and gives a number, or the final store.
//
// A row has `at(i)`, its number at position i, and `pass()`, the platform's object that runs
// passes:
//   sum(row), peak(row)   fold it; the row's numbers may be duals or packs
//   keep(row)             a row with the same numbers that is cheap to read again, and its sum
//   share()               1 / length
#pragma once

#include <cstdint>

#include "math/composite.h"
#include "math/pack.h"
#include "math/probe.h"

namespace eaves::math {

template <class T>
concept Row = T::kIsRow;

template <class T>
EAVES_FN auto element(const T& x, std::int64_t i) {
  if constexpr (Row<T>) {
    return x.at(i);
  } else {
    return x;
  }
}

template <class First, class... Rest>
EAVES_FN auto& pass_of(const Pack<First, Rest...>& operands) {
  if constexpr (Row<First>) {
    return operands.first.pass();
  } else {
    return pass_of(operands.rest);
  }
}

template <class F, class... T>
struct Lazy {
  static constexpr bool kIsRow = true;

  Pack<T...> operands;

  EAVES_FN auto& pass() const { return pass_of(operands); }
  EAVES_FN auto at(std::int64_t i) const {
    return with_indices<sizeof...(T)>(
        [&](auto... k) EAVES_INLINE { return F{}(element(item(operands, k), i)...); });
  }
};

/// The row of `F{}(operands...)`, where operands that are numbers repeat along it.
template <class F, class... T>
EAVES_FN Lazy<F, T...> each(T... operands) {
  return {pack(operands...)};
}

template <class... T>
concept AnyRow = (Row<T> || ...);

#define EAVES_LIFT_FUNCTION(name)                    \
  struct Lifted_##name {                             \
    template <class... T>                            \
    EAVES_FN auto operator()(T... x) const {         \
      return name(x...);                             \
    }                                                \
  };                                                 \
  template <class... T>                              \
  EAVES_FN auto name(T... x) requires AnyRow<T...> { \
    return each<Lifted_##name>(x...);                \
  }
#define EAVES_LIFT_OPERATOR(Tag, op)                          \
  struct Tag {                                                \
    template <class A, class B>                               \
    EAVES_FN auto operator()(A a, B b) const {                \
      return a op b;                                          \
    }                                                         \
  };                                                          \
  template <class A, class B>                                 \
  EAVES_FN auto operator op(A a, B b) requires AnyRow<A, B> { \
    return each<Tag>(a, b);                                   \
  }
// clang-format off
EAVES_LIFT_OPERATOR(Plus, +) EAVES_LIFT_OPERATOR(Minus, -) EAVES_LIFT_OPERATOR(Times, *)
EAVES_LIFT_OPERATOR(Over, /) EAVES_LIFT_OPERATOR(Less, <) EAVES_LIFT_OPERATOR(AtMost, <=)
EAVES_LIFT_OPERATOR(Greater, >) EAVES_LIFT_OPERATOR(AtLeast, >=) EAVES_LIFT_OPERATOR(Equal, ==)
EAVES_LIFT_OPERATOR(Unequal, !=)
EAVES_LIFT_FUNCTION(select) EAVES_LIFT_FUNCTION(abs) EAVES_LIFT_FUNCTION(at_least)
EAVES_LIFT_FUNCTION(at_most) EAVES_LIFT_FUNCTION(sqrt) EAVES_LIFT_FUNCTION(rsqrt)
EAVES_LIFT_FUNCTION(exp) EAVES_LIFT_FUNCTION(log) EAVES_LIFT_FUNCTION(tanh)
EAVES_LIFT_FUNCTION(sigmoid) EAVES_LIFT_FUNCTION(square) EAVES_LIFT_FUNCTION(silu)
EAVES_LIFT_FUNCTION(dual) EAVES_LIFT_FUNCTION(sparse_dual) EAVES_LIFT_FUNCTION(value)
EAVES_LIFT_FUNCTION(tangent) EAVES_LIFT_FUNCTION(constant) EAVES_LIFT_FUNCTION(round)
#undef EAVES_LIFT_FUNCTION
#undef EAVES_LIFT_OPERATOR

struct Packed {
  template <class... T>
  EAVES_FN auto operator()(T... x) const { return pack(x...); }
};
// clang-format on

template <Row R>
EAVES_FN auto sum(R x) {
  return x.pass().sum(x);
}

template <Row R>
EAVES_FN auto mean(R x) {
  const auto share = x.pass().share();
  return componentwise([&](auto total) EAVES_INLINE { return total * share; }, sum(x));
}

/// The means of several rows, in one pass.
template <Row... R>
EAVES_FN auto means(R... x) {
  return mean(each<Packed>(x...));
}

/// The largest value that is not NaN, as a constant.
template <Row R>
EAVES_FN auto peak(R x) {
  return x.pass().peak(constant(x));
}

/// Evaluates a costly row once. Gives the stored row and, from the same pass, its sum.
template <Row R>
EAVES_FN auto keep(R x) {
  return x.pass().keep(x);
}

struct RowUsage {
  int passes = 1;     ///< The last one stores. A peak takes too little time to count.
  int kept_rows = 0;  ///< Of plain numbers.
};

/// A row that is never read, for asking what a functor gives and uses.
struct ProbeRow {
  static constexpr bool kIsRow = true;

  RowUsage* usage;

  EAVES_FN const ProbeRow& pass() const { return *this; }
  EAVES_FN Probe at(std::int64_t /*unused*/) const { return {}; }
  EAVES_FN Probe share() const { return {}; }
  EAVES_FN auto sum(Row auto x) const { return ++usage->passes, x.at(0); }
  EAVES_FN auto peak(Row auto x) const { return x.at(0); }
  EAVES_FN auto keep(Row auto x) const {
    usage->kept_rows += sizeof(x.at(0)) / sizeof(Probe);  // NOLINT(bugprone-sizeof-expression)
    return pack(x, sum(x));
  }
};

template <class F>
struct ProbeCall {
  F f;
  RowUsage* usage;

  template <class... I>
  EAVES_FN auto operator()(I... i) const {
    return as_pack(f((static_cast<void>(i), ProbeRow{usage})...));
  }
};

/// The pack that F gives for N rows.
template <class F, int N>
using RowResults = decltype(with_indices<N>(std::declval<ProbeCall<F>>()));

/// The set of a pack's items that are numbers rather than rows.
template <class P>
inline constexpr unsigned kNumbersIn = 0;

template <class First, class... Rest>
inline constexpr unsigned kNumbersIn<Pack<First, Rest...>> =
    (Row<First> ? 0U : 1U) | kNumbersIn<Pack<Rest...>> << 1;

}  // namespace eaves::math
