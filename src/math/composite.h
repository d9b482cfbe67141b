// Functions built from the primitives, for every kind of number.
#pragma once

#include "math/dual.h"

namespace eaves::math {

template <Number N>
EAVES_FN N square(N x) {
  if constexpr (IsDual<N>) {
    return chain(square(x.value), x, 2 * x.value);
  } else {
    return x * x;
  }
}

/// The larger of two, or NaN if either is. A tie gives `a`, and half of each tangent.
template <Number A, Number B>
EAVES_FN auto maximum(A a, B b) {
  if constexpr (AnyDual<A, B>) {
    using D = Outer<A, B>;
    const auto both = tangent_in<D>(a) + tangent_in<D>(b);
    const auto unordered = select(a == b, 0.5 * both, both);
    return D(maximum(value_in<D>(a), value_in<D>(b)),
             select(a > b, tangent_in<D>(a), select(a < b, tangent_in<D>(b), unordered)));
  } else {
    return select(isnan(b), b, at_least(a, b));
  }
}

template <Number A, Number B>
EAVES_FN auto minimum(A a, B b) {
  if constexpr (AnyDual<A, B>) {
    return -maximum(-a, -b);
  } else {
    return select(isnan(b), b, at_most(a, b));
  }
}

/// `x * gate(x)`, for a gate that rises from 0 to 1 and is flat, even in float64, beyond ±`limit`.
/// Bounding x where it meets a zero keeps the value and the slope free of inf * 0.
template <Number N, class Gate>
EAVES_FN N self_gated(N x, double limit, Gate gate) {
  if constexpr (IsDual<N>) {
    const auto low = at_least(x.value, -limit);
    const auto bounded = at_most(low, limit);
    const auto g = gate(dual(bounded, decltype(bounded)(1)));
    return chain(low * g.value, x, g.value + bounded * g.tangent);
  } else {
    return at_least(x, -limit) * gate(x);
  }
}

template <Number N>
EAVES_FN N silu(N x) {
  return self_gated(x, 1000, [](auto v) EAVES_INLINE { return sigmoid(v); });
}

/// log(1 + exp(x))
template <Number N>
EAVES_FN N softplus(N x) {
  if constexpr (IsDual<N>) {
    return chain(softplus(x.value), x, sigmoid(x.value));
  } else {
    return at_least(x, 0) + log1p(exp(-abs(x)));
  }
}

}  // namespace eaves::math
