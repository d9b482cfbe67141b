#pragma once

#include <utility>

#include "math/dual.h"

namespace eaves::math {

/// Several results of one functor. A tuple that also works in device code.
template <class... T>
struct Pack {
  static constexpr int kSize = 0;
};

template <class First, class... Rest>
struct Pack<First, Rest...> {
  static constexpr int kSize = 1 + sizeof...(Rest);

  First first;
  Pack<Rest...> rest;  // [[no_unique_address]] here makes nvcc 13.0 run out of memory.

  template <std::size_t I>
  EAVES_FN auto get() const {
    if constexpr (I == 0) {
      return first;
    } else {
      return rest.template get<I - 1>();
    }
  }
};

template <class T>
concept IsPack = requires {
  T::kSize;
};

EAVES_FN Pack<> pack() { return {}; }

template <class First, class... Rest>
EAVES_FN Pack<First, Rest...> pack(First first, Rest... rest) {
  return {first, pack(rest...)};
}

template <class T>
EAVES_FN auto as_pack(T x) {
  if constexpr (IsPack<T>) {
    return x;
  } else {
    return pack(x);
  }
}

/// A compile-time index that converts to int in device code too.
template <int I>
struct Index {
  static constexpr int kValue = I;
  EAVES_FN constexpr operator int() const { return I; }
};

template <class F, int... I>
EAVES_FN auto with_indices(F f, std::integer_sequence<int, I...> /*unused*/) {
  return f(Index<I>{}...);
}

/// f(Index<0>{}, ..., Index<N - 1>{})
template <int N, class F>
EAVES_FN auto with_indices(F f) {
  return with_indices(f, std::make_integer_sequence<int, N>{});
}

/// f(Index<0>{}); ...; f(Index<N - 1>{});
template <int N, class F>
EAVES_FN void unrolled(F f) {
  with_indices<N>([&](auto... i) EAVES_INLINE { (f(i), ...); });
}

template <class P, int I>
EAVES_FN auto item(const P& items, Index<I> /*unused*/) {
  return items.template get<I>();
}

/// Applies `f` to the plain numbers inside packs and duals of one structure.
template <class F, class T, class... More>
EAVES_FN T componentwise(F f, T x, More... more) {
  if constexpr (IsDual<T>) {
    return {componentwise(f, x.value, more.value...), componentwise(f, x.tangent, more.tangent...)};
  } else if constexpr (!IsPack<T>) {
    return f(x, more...);
  } else if constexpr (T::kSize == 0) {
    return {};
  } else {
    return {componentwise(f, x.first, more.first...), componentwise(f, x.rest, more.rest...)};
  }
}

}  // namespace eaves::math

template <class... T>
struct std::tuple_size<eaves::math::Pack<T...>> : std::integral_constant<size_t, sizeof...(T)> {};

template <std::size_t I, class... T>
struct std::tuple_element<I, eaves::math::Pack<T...>> {
  using type = decltype(std::declval<eaves::math::Pack<T...>>().template get<I>());
};
