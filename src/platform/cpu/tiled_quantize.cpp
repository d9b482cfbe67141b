// The quantising job. Its common cases go from memory to memory in registers: contiguous rows, at
// most one scale for each column, and blocks along the rows.
#include "platform/cpu/outlet.h"
#include "platform/cpu/tile_team.h"
#include "platform/tiles/quantize.h"

namespace eaves::cpu {
namespace {

namespace hn = math::hn;
using tiles::Packing;
using tiles::QuantizeKernel;
using tiles::Stage;
using tiles::Step;
using V = FineLanes;

constexpr int64_t kUnit = int64_t{4} * kLanes;
constexpr int64_t kLeastBlock = 32;
constexpr int64_t kPart = 512;

EAVES_FN Wholes bits_of(V x) { return hn::BitCast(math::tag::i32, x.raw); }
EAVES_FN V from_bits(Wholes x) { return hn::BitCast(math::tag::f32, x); }
EAVES_FN Wholes whole(int x) { return hn::Set(math::tag::i32, x); }

// Coders store four vectors that are not NaN as signed bytes, whose low bits are the code.
template <int High>
struct Integers {
  static constexpr bool kIsPaired = High < 8;
  static EAVES_FN void store(std::int8_t* to, const V (&x)[4]) {
    Wholes codes[4];
    math::unrolled<4>([&](auto k) EAVES_INLINE {
      codes[k] = nearest(at_most(kIsPaired ? at_least(x[k], V(-High - 1)) : x[k], V(High)));
    });
    store_bytes(to, codes);
  }
};

// Beside a number whose spacing is that of the levels, an addition rounds, and counts the steps.
template <int Fraction, int LeastExponent, int High, int Bits>
struct Floats {
  static constexpr bool kIsPaired = Bits == 4;
  static constexpr int kLeast = 127 + LeastExponent;
  static constexpr int kShift = 23 - Fraction;
  static constexpr int kBias = (kLeast + kShift) << Fraction;

  // The steps are in the lowest bits. With the exponent's, they make the code plus kBias.
  static EAVES_FN Wholes counted(V size) {
    const Wholes binade = hn::Max(hn::And(bits_of(size), whole(0x7F800000)), whole(kLeast << 23));
    return bits_of(mul_add(from_bits(binade), V(1 << kShift), size));
  }

  static EAVES_FN void store(std::int8_t* to, const V (&x)[4]) {
#if HWY_TARGET == HWY_AVX2
    // Codes are finished in 16 bits, and given their bound and their signs in 8.
    const auto pair = [&](int k) EAVES_INLINE {
      const __m256i weights = _mm256_set1_epi32(1 << 16 | 128 >> Fraction);
      const __m256i both =
          _mm256_packs_epi32(_mm256_madd_epi16(counted(abs(x[k])).raw, weights),
                             _mm256_madd_epi16(counted(abs(x[k + 1])).raw, weights));
      return _mm256_sub_epi16(_mm256_srli_epi16(both, 7 - Fraction), _mm256_set1_epi16(kBias));
    };
    constexpr int kHighest =
        (std::bit_cast<int>(float{High}) >> kShift) - ((kLeast - 1) << Fraction);
    const __m256i sizes =
        _mm256_min_epi8(_mm256_packs_epi16(pair(0), pair(2)), _mm256_set1_epi8(kHighest));
    const __m256i signs = mixed_bytes({bits_of(x[0]), bits_of(x[1]), bits_of(x[2]), bits_of(x[3])});
    const __m256i negative = Bits == 8 ? signs : _mm256_cmpgt_epi8(_mm256_setzero_si256(), signs);
    store_mixed_bytes(
        to,
        _mm256_or_si256(sizes, _mm256_and_si256(negative, _mm256_set1_epi8(-(1 << (Bits - 1))))));
#else
    Wholes codes[4];
    math::unrolled<4>([&](auto k) EAVES_INLINE {
      const Wholes sum = counted(at_most(abs(x[k]), V(High)));
      const Wholes sign = hn::And(hn::ShiftRight<31>(bits_of(x[k])), whole(-(1 << (Bits - 1))));
      codes[k] = hn::Add(hn::Add(hn::And(sum, whole(255)), hn::ShiftRight<kShift>(sum)),
                         hn::Sub(sign, whole(kBias)));
    });
    store_bytes(to, codes);
#endif
  }
};

EAVES_FN V larger(V a, V b) { return from_bits(hn::Max(bits_of(a), bits_of(b))); }

// The largest magnitude in each lane. As integers, NaN is larger than all.
template <class S>
EAVES_FN V lane_tops(const S* x, int64_t count) {
  using Bits = std::conditional_t<sizeof(S) == 2, std::int16_t, std::int32_t>;
  const hn::ScalableTag<Bits> d;
  constexpr int64_t kEach = 4 * kLanes / sizeof(S);
  constexpr int64_t kStride = std::min(2 * kEach, kLeastBlock);
  const auto size = [&](int64_t j) EAVES_INLINE {
    return hn::And(hn::LoadU(d, reinterpret_cast<const Bits*>(x) + j),
                   hn::Set(d, std::numeric_limits<Bits>::max()));
  };
  const auto step = [&](int64_t j) EAVES_INLINE {
    return kStride > kEach ? hn::Max(size(j), size(j + kEach)) : size(j);
  };
  auto top = step(0);
  for (int64_t j = kStride; j < count; j += kStride) top = hn::Max(top, step(j));
  const Wholes words = hn::BitCast(math::tag::i32, top);
  if constexpr (sizeof(S) == 4) return from_bits(words);
  return from_bits(hn::Max(hn::And(words, whole(-65536)), hn::ShiftLeft<16>(words)));
}

// Each block's largest magnitude, a vector of them at a time. False if one is not finite.
template <class S>
bool find_tops(float* tops, const S* x, int64_t columns, int64_t block) {
  V highest = 0;
  int64_t j = 0;
  for (; j + kLanes * block <= columns; j += kLanes * block, tops += kLanes) {
    V each[kLanes];
    math::unrolled<kLanes>([&](auto k)
                               EAVES_INLINE { each[k] = lane_tops(x + j + k * block, block); });
    products::store_lane_sums(tops, each, [](V a, V b) EAVES_INLINE { return larger(a, b); });
    highest = larger(highest, each[0]);
  }
  for (; j < columns; j += block) {
    const V top = lane_tops(x + j, std::min(block, columns - j)).fold(larger);
    *tops++ = top.first();
    highest = larger(highest, top);
  }
  return highest.fold(larger).first() < INFINITY;
}

// Turns the tops into divisors, and stores the scales.
void find_divisors(float* __restrict tops, float* __restrict stored, int64_t count,
                   const Stage& given, int64_t row) {
  // A copy that no store can reach, or the loops would not be vectorised.
  const Stage stage = {.low = given.low,
                       .high = given.high,
                       .least_scale = given.least_scale,
                       .most_scale = given.most_scale};
  const auto all = [&](Stage::Rule rule) EAVES_INLINE {
    for (int64_t n = 0; n < count; ++n) {
      const auto grid = stage.grid_by<float>(rule, tops[n], 0);
      tops[n] = grid.divisor;
      stored[n] = grid.stored;
    }
  };
  if (given.rule == Stage::symmetric) all(Stage::symmetric);
  if (given.rule == Stage::power_down) all(Stage::power_down);
  if (given.rule == Stage::power_up) all(Stage::power_up);
  char* __restrict to = given.scales.line(row);
  if (given.scales.dtype != DType::uint8 || given.scales.stride[0] != 1) {
    for (int64_t n = 0; n < count; ++n) given.put_scale(to + n * given.scales.stride[0], stored[n]);
    return;
  }
  for (int64_t n = 0; n < count; ++n) to[n] = static_cast<char>(static_cast<int>(stored[n]));
}

template <class Coder, class F>
EAVES_FN void encode(char* to, int64_t first, int64_t count, F value) {
  alignas(64) std::int8_t codes[kPart];
  auto* out = Coder::kIsPaired ? codes : reinterpret_cast<std::int8_t*>(to);
  // Values are found a step before they are coded, since both take long.
  V found[4];
  math::unrolled<4>([&](auto k) EAVES_INLINE { found[k] = value(first + k * kLanes, k); });
  for (int64_t j = kUnit; j < count; j += kUnit) {
    V next[4];
    math::unrolled<4>([&](auto k) EAVES_INLINE { next[k] = value(first + j + k * kLanes, k); });
    Coder::store(out + j - kUnit, found);
    math::unrolled<4>([&](auto k) EAVES_INLINE { found[k] = next[k]; });
  }
  Coder::store(out + count - kUnit, found);
  const hn::ScalableTag<std::uint16_t> pairs;
  const hn::Rebind<std::uint8_t, decltype(pairs)> bytes;
  for (int64_t j = 0; Coder::kIsPaired && j < count; j += kUnit) {
    const auto both = hn::And(hn::LoadU(pairs, reinterpret_cast<std::uint16_t*>(codes + j)),
                              hn::Set(pairs, 0x0F0F));
    hn::StoreU(hn::TruncateTo(bytes, hn::Or(both, hn::ShiftRight<4>(both))), bytes,
               reinterpret_cast<std::uint8_t*>(to) + j / 2);
  }
}

// False if a value is not finite, which leaves the results unspecified.
template <class S, class Coder>
bool quantize_rows(const QuantizeKernel& job, const float* factors, bool streams, int64_t first,
                   int64_t last) {
  const Stage stage = job.stage[0];
  const bool is_plain = stage.rule == Stage::plain;
  const bool multiplies = factors != nullptr && job.steps.step[0].op == Step::multiply;
  // The reciprocal of a power of two is exact.
  const bool inverts = factors == nullptr && stage.rule >= Stage::power_down;
  const int64_t columns = job.columns;
  const int64_t block = is_plain ? kPart : stage.block[0];
  const Scratch smoothed(factors != nullptr && !is_plain ? 4 * columns : 0, Scratch::uninitialised);
  const int64_t blocks = ceil_div(columns, block);
  const Scratch room(8 * blocks);
  float* const tops = room.get<float>();
  const int64_t ahead =
      is_plain ? kPrefetchBytes : std::max<int64_t>(job.source.values.stride[1], kPrefetchBytes);
  Outlet outlet(streams);
  for (int64_t row = first; row < last; ++row) {
    const auto* x = reinterpret_cast<const S*>(job.source.values.line(row));
    const auto load = [=](int64_t j, int k) EAVES_INLINE {
      if (k == 0) prefetch<kUnit * sizeof(S)>(x + j, ahead);
      return V::load(x + j);
    };
    float* const u = smoothed.get<float>();
    for (int64_t j = 0; factors != nullptr && !is_plain && j < columns; j += kLanes)
      (load(j, static_cast<int>(j % kUnit)) * V::load(factors + j)).store(u + j);
    if (!is_plain) {
      if (!(factors != nullptr ? find_tops(tops, u, columns, block)
                               : find_tops(tops, x, columns, block)))
        return false;
      find_divisors(tops, tops + blocks, blocks, stage, row);
      for (int64_t n = 0; inverts && n < blocks; ++n) tops[n] = 1 / tops[n];
    }
    const float* divisor = tops;
    for (int64_t j = 0, end = block; j < columns; j += kPart) {
      const int64_t count = std::min(kPart, columns - j);
      constexpr int kShare = Coder::kIsPaired ? 2 : 1;
      char* to = outlet.claim(stage.codes.values.line(row) + j / kShare, count / kShare);
      V by = 0;
      const auto advance = [&](int64_t at, int k) EAVES_INLINE {
        if (k * int64_t{kLanes} % kLeastBlock != 0) return;
        if (at == end) end += block, ++divisor;
        by = *divisor;
      };
      if (is_plain) {
        if (!(lane_tops(x + j, count).fold(larger).first() < INFINITY)) return false;
        encode<Coder>(to, j, count, [&](int64_t at, int k) EAVES_INLINE {
          return multiplies ? load(at, k) * V::load(factors + at)
                            : load(at, k) / V::load(factors + at);
        });
      } else if (factors != nullptr) {
        encode<Coder>(to, j, count, [&](int64_t at, int k) EAVES_INLINE {
          return advance(at, k), V::load(u + at) / by;
        });
      } else if (inverts) {
        encode<Coder>(to, j, count, [&](int64_t at, int k) EAVES_INLINE {
          return advance(at, k), load(at, k) * by;
        });
      } else {
        encode<Coder>(to, j, count, [&](int64_t at, int k) EAVES_INLINE {
          return advance(at, k), load(at, k) / by;
        });
      }
    }
  }
  return true;
}

using Rows = bool (*)(const QuantizeKernel&, const float*, bool, int64_t, int64_t);

template <class S>
Rows rows_for(const tiles::Array& codes) {
  if (codes.packing == Packing::int4) return quantize_rows<S, Integers<7>>;
  if (codes.packing == Packing::fp4) return quantize_rows<S, Floats<1, 0, 6, 4>>;
  if (codes.dtype == DType::float8_e4m3fn) return quantize_rows<S, Floats<3, -6, 448, 8>>;
  if (codes.dtype == DType::float8_e5m2) return quantize_rows<S, Floats<2, -14, 57344, 8>>;
  return codes.dtype == DType::int8 ? quantize_rows<S, Integers<127>> : nullptr;
}

bool has_plain_rows(const QuantizeKernel& job) {
  const Stage& stage = job.stage[0];
  const Step& step = job.steps.step[0];
  const tiles::Array& x = job.source.values;
  const bool is_plain = stage.rule == Stage::plain;
  const bool has_factors = job.steps.count == 1 && step.values.stride[1] == 0 &&
                           step.block[0] == 1 &&
                           (step.op == Step::multiply || (step.op == Step::divide && is_plain));
  const bool has_blocks = stage.rule != Stage::asymmetric && stage.rule != Stage::measure &&
                          stage.ends == nullptr && stage.block[1] == 1 &&
                          stage.block[0] % kLeastBlock == 0 &&
                          stage.rounding == tiles::Rounding::even;
  return job.stages == 1 && !job.groups && job.batch.rank == 0 && !job.gate.is_on &&
         job.source.steps.count == 0 && (x.dtype == DType::bfloat16 || x.dtype == DType::float32) &&
         x.stride[0] == size_of(x.dtype) && stage.codes.values.stride[0] == 1 &&
         job.columns % std::max(kUnit, kLeastBlock) == 0 &&
         (is_plain ? has_factors : has_blocks && (has_factors || job.steps.count == 0));
}

bool try_rows(const Plan& plan, const QuantizeKernel& job) {
  const tiles::Array& codes = job.stage[0].codes.values;
  const Rows run = job.source.values.dtype == DType::float32 ? rows_for<float>(codes)
                                                             : rows_for<BFloat16>(codes);
  if (run == nullptr || !has_plain_rows(job)) return false;
  const Step& step = job.steps.step[0];
  const Scratch factors =
      job.steps.count > 0 ? Scratch(4 * job.columns, Scratch::uninitialised) : Scratch();
  if (float* each = factors.get<float>()) {
    step.values ? read_line(each, step.values.data, step.values.format(), job.columns)
                : void(std::fill_n(each, job.columns, static_cast<float>(step.constant)));
    if (!std::all_of(each, each + job.columns,
                     [](float x) { return x != 0 && std::abs(x) < INFINITY; }))
      return false;
  }
  std::atomic<bool> is_done = true;
  parallel(plan, job.rows, job.work.cost, [&](int64_t first, int64_t last) {
    if (!run(job, factors.get<float>(), job.work.cost > plan.cache_bytes, first, last))
      is_done = false;
  });
  return is_done;
}

void quantize(const Plan& plan, const QuantizeKernel& job) {
  if (!try_rows(plan, job)) run_tiles(plan, job);
}

const Register<QuantizeKernel, quantize> registered;

}  // namespace
}  // namespace eaves::cpu
