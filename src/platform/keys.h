// Signed integers that sort as values do: NaN highest, and the two zeros equal.
#pragma once

#include <limits>

#include "math/convert.h"

namespace eaves {

template <class S>
using KeyOf = std::conditional_t<sizeof(S) == 8, std::int64_t, std::int32_t>;

template <class S>
constexpr bool kIsReal = std::is_floating_point_v<S> || (std::is_class_v<S> && sizeof(S) == 2);

template <class S, class Key = KeyOf<S>>
EAVES_FN Key key_of(S x) {
  constexpr Key kHighest = std::numeric_limits<Key>::max();
  if constexpr (kIsReal<S>) {
    const auto bits =
        math::bits_as<Key>(math::convert<std::conditional_t<sizeof(S) == 8, double, float>>(x));
    const Key size = bits & kHighest;
    constexpr Key kInfinite = sizeof(S) == 8 ? Key(0x7FFULL << 52) : Key(0xFF << 23);
    return size > kInfinite ? kHighest : (bits < 0 ? -size : size);
  } else if constexpr (std::is_unsigned_v<S> && sizeof(S) == sizeof(Key)) {
    return static_cast<Key>(x) ^ ~kHighest;
  } else {
    return math::convert<Key>(x);
  }
}

}  // namespace eaves
