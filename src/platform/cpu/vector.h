// Gives SIMD lanes and single scalars one interface, so that each loop is written once.
#pragma once

#include "math/single.h"
#include "platform/cpu/lanes.h"

namespace eaves::cpu {

using math::BFloat16;
using math::clear_nan_payloads;
using math::CoarseLanes;
using math::FineLanes;
using math::kLanes;
using math::LaneMask;
using Real = math::Single<double>;
using Integer = math::Single<std::int64_t>;

/// Loops take two vectors at a time, which fill one vector of bfloat16.
template <class V>
inline constexpr int kStep = V::kWidth == 1 ? 1 : 2 * V::kWidth;

template <class V, class T>
EAVES_FN V load(const T* p) {
  if constexpr (V::kWidth == 1) {
    T x;
    std::memcpy(&x, p, sizeof x);
    return math::convert<typename V::Element>(x);
  } else {
    return V::load(p);
  }
}

template <class V>
EAVES_FN void store(typename V::Element* p, V x) {
  if constexpr (V::kWidth == 1) {
    std::memcpy(p, &x.raw, sizeof x.raw);
  } else {
    x.store(p);
  }
}

template <class V>
EAVES_FN auto first_lane(V x) {
  if constexpr (V::kWidth == 1) {
    return x.raw;
  } else {
    return x.first();
  }
}

/// For a value with several uses, which GCC might load again for each.
template <class V>
EAVES_FN V in_register(V x) {
#if HWY_ARCH_X86
  if constexpr (V::kWidth > 1) asm("" : "+v"(x.raw.raw));
#endif
  return x;
}

/// Calls f(i) for steps that cover `begin` to `end - 1`. The last steps back, even before `begin`.
template <int Step, class F>
EAVES_FN void cover(std::int64_t begin, std::int64_t end, F f) {
  for (std::int64_t i = begin; i < end - Step; i += Step) f(i);
  f(end - Step);
}

/// How far ahead of a stream its memory is asked for. Half of this just covers the latency, and
/// leaves nothing in hand for the pause at the end of a row.
inline constexpr int kPrefetchBytes = 4096;

/// Asks for `Bytes` from `ahead` past `p`, which may lie outside the operand.
template <int Bytes>
EAVES_FN void prefetch(const void* p, std::int64_t ahead = kPrefetchBytes) {
  for (int line = 0; line < Bytes; line += 64) {
    const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(p) + ahead + line;
    __builtin_prefetch(reinterpret_cast<const void*>(address));  // NOLINT(*-no-int-to-ptr)
  }
  asm volatile("");  // GCC drops calls to a function that does nothing but prefetch.
}

inline void prefetch_run(const void* p, std::int64_t ahead, std::int64_t bytes) {
  for (std::int64_t i = 0; i < bytes; i += 64) prefetch<1>(p, ahead + i);
}

}  // namespace eaves::cpu
