// Runs of numbers, to and from memory of any dtype. Vectors of the common ones are inlined,
// and everything else shares a few functions. The branches between them go the same way in every
// thread.
#pragma once

#include "platform/cuda/items.h"

namespace eaves::cuda {

using math::BFloat16;
using math::bits_as;

/// Two values of 16 bits, rounded to nearest even. `low` comes first in memory.
template <class S>
EAVES_DEVICE std::uint32_t to_pair(float low, float high) {
#ifdef __CUDA_ARCH__
  std::uint32_t pair;
  if constexpr (std::is_same_v<S, BFloat16>) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
#else
  return std::uint32_t{math::convert<S>(high).bits} << 16 | math::convert<S>(low).bits;
#endif
}

EAVES_DEVICE float from_float16(std::uint16_t bits) {
#ifdef __CUDA_ARCH__
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
#else
  return widen(math::Float16{bits});
#endif
}

EAVES_DEVICE float bfloat16_at(const Items& items, int i) {
  return bits_as<float>(i % 2 == 0 ? items.word[i / 2] << 16 : items.word[i / 2] & 0xFFFF0000);
}

EAVES_DEVICE float flag_at(const Items& items, int i) {
  return (items.word[i / 4] & 0xFFU << (i % 4 * 8)) != 0 ? 1 : 0;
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
    memory_at<std::uint16_t>(to) = static_cast<std::uint16_t>(to_pair<BFloat16>(x.raw, 0));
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

/// Bools or 16-bit elements, as they are.
inline EAVES_OUTLINED Items load_packed_run(Address from, std::int64_t step, DType dtype,
                                            int count) {
  if (dtype != DType::boolean) return load_items<std::uint16_t>(from, step, count);
  Items flags = {};
  EAVES_UNROLL
  for (int i = 0; i < kRun<Coarse>; ++i, from += step) {
    if (i < count) flags.put(i, memory_at<const std::uint8_t>(from));
  }
  return flags;
}

inline EAVES_OUTLINED void store_coarse_run(Address to, std::int64_t step, int count, Items items) {
  store_items<std::uint16_t>(to, step, count, items);
}

/// Whether a run of float32 is one aligned word of float8.
EAVES_DEVICE bool is_float8_word(Address at, std::int64_t step, DType dtype, int count) {
  return is_float8(dtype) && count == kRun<Fine> && step == 1 && (at & 3) == 0;
}

/// Any dtype, as float32, unless it is the end of a line whose whole runs stay packed.
inline EAVES_OUTLINED Items load_fine_run(Address from, std::int64_t step, DType dtype, int count,
                                          Access access) {
  if (access == Access::narrow || access == Access::flags)
    return load_packed_run(from, step, dtype, count);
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
      const float half = from_float16(static_cast<std::uint16_t>(word));
      word = dtype == DType::bfloat16 ? word << 16 : bits_as<std::uint32_t>(half);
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
  const bool is_byte = dtype == DType::int8 || dtype == DType::uint8 || dtype == DType::boolean;
  if (is_byte && count == kRun<Fine> && step == 1 && (to & 3) == 0) {
    std::uint32_t bytes = 0;
    EAVES_UNROLL
    for (int i = 0; i < kRun<Fine>; ++i) {
      const auto x = bits_as<float>(items.word[i]);
      const std::uint32_t byte = dtype == DType::boolean ? x != 0 : math::convert<std::uint8_t>(x);
      bytes |= byte << (8 * i);
    }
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
/// needs before it asks for any values. Elements past `count` have no meaning, and are not read.
template <class V>
struct Run {
  static EAVES_DEVICE Run load(const Format& format, Address from, int count) {
    return {count > 0 ? load_one<V>(format, from) : V(0)};
  }

  EAVES_DEVICE Values<V> values(const Format& /*format*/) const { return {{value}}; }

  static EAVES_DEVICE void store(const Format& format, Address to, int count, const Values<V>& x) {
    if (count > 0 && format.access != Access::none) store_one(to, format.dtype, x[0]);
  }

  V value;
};

/// Holds float32, but narrow elements and flags stay packed: widening them would wait for the load.
template <>
struct Run<Fine> {
  static EAVES_DEVICE Run load(const Format& format, Address from, int count) {
    if (count == kRun<Fine>) {
      if (format.access == Access::native) return {load_vector(from)};
      if (format.access == Access::narrow) return {load_half_vector(from)};
      if (format.access == Access::flags) return {{{memory_at<const std::uint32_t>(from)}}};
    }
    if (count == 0) return {};
    if (format.access > Access::single)
      return {load_fine_run(from, format.step, format.dtype, count, format.access)};
    const auto word = bits_as<std::uint32_t>(load_one<Fine>(format, from).raw);
    return {{{word, word, word, word}}};
  }

  EAVES_DEVICE Values<Fine> values(const Format& format) const {
    if (format.access == Access::flags)
      return Values<Fine>::of([&](int i) { return flag_at(items, i); });
    if (format.access != Access::narrow)
      return Values<Fine>::of([&](int i) { return bits_as<float>(items.word[i]); });
    if (format.dtype == DType::bfloat16)
      return Values<Fine>::of([&](int i) { return bfloat16_at(items, i); });
    return Values<Fine>::of([&](int i) { return from_float16(items.get<std::uint16_t>(i)); });
  }

  static EAVES_DEVICE void store(const Format& format, Address to, int count,
                                 const Values<Fine>& x) {
    Items items;
    EAVES_UNROLL
    for (int i = 0; i < kRun<Fine>; ++i) items.word[i] = bits_as<std::uint32_t>(x[i].raw);
    if (format.access == Access::native && count == kRun<Fine>) {
      store_vector(to, items);
    } else if (format.access == Access::narrow && count == kRun<Fine>) {
      const auto pair = [&](int i) {
        return format.dtype == DType::bfloat16 ? to_pair<BFloat16>(x[i].raw, x[i + 1].raw)
                                               : to_pair<math::Float16>(x[i].raw, x[i + 1].raw);
      };
      memory_at<uint2>(to) = make_uint2(pair(0), pair(2));
    } else if (count > 0 && format.access != Access::none) {
      store_fine_run(to, format.step, format.dtype, count, items);
    }
  }

  Items items;
};

/// Holds bfloat16 or bools, or for an operand that is one value, its float32.
template <>
struct Run<Coarse> {
  static EAVES_DEVICE Run load(const Format& format, Address from, int count) {
    if (count == kRun<Coarse>) {
      if (format.access == Access::native) return {load_vector(from)};
      if (format.access == Access::flags) return {load_half_vector(from)};
    }
    if (count == 0) return {};
    if (format.access > Access::single)
      return {load_packed_run(from, format.step, format.dtype, count)};
    return {{{bits_as<std::uint32_t>(load_one<Coarse>(format, from).raw)}}};
  }

  EAVES_DEVICE Values<Coarse> values(const Format& format) const {
    if (format.access <= Access::single) return Values<Coarse>::all(bits_as<float>(items.word[0]));
    if (format.dtype == DType::boolean)
      return Values<Coarse>::of([&](int i) { return flag_at(items, i); });
    return Values<Coarse>::of([&](int i) { return bfloat16_at(items, i); });
  }

  static EAVES_DEVICE void store(const Format& format, Address to, int count,
                                 const Values<Coarse>& x) {
    Items items;
    EAVES_UNROLL
    for (int i = 0; i < 4; ++i) items.word[i] = to_pair<BFloat16>(x[2 * i].raw, x[2 * i + 1].raw);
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
