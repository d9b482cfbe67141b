// Up to 16 bytes of elements in registers, bit for bit.
#pragma once

#include "platform/cuda/space.h"

namespace eaves::cuda {

template <class T>
inline constexpr int kItems = 16 / sizeof(T);

/// Indices must be known at compile time, as in an unrolled loop, or it ends up in memory.
struct Items {
  std::uint32_t word[4];

  /// T is an unsigned integer.
  template <class T>
  EAVES_DEVICE T get(int i) const {
    if constexpr (sizeof(T) == 8) {
      return std::uint64_t{word[2 * i + 1]} << 32 | word[2 * i];
    } else {
      return static_cast<T>(word[i * sizeof(T) / 4] >> (i * sizeof(T) % 4 * 8));
    }
  }

  /// Into a place that is still zero.
  template <class T>
  EAVES_DEVICE void put(int i, T x) {
    if constexpr (sizeof(T) == 8) {
      word[2 * i] = static_cast<std::uint32_t>(x);
      word[2 * i + 1] = static_cast<std::uint32_t>(x >> 32);
    } else {
      word[i * sizeof(T) / 4] |= std::uint32_t{x} << (i * sizeof(T) % 4 * 8);
    }
  }
};

EAVES_DEVICE Items load_vector(Address from) {
  const uint4 v = memory_at<const uint4>(from);
  return {{v.x, v.y, v.z, v.w}};
}

EAVES_DEVICE Items load_half_vector(Address from) {
  const uint2 v = memory_at<const uint2>(from);
  return {{v.x, v.y}};
}

EAVES_DEVICE void store_vector(Address to, const Items& items) {
  memory_at<uint4>(to) = make_uint4(items.word[0], items.word[1], items.word[2], items.word[3]);
}

template <class T>
EAVES_DEVICE bool is_vector(Address address, std::int64_t step, int count) {
  return count == kItems<T> && step == sizeof(T) && (address & 15) == 0;
}

/// `count` elements that lie `step` bytes apart.
template <class T>
EAVES_DEVICE Items load_items(Address from, std::int64_t step, int count) {
  if (is_vector<T>(from, step, count)) return load_vector(from);
  Items items = {};
  EAVES_UNROLL
  for (int i = 0; i < kItems<T>; ++i, from += step)
    items.put(i, i < count ? memory_at<const T>(from) : T{0});
  return items;
}

template <class T>
EAVES_DEVICE void store_items(Address to, std::int64_t step, int count, const Items& items) {
  if (is_vector<T>(to, step, count)) return store_vector(to, items);
  EAVES_UNROLL
  for (int i = 0; i < kItems<T>; ++i, to += step) {
    if (i < count) memory_at<T>(to) = items.get<T>(i);
  }
}

}  // namespace eaves::cuda
