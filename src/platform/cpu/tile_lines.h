// Moves one row of a tile from and to memory of any format.
#pragma once

#include "platform/cpu/vector.h"
#include "platform/tiles/array.h"

namespace eaves::cpu {

template <class T>
void read_line(T* to, const char* from, tiles::Format format, std::int64_t count);

template <class T>
void write_line(char* to, const T* from, tiles::Format format, std::int64_t count);

EAVES_FN FineLanes load_bytes(const std::int8_t* p) {
  namespace hn = math::hn;
  const hn::Rebind<std::int8_t, hn::ScalableTag<float>> bytes;
  return hn::ConvertTo(math::tag::f32, hn::PromoteTo(math::tag::i32, hn::LoadU(bytes, p)));
}

using Wholes = math::hn::Vec<math::hn::ScalableTag<std::int32_t>>;

/// For values within int32's range.
EAVES_FN Wholes nearest(FineLanes x) {
#if HWY_TARGET == HWY_AVX2
  return {_mm256_cvtps_epi32(x.raw.raw)};
#else
  return math::hn::NearestInt(x.raw);
#endif
}

#if HWY_TARGET == HWY_AVX2
/// Four vectors as int8, which saturate, in the order in which packing leaves them.
EAVES_FN __m256i mixed_bytes(const Wholes (&x)[4]) {
  return _mm256_packs_epi16(_mm256_packs_epi32(x[0].raw, x[1].raw),
                            _mm256_packs_epi32(x[2].raw, x[3].raw));
}

EAVES_FN void store_mixed_bytes(std::int8_t* p, __m256i bytes) {
  _mm256_storeu_si256(
      reinterpret_cast<__m256i*>(p),
      _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}
#endif

/// Stores four vectors as int8, which saturate.
EAVES_FN void store_bytes(std::int8_t* p, const Wholes (&x)[4]) {
#if HWY_TARGET == HWY_AVX2
  store_mixed_bytes(p, mixed_bytes(x));
#else
  namespace hn = math::hn;
  const hn::Rebind<std::int8_t, hn::ScalableTag<float>> bytes;
  for (const Wholes& part : x) hn::StoreU(hn::DemoteTo(bytes, part), bytes, p), p += kLanes;
#endif
}

}  // namespace eaves::cpu
