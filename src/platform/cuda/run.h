// Runs of numbers, to and from memory of any dtype. Vectors of bfloat16 and float32 are inlined,
// and everything else shares a few functions. The branches between them go the same way in every
// thread.
#pragma once

#include "platform/cuda/items.h"

namespace eaves::cuda {

using math::BFloat16;
using math::bits_as;

/// Two values, rounded to nearest even. `low` comes first in memory.
EAVES_DEVICE std::uint32_t to_bfloat16_pair(float low, float high) {
#ifdef __CUDA_ARCH__
  std::uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return std::uint32_t{math::to_bfloat16(high).bits} << 16 | math::to_bfloat16(low).bits;
#endif
}

template <class T>
EAVES_OUTLINED T load_any(Address from, DType dtype) {
  return math::visit_convertible(
      dtype, [&]<class S>(S) { return math::convert<T>(memory_at<const S>(from)); });
}

template <class T>
EAVES_OUTLINED void store_any(Address to, DType dtype, T x) {
  math::visit_convertible(dtype, [&]<class S>(S) { memory_at<S>(to) = math::convert<S>(x); });
}

template <class V>
EAVES_DEVICE V load_one(Address from, DType dtype) {
  using T = typename V::Element;
  if (dtype == dtype_of<T>()) return memory_at<const T>(from);
  if (kIsFloat<V> && dtype == DType::bfloat16) return widen(memory_at<const BFloat16>(from));
  return load_any<T>(from, dtype);
}

template <class V>
EAVES_DEVICE void store_one(Address to, DType dtype, V x) {
  using T = typename V::Element;
  if (dtype == dtype_of<T>()) {
    memory_at<T>(to) = x.raw;
  } else if (kIsFloat<V> && dtype == DType::bfloat16) {
    memory_at<std::uint16_t>(to) = static_cast<std::uint16_t>(to_bfloat16_pair(x.raw, 0));
  } else {
    store_any(to, dtype, x.raw);
  }
}

/// The first element of a run, which may be a constant.
template <class V>
EAVES_DEVICE V load_one(const Format& format, Address from) {
  if (format.access != Access::constant) return load_one<V>(from, format.dtype);
  if constexpr (kIsFloat<V>) {
    return bits_as<float>(static_cast<std::uint32_t>(from));
  } else {
    return bits_as<typename V::Element>(from);
  }
}

template <class V>
struct Values {
  V item[kRun<V>];

  EAVES_DEVICE V& operator[](int i) { return item[i]; }
  EAVES_DEVICE V operator[](int i) const { return item[i]; }

  /// The run of f(0), f(1) and so on.
  template <class F>
  static EAVES_DEVICE Values of(F f) {
    Values values;
    EAVES_UNROLL
    for (int i = 0; i < kRun<V>; ++i) values[i] = f(i);
    return values;
  }

  static EAVES_DEVICE Values all(V x) {
    return of([&](int) { return x; });
  }
};

/// Bools or bfloat16, as bfloat16.
inline EAVES_OUTLINED Items load_coarse_run(Address from, std::int64_t step, DType dtype,
                                            int count) {
  if (dtype == DType::bfloat16) return load_items<std::uint16_t>(from, step, count);
  Items flags = {};
  if (count == kRun<Coarse> && step == 1 && (from & 7) == 0) {
    flags.put(0, memory_at<const std::uint64_t>(from));
  } else {
    EAVES_UNROLL
    for (int i = 0; i < kRun<Coarse>; ++i, from += step) {
      if (i < count) flags.put(i, memory_at<const std::uint8_t>(from));
    }
  }
  Items items = {};
  EAVES_UNROLL
  for (int i = 0; i < kRun<Coarse>; ++i)
    items.put<std::uint16_t>(i, flags.get<std::uint8_t>(i) != 0 ? 0x3F80 : 0);
  return items;
}

inline EAVES_OUTLINED void store_coarse_run(Address to, std::int64_t step, int count, Items items) {
  store_items<std::uint16_t>(to, step, count, items);
}

/// Whether a run of float32 is one aligned word of float8.
EAVES_DEVICE bool is_float8_word(Address at, std::int64_t step, DType dtype, int count) {
  return is_float8(dtype) && count == kRun<Fine> && step == 1 && (at & 3) == 0;
}

/// Any dtype, as float32.
inline EAVES_OUTLINED Items load_fine_run(Address from, std::int64_t step, DType dtype, int count) {
  if (dtype == DType::float32) return load_items<std::uint32_t>(from, step, count);
  Items items = {};
  if (is_float8_word(from, step, dtype, count)) {
    const std::uint32_t word = memory_at<const std::uint32_t>(from);
    EAVES_UNROLL
    for (int i = 0; i < kRun<Fine>; ++i) {
      const auto byte = static_cast<std::uint8_t>(word >> (8 * i));
      items.word[i] =
          bits_as<std::uint32_t>(dtype == DType::float8_e5m2 ? widen(math::Float8E5M2{byte})
                                                             : widen(math::Float8E4M3{byte}));
    }
    return items;
  }
  if (dtype == DType::bfloat16 || dtype == DType::float16) {
    EAVES_UNROLL
    for (int i = 0; i < kRun<Fine>; ++i, from += step) {
      if (i < count) items.word[i] = memory_at<const std::uint16_t>(from);
    }
    EAVES_UNROLL
    for (std::uint32_t& word : items.word) {
      const math::Float16 half = {static_cast<std::uint16_t>(word)};
      word = dtype == DType::bfloat16 ? word << 16 : bits_as<std::uint32_t>(widen(half));
    }
    return items;
  }
  EAVES_ROLLED
  for (int i = count - 1; i >= 0; --i) {
    const auto word = bits_as<std::uint32_t>(load_any<float>(from + i * step, dtype));
    items = {{word, items.word[0], items.word[1], items.word[2]}};
  }
  return items;
}

inline EAVES_OUTLINED void store_fine_run(Address to, std::int64_t step, DType dtype, int count,
                                          Items items) {
  const bool is_byte = dtype == DType::int8 || dtype == DType::uint8;
  if (is_byte && count == kRun<Fine> && step == 1 && (to & 3) == 0) {
    std::uint32_t bytes = 0;
    EAVES_UNROLL
    for (int i = 0; i < kRun<Fine>; ++i)
      bytes |= std::uint32_t{math::convert<std::uint8_t>(bits_as<float>(items.word[i]))} << (8 * i);
    memory_at<std::uint32_t>(to) = bytes;
    return;
  }
  if (is_float8_word(to, step, dtype, count)) {
    std::uint32_t word = 0;
    EAVES_UNROLL
    for (int i = 0; i < kRun<Fine>; ++i) {
      const auto x = bits_as<float>(items.word[i]);
      const std::uint32_t byte = dtype == DType::float8_e5m2
                                     ? math::convert<math::Float8E5M2>(x).bits
                                     : math::convert<math::Float8E4M3>(x).bits;
      word |= byte << (8 * i);
    }
    memory_at<std::uint32_t>(to) = word;
    return;
  }
  EAVES_ROLLED
  for (int i = 0; i < count; ++i, to += step) {
    store_one(to, dtype, Fine(bits_as<float>(items.word[0])));
    items = {{items.word[1], items.word[2], items.word[3], 0}};
  }
}

/// A run as it comes from memory. Loading one does not wait for it, so a thread loads all that it
/// needs before it looks at any. Elements past `count` have no meaning, and are not read.
template <class V>
struct Run {
  template <bool Exact = false>
  static EAVES_DEVICE Run load(const Format& format, Address from, int count) {
    return {count > 0 ? load_one<V>(format, from) : V(0)};
  }

  EAVES_DEVICE V at(int /*i*/) const { return value; }
  EAVES_DEVICE Values<V> values(const Format& /*format*/) const { return {{value}}; }

  static EAVES_DEVICE void store(const Format& format, Address to, int count, const Values<V>& x) {
    if (count > 0 && format.access != Access::none) store_one(to, format.dtype, x[0]);
  }

  V value;
};

template <>
struct Run<Fine> {
  template <bool Exact = false>
  static EAVES_DEVICE Run load(const Format& format, Address from, int count) {
    if (format.access == Access::native && count == kRun<Fine>) return {load_vector(from)};
    if (format.access == Access::narrow && count == kRun<Fine>) {
      const uint2 v = memory_at<const uint2>(from);
      return {{{v.x << 16, v.x & 0xFFFF0000, v.y << 16, v.y & 0xFFFF0000}}};
    }
    if (count == 0) return {};
    if (format.access > Access::single)
      return {load_fine_run(from, format.step, format.dtype, count)};
    const auto word = bits_as<std::uint32_t>(load_one<Fine>(format, from).raw);
    return {{{word, word, word, word}}};
  }

  EAVES_DEVICE Fine at(int i) const { return bits_as<float>(items.word[i]); }

  EAVES_DEVICE Values<Fine> values(const Format& /*format*/) const {
    return {{at(0), at(1), at(2), at(3)}};
  }

  static EAVES_DEVICE void store(const Format& format, Address to, int count,
                                 const Values<Fine>& x) {
    Items items;
    EAVES_UNROLL
    for (int i = 0; i < kRun<Fine>; ++i) items.word[i] = bits_as<std::uint32_t>(x[i].raw);
    if (format.access == Access::native && count == kRun<Fine>) {
      store_vector(to, items);
    } else if (format.access == Access::narrow && count == kRun<Fine>) {
      memory_at<uint2>(to) =
          make_uint2(to_bfloat16_pair(x[0].raw, x[1].raw), to_bfloat16_pair(x[2].raw, x[3].raw));
    } else if (count > 0 && format.access != Access::none) {
      store_fine_run(to, format.step, format.dtype, count, items);
    }
  }

  Items items;
};

/// Holds bfloat16, or for an operand that is one value, its float32. If the caller knows that to be
/// an `Exact` bfloat16, it reads the run with at(), which has no branch, and not with values().
template <>
struct Run<Coarse> {
  template <bool Exact = false>
  static EAVES_DEVICE Run load(const Format& format, Address from, int count) {
    if (format.access == Access::native && count == kRun<Coarse>) return {load_vector(from)};
    if (count == 0) return {};
    if (format.access > Access::single)
      return {load_coarse_run(from, format.step, format.dtype, count)};
    auto word = bits_as<std::uint32_t>(load_one<Coarse>(format, from).raw);
    if (Exact) word |= word >> 16;
    return {{{word, word, word, word}}};
  }

  EAVES_DEVICE Coarse at(int i) const {
    return bits_as<float>(i % 2 == 0 ? items.word[i / 2] << 16 : items.word[i / 2] & 0xFFFF0000);
  }

  EAVES_DEVICE Values<Coarse> values(const Format& format) const {
    if (format.access > Access::single) return Values<Coarse>::of([&](int i) { return at(i); });
    return Values<Coarse>::all(bits_as<float>(items.word[0]));
  }

  static EAVES_DEVICE void store(const Format& format, Address to, int count,
                                 const Values<Coarse>& x) {
    Items items;
    EAVES_UNROLL
    for (int i = 0; i < 4; ++i) items.word[i] = to_bfloat16_pair(x[2 * i].raw, x[2 * i + 1].raw);
    if (format.access == Access::native && count == kRun<Coarse>) {
      store_vector(to, items);
    } else if (count > 0 && format.access != Access::none) {
      store_coarse_run(to, format.step, count, items);
    }
  }

  Items items;
};

template <class V>
EAVES_DEVICE Values<V> load_values(const Format& format, Address from, int count) {
  return Run<V>::load(format, from, count).values(format);
}

/// Stores a run of sums, which coarse lanes too may keep in any dtype.
template <class V>
EAVES_OUTLINED void store_sums(Address to, std::int64_t step, DType dtype, int count, Values<V> x) {
  if constexpr (kIsFloat<V>) {
    EAVES_UNROLL
    for (int i = 0; i < kRun<V>; i += kRun<Fine>, to += kRun<Fine> * step) {
      const int left = count - i < kRun<Fine> ? count - i : kRun<Fine>;
      const bool native = dtype == DType::float32 && is_vector<std::uint32_t>(to, step, left);
      Run<Fine>::store({step, dtype, native ? Access::native : Access::other}, to, left,
                       Values<Fine>::of([&](int k) { return x[i + k].raw; }));
    }
  } else if (count > 0) {
    store_one(to, dtype, x[0]);
  }
}

}  // namespace eaves::cuda
