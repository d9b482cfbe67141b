// One SIMD vector of float32, as a number. Only kernels of integers or bits need more.
#pragma once

#include <hwy/highway.h>

#include <cstdint>

#include "math/approx.h"
#include "math/convert.h"

static_assert(HWY_TARGET == EAVES_HWY_TARGET, "the compiler flags select another Highway target");

#define EAVES_AVX512 (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3)

namespace eaves::math {

namespace hn = hwy::HWY_NAMESPACE;

namespace tag {
constexpr hn::ScalableTag<float> f32;
constexpr hn::ScalableTag<double> f64;
constexpr hn::ScalableTag<std::int32_t> i32;
constexpr hn::ScalableTag<std::uint32_t> u32;
constexpr hn::ScalableTag<std::uint8_t> u8;
constexpr hn::ScalableTag<std::uint16_t> u16;
constexpr hn::Half<hn::ScalableTag<float>> half_f32;
constexpr hn::Half<hn::ScalableTag<std::uint16_t>> half_u16;
constexpr hn::Full128<float> four_f32;
}  // namespace tag

using RawLanes = hn::Vec<hn::ScalableTag<float>>;
inline constexpr int kLanes = sizeof(RawLanes) / sizeof(float);

struct LaneMask {
  hn::Mask<hn::ScalableTag<float>> raw;

  /// The lanes before lane `count`.
  static EAVES_FN LaneMask first(std::int64_t count) { return {hn::FirstN(tag::f32, count)}; }

  friend EAVES_FN LaneMask operator&&(LaneMask a, LaneMask b) { return {hn::And(a.raw, b.raw)}; }
  friend EAVES_FN LaneMask operator||(LaneMask a, LaneMask b) { return {hn::Or(a.raw, b.raw)}; }
  friend EAVES_FN LaneMask operator!(LaneMask a) { return {hn::Not(a.raw)}; }
  friend EAVES_FN bool any(LaneMask a) { return !hn::AllFalse(tag::f32, a.raw); }
};

/// `Coarse` lanes may use shorter polynomials, because their results will be bfloat16.
template <bool Coarse>
struct Lanes {
  using Element = float;
  static constexpr int kDepth = 0;
  static constexpr int kWidth = kLanes;
  static constexpr bool kCoarse = Coarse;
  static constexpr bool kFuses = HWY_NATIVE_FMA != 0;  ///< Whether mul_add rounds once.

  RawLanes raw;

  Lanes() = default;
  EAVES_FN Lanes(RawLanes v) : raw(v) {}
  template <class U, std::enable_if_t<std::is_arithmetic_v<U>, int> = 0>
  EAVES_FN Lanes(U x) : raw(hn::Set(tag::f32, static_cast<float>(x))) {}

  friend EAVES_FN Lanes operator+(Lanes a, Lanes b) { return hn::Add(a.raw, b.raw); }
  friend EAVES_FN Lanes operator-(Lanes a, Lanes b) { return hn::Sub(a.raw, b.raw); }
  friend EAVES_FN Lanes operator*(Lanes a, Lanes b) { return hn::Mul(a.raw, b.raw); }
  friend EAVES_FN Lanes operator/(Lanes a, Lanes b) { return hn::Div(a.raw, b.raw); }
  friend EAVES_FN Lanes operator-(Lanes a) { return hn::Neg(a.raw); }
  friend EAVES_FN LaneMask operator<(Lanes a, Lanes b) { return {hn::Lt(a.raw, b.raw)}; }
  friend EAVES_FN LaneMask operator<=(Lanes a, Lanes b) { return {hn::Le(a.raw, b.raw)}; }
  friend EAVES_FN LaneMask operator>(Lanes a, Lanes b) { return {hn::Gt(a.raw, b.raw)}; }
  friend EAVES_FN LaneMask operator>=(Lanes a, Lanes b) { return {hn::Ge(a.raw, b.raw)}; }
  friend EAVES_FN LaneMask operator==(Lanes a, Lanes b) { return {hn::Eq(a.raw, b.raw)}; }
  friend EAVES_FN LaneMask operator!=(Lanes a, Lanes b) {
#if EAVES_AVX512
    return {{_mm512_cmp_ps_mask(a.raw.raw, b.raw.raw, _CMP_NEQ_UQ)}};
#else
    return !(a == b);  // Highway's Ne is false for NaN on some targets.
#endif
  }
  friend EAVES_FN LaneMask isnan(Lanes x) { return {hn::IsNaN(x.raw)}; }

  friend EAVES_FN Lanes select(LaneMask mask, Lanes a, Lanes b) {
    return hn::IfThenElse(mask.raw, a.raw, b.raw);
  }

  // x86's min and max give their second operand on NaN and on a tie.
  friend EAVES_FN Lanes at_least(Lanes x, Lanes bound) {
    return HWY_ARCH_X86 ? Lanes(hn::Max(bound.raw, x.raw)) : select(x < bound, bound, x);
  }
  friend EAVES_FN Lanes at_most(Lanes x, Lanes bound) {
    return HWY_ARCH_X86 ? Lanes(hn::Min(bound.raw, x.raw)) : select(x > bound, bound, x);
  }

  friend EAVES_FN Lanes abs(Lanes x) { return hn::Abs(x.raw); }
  friend EAVES_FN Lanes sqrt(Lanes x) { return hn::Sqrt(x.raw); }

  /// Within 1.5 ULP.
  friend EAVES_FN Lanes rsqrt(Lanes x) {
    if constexpr (Coarse && EAVES_AVX512) {
      // Unlike its predecessors, this estimate handles subnormals. One Newton step follows.
      const Lanes y = hn::ApproximateReciprocalSqrt(x.raw);
      const Lanes refined = mul_add(mul_add(x * y, -y, 1), 0.5 * y, y);
      return select(isnan(refined), y, refined);
    }
    return 1 / sqrt(x);
  }

  friend EAVES_FN Lanes exp(Lanes x) { return approx::exp(x); }
  friend EAVES_FN Lanes expm1(Lanes x) { return approx::expm1(x); }
  friend EAVES_FN Lanes log(Lanes x) { return approx::log(x); }
  friend EAVES_FN Lanes log1p(Lanes x) { return approx::log1p(x); }
  friend EAVES_FN Lanes sin(Lanes x) { return approx::sine<0>(x); }
  friend EAVES_FN Lanes cos(Lanes x) { return approx::sine<1>(x); }
  friend EAVES_FN Lanes tanh(Lanes x) { return approx::tanh(x); }
  friend EAVES_FN Lanes erf(Lanes x) { return approx::erf(x); }
  friend EAVES_FN Lanes sigmoid(Lanes x) { return approx::sigmoid(x); }
  friend EAVES_FN Lanes softplus(Lanes x) { return approx::softplus(x); }
  friend EAVES_FN Lanes normal_cdf(Lanes x) { return approx::normal_cdf(x); }
  friend EAVES_FN Lanes normal_pdf(Lanes x) { return approx::normal_pdf(x); }
  friend EAVES_FN Lanes pow(Lanes x, Lanes y) { return approx::pow(x, y); }
  friend EAVES_FN Lanes mul_add(Lanes a, Lanes b, Lanes c) {
    return hn::MulAdd(a.raw, b.raw, c.raw);
  }
  friend EAVES_FN Lanes copysign(Lanes x, Lanes sign) { return hn::CopySign(x.raw, sign.raw); }
  // Before SSE4 these go by way of integers, which lose the sign of a zero.
  friend EAVES_FN Lanes floor(Lanes x) { return signed_as(hn::Floor(x.raw), x); }
  friend EAVES_FN Lanes ceil(Lanes x) { return signed_as(hn::Ceil(x.raw), x); }
  friend EAVES_FN Lanes trunc(Lanes x) { return signed_as(hn::Trunc(x.raw), x); }
  friend EAVES_FN Lanes round(Lanes x) { return signed_as(hn::Round(x.raw), x); }

  // What math/approx.h builds on.

  /// Whether bit `i` of the integer `n` is set.
  friend EAVES_FN LaneMask bit(Lanes n, int i) {
    return {hn::RebindMask(tag::f32, hn::TestBit(n.integer(0), hn::Set(tag::i32, 1 << i)))};
  }

  /// 2^(n + shift), for an exponent from -126 to 128, which gives infinity.
  friend EAVES_FN Lanes pow2(Lanes n, int shift) { return from_exponent(n.integer(127 + shift)); }

  /// x * 2^n, for an integer n from -252 to 254. It rounds once, also to a subnormal.
  friend EAVES_FN Lanes scale2(Lanes x, Lanes n) {
#if EAVES_AVX512
    return RawLanes{_mm512_scalef_ps(x.raw.raw, n.raw.raw)};
#else
    const auto both = n.integer(2 * 127);
    const auto first = hn::ShiftRight<1>(both);
    return x * from_exponent(first) * from_exponent(hn::Sub(both, first));
#endif
  }

  /// x >= 0 as mantissa * 2^exponent, the mantissa from sqrt(1/2) to sqrt(2). For zero, infinity
  /// and NaN the exponent is -inf, inf and NaN.
  friend EAVES_FN auto split(Lanes x) {
    struct Parts {
      Lanes mantissa;
      Lanes exponent;
    };
    const LaneMask subnormal = x < 0x1p-126;
    const auto lowest = hn::Set(tag::u32, 0x3F3504F3);
    const auto above = hn::Sub(hn::BitCast(tag::u32, select(subnormal, x * 0x1p24, x).raw), lowest);
    const auto mantissa = hn::Add(hn::And(above, hn::Set(tag::u32, 0x7FFFFF)), lowest);
    Lanes exponent = hn::ConvertTo(tag::f32, hn::ShiftRight<23>(hn::BitCast(tag::i32, above)));
    exponent = select(subnormal, select(x == 0, -kInfinity, exponent - 24), exponent);
    return Parts{hn::BitCast(tag::f32, mantissa), select(x < kInfinity, exponent, x)};
  }

  template <class F>
  friend __attribute__((noinline)) Lanes for_each_lane(Lanes x, F f) {
    float items[kLanes];
    x.store(items);
    for (float& item : items) item = static_cast<float>(f(item));
    return load(items);
  }

  struct Wide {
    hn::Vec<hn::ScalableTag<double>> low, high;

    EAVES_FN Wide(decltype(low) l, decltype(low) h) : low(l), high(h) {}
    EAVES_FN Wide(double x) : low(hn::Set(tag::f64, x)), high(low) {}
    EAVES_FN explicit Wide(Lanes x)
        : low(hn::PromoteTo(tag::f64, hn::LowerHalf(tag::half_f32, x.raw))),
          high(hn::PromoteTo(tag::f64, hn::UpperHalf(tag::half_f32, x.raw))) {}

    EAVES_FN Lanes narrow() const {
      return hn::Combine(tag::f32, hn::DemoteTo(tag::half_f32, high),
                         hn::DemoteTo(tag::half_f32, low));
    }
    friend EAVES_FN Wide operator+(Wide a, Wide b) { return {a.low + b.low, a.high + b.high}; }
    friend EAVES_FN Wide operator*(Wide a, Wide b) { return {a.low * b.low, a.high * b.high}; }
    friend EAVES_FN Wide operator/(Wide a, Wide b) { return {a.low / b.low, a.high / b.high}; }
    friend EAVES_FN Wide mul_add(Wide a, Wide b, Wide c) {
      return {hn::MulAdd(a.low, b.low, c.low), hn::MulAdd(a.high, b.high, c.high)};
    }
  };

  // Memory and lane order, for the skeletons.

  static EAVES_FN Lanes load(const float* p) { return hn::LoadU(tag::f32, p); }
  static EAVES_FN Lanes load(const BFloat16* p) {
    const auto* bits = reinterpret_cast<const std::uint16_t*>(p);
    // One shuffle puts each value in a lane's upper half and clears the lower.
#if EAVES_AVX512
    const __m512i from = _mm512_set_epi16(15, 0, 14, 0, 13, 0, 12, 0, 11, 0, 10, 0, 9, 0, 8, 0,  //
                                          7, 0, 6, 0, 5, 0, 4, 0, 3, 0, 2, 0, 1, 0, 0, 0);
    const __m512i packed = _mm512_castsi256_si512(hn::LoadU(tag::half_u16, bits).raw);
    return RawLanes{_mm512_castsi512_ps(_mm512_maskz_permutexvar_epi16(0xAAAAAAAA, from, packed))};
#elif HWY_TARGET == HWY_AVX2
    const __m256i from =
        _mm256_setr_epi8(-1, -1, 0, 1, -1, -1, 2, 3, -1, -1, 4, 5, -1, -1, 6, 7,  //
                         -1, -1, 8, 9, -1, -1, 10, 11, -1, -1, 12, 13, -1, -1, 14, 15);
    const __m256i twice = _mm256_broadcastsi128_si256(hn::LoadU(tag::half_u16, bits).raw);
    return RawLanes{_mm256_castsi256_ps(_mm256_shuffle_epi8(twice, from))};
#else
    const auto lanes = hn::PromoteTo(tag::u32, hn::LoadU(tag::half_u16, bits));
    return hn::BitCast(tag::f32, hn::ShiftLeft<16>(lanes));
#endif
  }
  static EAVES_FN Lanes load(const std::uint8_t* p) {
    const hn::Rebind<std::uint8_t, hn::ScalableTag<float>> bytes;
    return hn::ConvertTo(tag::f32, hn::PromoteTo(tag::i32, hn::LoadU(bytes, p)));
  }
  EAVES_FN void store(float* p) const { hn::StoreU(raw, tag::f32, p); }
  EAVES_FN void store(BFloat16* p) const {
    hn::StoreU(hn::LowerHalf(tag::half_u16, rounded(*this, *this)), tag::half_u16,
               reinterpret_cast<std::uint16_t*>(p));
  }

  /// Stores two vectors in a row. `stream` bypasses the caches, and needs an aligned `p`.
  friend EAVES_FN void store_pair(float* p, Lanes a, Lanes b, bool stream) {
    put(p, a.raw, stream);
    put(p + kLanes, b.raw, stream);
  }

  friend EAVES_FN void store_pair(BFloat16* p, Lanes a, Lanes b, bool stream) {
    put(reinterpret_cast<float*>(p), hn::BitCast(tag::f32, rounded(a, b)), stream);
  }

  static EAVES_FN Lanes iota() { return hn::Iota(tag::f32, 0); }
  EAVES_FN float first() const { return hn::GetLane(raw); }

  /// The even, or odd, lanes of `a` and then those of `b`.
  friend EAVES_FN Lanes evens(Lanes a, Lanes b) { return hn::ConcatEven(tag::f32, b.raw, a.raw); }
  friend EAVES_FN Lanes odds(Lanes a, Lanes b) { return hn::ConcatOdd(tag::f32, b.raw, a.raw); }

  /// Combines all lanes with a commutative `op`. Every lane gets the result.
  template <class Op>
  EAVES_FN Lanes fold(Op op) const {
    Lanes x = *this;
#if EAVES_AVX512
    x = op(x, Lanes(RawLanes{_mm512_shuffle_f32x4(x.raw.raw, x.raw.raw, 0x4E)}));
    x = op(x, Lanes(RawLanes{_mm512_shuffle_f32x4(x.raw.raw, x.raw.raw, 0xB1)}));
#else
    if constexpr (kLanes == 8) x = op(x, Lanes(hn::SwapAdjacentBlocks(x.raw)));
#endif
    x = op(x, Lanes(hn::Shuffle1032(x.raw)));
    return op(x, Lanes(hn::Shuffle2301(x.raw)));
  }

  /// Four columns of kLanes rows that are `stride` apart: out[j] has each row's element j.
  static EAVES_FN void load_columns(const float* p, std::int64_t stride, Lanes (&out)[4]) {
    for (int i = 0; i < 4; ++i) out[i] = load_blocks(tag::f32, p + i * stride, 4 * stride);
    transpose_blocks(out);
  }

  /// The reverse of load_columns. Rows are written in rising order.
  static EAVES_FN void store_columns(float* p, std::int64_t stride, Lanes (&in)[4]) {
    transpose_blocks(in);
    float items[4][kLanes];
    for (int i = 0; i < 4; ++i) in[i].store(items[i]);
    for (int row = 0; row < kLanes; ++row) {
      const auto block = hn::LoadU(tag::four_f32, &items[row % 4][row - row % 4]);
      hn::StoreU(block, tag::four_f32, p + row * stride);
    }
  }

 private:
  static EAVES_FN Lanes signed_as(Lanes y, Lanes x) {
    return HWY_TARGET == HWY_SSSE3 ? copysign(y, x) : y;
  }

  // Two vectors as bfloat16, rounded to nearest even. A NaN with low bits set could carry, or turn
  // into infinity. Coarse lanes never hold one: see clear_nan_payloads.
  static EAVES_FN auto rounded(Lanes a, Lanes b) {
    if constexpr (!Coarse) a = select(isnan(a), kNan, a), b = select(isnan(b), kNan, b);
    const auto round = [](auto kept, auto dropped) EAVES_INLINE {
      const auto one = hn::Set(tag::u16, 1);
      return hn::Add(kept,
                     hn::ShiftRight<15>(hn::SaturatedSub(hn::OrAnd(dropped, kept, one), one)));
    };
    const auto first = hn::BitCast(tag::u16, a.raw);
    const auto second = hn::BitCast(tag::u16, b.raw);
#if HWY_TARGET == HWY_AVX2
    // Halves are sorted within each block, and blocks put in order once, after rounding.
    alignas(16) static constexpr std::uint8_t kLowFirst[] = {0, 1, 4, 5, 8,  9,  12, 13,
                                                             2, 3, 6, 7, 10, 11, 14, 15};
    const auto order = hn::LoadDup128(tag::u8, kLowFirst);
    const __m256i x = hn::TableLookupBytes(first, order).raw;
    const __m256i y = hn::TableLookupBytes(second, order).raw;
    using Halves = std::remove_const_t<decltype(first)>;
    const Halves mixed =
        round(Halves{_mm256_unpackhi_epi64(x, y)}, Halves{_mm256_unpacklo_epi64(x, y)});
    return Halves{_mm256_permute4x64_epi64(mixed.raw, 0xD8)};
#else
    return round(hn::ConcatOdd(tag::u16, second, first), hn::ConcatEven(tag::u16, second, first));
#endif
  }

  // The integer value of this plus `bias`, in the low bits of each lane.
  EAVES_FN auto integer(int bias) const {
    return hn::BitCast(tag::i32, (*this + (0x1.8p23 + bias)).raw);
  }

  template <class Bits>
  static EAVES_FN Lanes from_exponent(Bits biased) {
    return hn::BitCast(tag::f32, hn::ShiftLeft<23>(biased));
  }

  static EAVES_FN void put(float* p, RawLanes v, bool stream) {
    if (stream) {
      hn::Stream(v, tag::f32, p);
    } else {
      hn::StoreU(v, tag::f32, p);
    }
  }

  template <class D>
  static EAVES_FN hn::Vec<D> load_blocks(D d, const float* p, std::int64_t step) {
    if constexpr (sizeof(hn::Vec<D>) == 16) {
      return hn::LoadU(d, p);
    } else {
      const hn::Half<D> half;
      constexpr std::int64_t kHalfBlocks = sizeof(hn::Vec<D>) / 32;
      return hn::Combine(d, load_blocks(half, p + kHalfBlocks * step, step),
                         load_blocks(half, p, step));
    }
  }

  // Transposes the 4x4 matrix in each 128-bit block.
  static EAVES_FN void transpose_blocks(Lanes (&v)[4]) {
    for (int round = 0; round < 2; ++round) {
      const RawLanes a = v[0].raw;
      const RawLanes b = v[1].raw;
      v[0] = hn::InterleaveLower(tag::f32, a, v[2].raw);
      v[1] = hn::InterleaveUpper(tag::f32, a, v[2].raw);
      v[2] = hn::InterleaveLower(tag::f32, b, v[3].raw);
      v[3] = hn::InterleaveUpper(tag::f32, b, v[3].raw);
    }
  }
};

/// Copies a vector or half of one. `stream` bypasses the caches, and needs an aligned `to`.
template <int Bytes>
EAVES_FN void copy_vector(char* to, const char* from, bool stream) {
  const hn::CappedTag<float, Bytes / 4> d;
  const auto x = hn::LoadU(d, reinterpret_cast<const float*>(from));
  if constexpr (Bytes >= 16) {
    if (stream) return hn::Stream(x, d, reinterpret_cast<float*>(to));
  }
  hn::StoreU(x, d, reinterpret_cast<float*>(to));
}

/// Writes 2 * kLanes bools as zeros and ones.
EAVES_FN void widen_flags(BFloat16* to, const Boolean* from) {
  const hn::Rebind<std::uint8_t, hn::ScalableTag<std::uint16_t>> bytes;
  const auto flags = hn::Min(hn::LoadU(bytes, &from->bits), hn::Set(bytes, 1));
  hn::StoreU(hn::Mul(hn::PromoteTo(tag::u16, flags), hn::Set(tag::u16, 0x3F80)), tag::u16,
             &to->bits);
}

EAVES_FN void widen_flags(float* to, const Boolean* from) {
  const hn::Rebind<std::uint8_t, hn::ScalableTag<float>> bytes;
  for (int i = 0; i < 2 * kLanes; i += kLanes) {
    const auto flags = hn::Min(hn::LoadU(bytes, &from[i].bits), hn::Set(bytes, 1));
    hn::StoreU(hn::ConvertTo(tag::f32, hn::PromoteTo(tag::i32, flags)), tag::f32, to + i);
  }
}

/// Makes each NaN the standard one. What reaches coarse lanes from anything but bfloat16 passes
/// through this, which spares their stores a test.
inline void clear_nan_payloads(float* values, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) values[i] = std::isnan(values[i]) ? kNan : values[i];
}

using FineLanes = Lanes<false>;
using CoarseLanes = Lanes<true>;

}  // namespace eaves::math
