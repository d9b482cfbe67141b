// Dual numbers: forward-mode derivatives, with PyTorch's choices where a function has a kink.
#pragma once

#include "math/number.h"

namespace eaves::math {

/// A value and its tangent. What is not differentiated stays a plain number, so that no zero
/// tangent meets an infinite slope. Where that is known only at run time, `Sparse` makes a zero
/// tangent stay zero under any slope. Duals nest, for higher derivatives.
template <class N, bool Sparse = false>
struct Dual {
  static constexpr int kDepth = N::kDepth + 1;
  static constexpr bool kSparse = Sparse;

  N value;
  N tangent;

  Dual() = default;
  EAVES_FN Dual(N v, N t) : value(v), tangent(t) {}
  EAVES_FN Dual(double literal) : value(literal), tangent(0) {}

  /// The tangent of a function of this number that has the given slope.
  template <class S>
  EAVES_FN N times(S slope) const {
    if constexpr (Sparse) {
      return select(tangent == 0, 0, tangent * slope);
    } else {
      return tangent * slope;
    }
  }
};

template <class T>
concept IsDual = (kDepthOf<T> > 0);

template <class A, class B>
concept AnyDual = NumberOrLiteral<A> && NumberOrLiteral<B> &&(IsDual<A> || IsDual<B>);

/// The type of a result: that of the more deeply nested operand. The other counts as constant.
template <class A, class B>
using Outer = std::conditional_t<(kDepthOf<A> >= kDepthOf<B>), A, B>;

template <class D, class A>
EAVES_FN auto value_in(A a) {
  if constexpr (std::is_same_v<A, D>) {
    return a.value;
  } else {
    return a;
  }
}

template <class D, class A>
EAVES_FN auto tangent_in(A a) {
  if constexpr (std::is_same_v<A, D>) {
    return a.tangent;
  } else {
    return decltype(D::tangent)(0);
  }
}

template <Number N>
EAVES_FN Dual<N> dual(N value, N tangent) {
  return {value, tangent};
}

template <Number N>
EAVES_FN Dual<N, true> sparse_dual(N value, N tangent) {
  return {value, tangent};
}

template <Number N>
EAVES_FN auto value(N x) {
  if constexpr (IsDual<N>) {
    return x.value;
  } else {
    return x;
  }
}

template <Number N>
EAVES_FN auto tangent(N x) {
  if constexpr (IsDual<N>) {
    return x.tangent;
  } else {
    return N(0);
  }
}

/// `x` with no derivative at all.
template <NumberOrLiteral N>
EAVES_FN auto constant(N x) {
  if constexpr (IsDual<N>) {
    return constant(x.value);
  } else {
    return x;
  }
}

/// The chain rule: how to state a derivative by hand. `y` is f(x.value) and `slope` is f' there.
template <IsDual D, class Y, class S>
EAVES_FN D chain(Y y, D x, S slope) {
  return {y, x.times(slope)};
}

template <class Y, class A, class SA, class B, class SB>
EAVES_FN Outer<A, B> chain(Y y, A a, SA slope_a, B b, SB slope_b) {
  if constexpr (std::is_same_v<A, B>) {
    return {y, a.times(slope_a) + b.times(slope_b)};
  } else if constexpr (std::is_same_v<A, Outer<A, B>>) {
    return chain(y, a, slope_a);
  } else {
    return chain(y, b, slope_b);
  }
}

template <IsDual D>
EAVES_FN D operator-(D x) {
  return {-x.value, -x.tangent};
}

template <class A, class B, class D = Outer<A, B>>
EAVES_FN D operator+(A a, B b) requires AnyDual<A, B> {
  const auto y = value_in<D>(a) + value_in<D>(b);
  if constexpr (std::is_same_v<A, B>) {
    return {y, a.tangent + b.tangent};
  } else {
    return {y, std::is_same_v<A, D> ? tangent_in<D>(a) : tangent_in<D>(b)};
  }
}

template <class A, class B, class D = Outer<A, B>>
EAVES_FN D operator-(A a, B b) requires AnyDual<A, B> {
  const auto y = value_in<D>(a) - value_in<D>(b);
  if constexpr (std::is_same_v<A, B>) {
    return {y, a.tangent - b.tangent};
  } else {
    return {y, std::is_same_v<A, D> ? tangent_in<D>(a) : -tangent_in<D>(b)};
  }
}

template <class A, class B, class D = Outer<A, B>>
EAVES_FN D operator*(A a, B b) requires AnyDual<A, B> {
  return chain(value_in<D>(a) * value_in<D>(b), a, value_in<D>(b), b, value_in<D>(a));
}

template <class A, class B, class D = Outer<A, B>>
EAVES_FN D operator/(A a, B b) requires AnyDual<A, B> {
  const auto divisor = value_in<D>(b);
  const auto y = value_in<D>(a) / divisor;
  const auto change = (a - value_in<D>(a) + b * -y).tangent;
  if constexpr (D::kSparse) {
    return {y, select(change == 0, 0, change / divisor)};
  } else {
    return {y, change / divisor};
  }
}

#define EAVES_COMPARE(op)                                      \
  template <class A, class B>                                  \
  EAVES_FN auto operator op(A a, B b) requires AnyDual<A, B> { \
    return constant(a) op constant(b);                         \
  }
EAVES_COMPARE(<)
EAVES_COMPARE(<=)
EAVES_COMPARE(>)
EAVES_COMPARE(>=)
EAVES_COMPARE(==)
EAVES_COMPARE(!=)
#undef EAVES_COMPARE

template <IsDual D>
EAVES_FN auto isnan(D x) {
  return isnan(x.value);
}

template <class Mask, class A, class B, class D = Outer<A, B>>
EAVES_FN D select(Mask mask, A a, B b) requires AnyDual<A, B> {
  return {select(mask, value_in<D>(a), value_in<D>(b)),
          select(mask, tangent_in<D>(a), tangent_in<D>(b))};
}

// The bound is a constant, and at the bound the slope is zero.
template <IsDual D, class B>
EAVES_FN D at_least(D x, B bound) requires(!IsDual<B>) {
  return {at_least(x.value, bound), select(x > bound, x.tangent, 0)};
}

template <IsDual D, class B>
EAVES_FN D at_most(D x, B bound) requires(!IsDual<B>) {
  return {at_most(x.value, bound), select(x < bound, x.tangent, 0)};
}

template <IsDual D>
EAVES_FN D abs(D x) {
  return {abs(x.value), select(x < 0, -x.tangent, select(x > 0, x.tangent, 0))};
}

// Steps have no slope, whatever the tangent is.
#define EAVES_STEP(name)       \
  template <IsDual D>          \
  EAVES_FN D name(D x) {       \
    return {name(x.value), 0}; \
  }
EAVES_STEP(floor)
EAVES_STEP(ceil)
EAVES_STEP(trunc)
EAVES_STEP(round)
#undef EAVES_STEP

template <IsDual D, class S>
EAVES_FN D copysign(D x, S sign) {
  const auto y = copysign(x.value, constant(sign));
  return {y, select(x == 0, 0, select(y == x.value, x.tangent, -x.tangent))};
}

template <class A, class B, class C>
EAVES_FN auto mul_add(A a, B b, C c) requires(AnyDual<A, B> || AnyDual<A, C>) {
  return a * b + c;
}

// `slope` may use the argument's value x and the result y.
#define EAVES_SLOPE(name, slope)      \
  template <IsDual D>                 \
  EAVES_FN D name(D argument) {       \
    const auto x = argument.value;    \
    const auto y = name(x);           \
    return chain(y, argument, slope); \
  }
EAVES_SLOPE(sqrt, 0.5 * rsqrt(x))
EAVES_SLOPE(exp, y)
EAVES_SLOPE(expm1, exp(x))
EAVES_SLOPE(log, 1 / x)
EAVES_SLOPE(log1p, 1 / (1 + x))
EAVES_SLOPE(sin, cos(x))
EAVES_SLOPE(cos, -sin(x))
EAVES_SLOPE(erf, 1.1283791670955126 * exp(-(x * x)))
EAVES_SLOPE(normal_cdf, normal_pdf(x))
EAVES_SLOPE(normal_pdf, -x* y)
#undef EAVES_SLOPE

// The tangent meets y one factor at a time: y^3 alone underflows where the product does not.
template <IsDual D>
EAVES_FN D rsqrt(D x) {
  const auto y = rsqrt(x.value);
  return chain(y, chain(y, chain(y, x, y), -0.5 * y), y);
}

// Slopes from exp(-|x|) stay accurate where y(1 - y) and 1 - y^2 have cancelled to zero.
template <IsDual D>
EAVES_FN D sigmoid(D x) {
  const auto e = exp(select(x < 0, x.value, -x.value));
  const auto larger = 1 / (1 + e);
  const auto smaller = e * larger;
  return chain(select(x < 0, smaller, larger), x, smaller * larger);
}

template <IsDual D>
EAVES_FN D tanh(D x) {
  const auto e = exp(-2 * abs(x.value));
  return chain(tanh(x.value), x, 4 * e / ((1 + e) * (1 + e)));
}

template <class A, class B, class D = Outer<A, B>>
EAVES_FN D pow(A base, B exponent) requires AnyDual<A, B> {
  using Inner = decltype(D::value);
  const auto a = value_in<D>(base) * Inner(1);
  const auto b = value_in<D>(exponent) * Inner(1);
  const auto y = pow(a, b);
  return chain(y, base, select(b == 0, 0, b * pow(a, b - 1)), exponent,
               select(a == 0 && b >= 0, 0, y * log(a)));
}

}  // namespace eaves::math
