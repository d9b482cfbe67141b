// Vector operations on raw elements, for the skeletons that move data.
#pragma once

#include <cstring>

#include "platform/cpu/vector.h"

namespace eaves::cpu {

namespace hn = math::hn;

inline constexpr int kVectorBytes = 4 * kLanes;

using math::visit_size;

/// memcpy, for runs too short to be worth a call. Its last move steps back to end with the run.
template <int Bytes = kVectorBytes>
EAVES_FN void copy_bytes(char* to, const char* from, std::int64_t count) {
  const auto move = [&](std::int64_t i) EAVES_INLINE {
    if constexpr (Bytes >= 16) {
      math::copy_vector<Bytes>(to + i, from + i, false);
    } else {
      std::memcpy(to + i, from + i, Bytes);
    }
  };
  if (count >= Bytes) {
    for (std::int64_t i = 0; i < count - Bytes; i += Bytes) move(i);
    move(count - Bytes);
  } else if constexpr (Bytes > 1) {
    copy_bytes<Bytes / 2>(to, from, count);
  }
}

/// Writes one aligned cache line past the caches.
EAVES_FN void stream_line(char* to, const char* from) {
  for (int i = 0; i < 64; i += kVectorBytes)
    math::copy_vector<kVectorBytes>(to + i, from + i, true);
}

template <class D>
EAVES_FN void store_blocks(D d, hn::Vec<D> v, char* to, std::int64_t step) {
  if constexpr (sizeof v == 16) {
    hn::StoreU(v, d, reinterpret_cast<hn::TFromD<D>*>(to));
  } else {
    const hn::Half<D> half;
    constexpr std::int64_t kHalfBlocks = sizeof v / 32;
    store_blocks(half, hn::LowerHalf(half, v), to, step);
    store_blocks(half, hn::UpperHalf(half, v), to + kHalfBlocks * step, step);
  }
}

/// Transposes 16 / sizeof(T) rows of `Bytes` each. Every row is read once and whole, because rows a
/// power of two apart share a cache set.
template <class T, int Bytes>
EAVES_FN void transpose_rows(char* to, std::int64_t to_step, const char* from,
                             std::int64_t from_step) {
  constexpr int kRows = 16 / sizeof(T);
  const hn::CappedTag<T, Bytes / sizeof(T)> d;
  using Vector = hn::Vec<decltype(d)>;
  Vector v[kRows];
#pragma GCC unroll 16
  for (int i = 0; i < kRows; ++i)
    v[i] = hn::LoadU(d, reinterpret_cast<const T*>(from + i * from_step));
#pragma GCC unroll 4
  for (int done = 1; done < kRows; done *= 2) {
    Vector mixed[kRows];
#pragma GCC unroll 8
    for (int i = 0; i < kRows / 2; ++i) {
      mixed[2 * i] = hn::InterleaveLower(d, v[i], v[i + kRows / 2]);
      mixed[2 * i + 1] = hn::InterleaveUpper(d, v[i], v[i + kRows / 2]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kRows; ++i) v[i] = mixed[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < kRows; ++i) store_blocks(d, v[i], to + i * to_step, kRows * to_step);
}

/// Interleaves `Bytes` from each of `a` and `b`.
template <class T, int Bytes>
EAVES_FN void zip(char* to, const char* a, const char* b) {
  const hn::CappedTag<T, Bytes / sizeof(T)> d;
  hn::StoreInterleaved2(hn::LoadU(d, reinterpret_cast<const T*>(a)),
                        hn::LoadU(d, reinterpret_cast<const T*>(b)), d, reinterpret_cast<T*>(to));
}

template <class T, int Bytes>
EAVES_FN void unzip(char* a, char* b, const char* from) {
  const hn::CappedTag<T, Bytes / sizeof(T)> d;
  const auto low = hn::LoadU(d, reinterpret_cast<const T*>(from));
  const auto high = hn::LoadU(d, reinterpret_cast<const T*>(from + Bytes));
  hn::StoreU(hn::ConcatEven(d, high, low), d, reinterpret_cast<T*>(a));
  hn::StoreU(hn::ConcatOdd(d, high, low), d, reinterpret_cast<T*>(b));
}

/// Lane i is p[lanes[i]], which lies in the first vector at `p`, or with `two` in the first two.
EAVES_FN FineLanes look_up(const float* p, const std::int32_t* lanes, bool two) {
  using math::tag::f32;
  using math::tag::i32;
  const auto wanted = hn::LoadU(i32, lanes);
  const auto within = hn::IndicesFromVec(f32, hn::And(wanted, hn::Set(i32, kLanes - 1)));
  const auto first = hn::TableLookupLanes(hn::LoadU(f32, p), within);
  if (!two) return first;
  return hn::IfThenElse(hn::RebindMask(f32, hn::Gt(wanted, hn::Set(i32, kLanes - 1))),
                        hn::TableLookupLanes(hn::LoadU(f32, p + kLanes), within), first);
}

EAVES_FN FineLanes swap_neighbours(FineLanes x) { return hn::Shuffle2301(x.raw); }

/// `sum` plus the products of the two bfloat16 in each lane of `a` and `b`. Only for a CPU that has
/// the instruction, which the module is not compiled to assume.
EAVES_FN FineLanes add_pairs([[maybe_unused]] FineLanes a, [[maybe_unused]] FineLanes b,
                             FineLanes sum) {
#if EAVES_AVX512
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw.raw) : "v"(a.raw.raw), "v"(b.raw.raw));
#endif
  return sum;
}

/// Lanes of uint32, for math/philox.h.
struct Words {
  hn::Vec<hn::ScalableTag<std::uint32_t>> raw;

  Words() = default;
  EAVES_FN Words(decltype(raw) v) : raw(v) {}
  EAVES_FN explicit Words(std::uint32_t x) : raw(hn::Set(math::tag::u32, x)) {}

  static EAVES_FN Words counting_from(std::uint32_t first) {
    return hn::Add(Words(first).raw, hn::Iota(math::tag::u32, 0));
  }

  friend EAVES_FN Words operator^(Words a, Words b) { return hn::Xor(a.raw, b.raw); }

  friend EAVES_FN void multiply(Words x, std::uint32_t factor, Words& high, Words& low) {
    using math::tag::u32;
    const auto by = Words(factor).raw;
    const auto even = hn::BitCast(u32, hn::MulEven(x.raw, by));
    const auto odd = hn::BitCast(u32, hn::MulEven(hn::Shuffle2301(x.raw), by));
    high = hn::OddEven(odd, hn::Shuffle2301(even));
    low = hn::OddEven(hn::Shuffle2301(odd), even);
  }

  /// The integer in the top `bits` of each word, at most 31.
  EAVES_FN FineLanes top(int bits) const {
    return hn::ConvertTo(math::tag::f32,
                         hn::BitCast(math::tag::i32, hn::ShiftRightSame(raw, 32 - bits)));
  }

  EAVES_FN void store(std::uint32_t* p) const { hn::StoreU(raw, math::tag::u32, p); }
};

}  // namespace eaves::cpu
