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
constexpr int64_t kPart = 512;

EAVES_FN Wholes bits_of(V x) { return hn::BitCast(math::tag::i32, x.raw); }
EAVES_FN V from_bits(Wholes x) { return hn::BitCast(math::tag::f32, x); }
EAVES_FN Wholes whole(int x) { return hn::Set(math::tag::i32, x); }

// Coders take values that are not NaN to signed integers, whose low bits are the code.
template <int High>
struct Integers {
  static constexpr bool kIsPaired = High < 8;
  static EAVES_FN Wholes code(V x) {
    return nearest(at_most(kIsPaired ? at_least(x, V(-High - 1)) : x, V(High)));
  }
};

// Beside a number whose spacing is that of the levels, an addition rounds, and counts the steps.
template <int Fraction, int LeastExponent, int High, int Bits>
struct Floats {
  static constexpr bool kIsPaired = Bits == 4;
  static EAVES_FN Wholes code(V x) {
    constexpr int kLeast = (127 + LeastExponent) << 23;
    const V size = at_most(abs(x), V(High));
    const Wholes binade = hn::Max(hn::And(bits_of(size), whole(0x7F800000)), whole(kLeast));
    const Wholes beside = hn::Add(binade, whole((23 - Fraction) << 23));
    const Wholes steps = hn::Sub(bits_of(size + from_bits(beside)), beside);
    const Wholes sign = hn::And(hn::ShiftRight<31>(bits_of(x)), whole(-(1 << (Bits - 1))));
    return hn::Add(hn::Add(steps, sign),
                   hn::ShiftRight<23 - Fraction>(hn::Sub(binade, whole(kLeast))));
  }
};

// The largest magnitude. As integers, NaN is larger than all.
template <class S>
EAVES_FN float top_of(const S* x, int64_t count) {
  using Bits = std::conditional_t<sizeof(S) == 2, std::int16_t, std::int32_t>;
  const hn::ScalableTag<Bits> d;
  constexpr int64_t kEach = 4 * kLanes / sizeof(S);
  const auto size = [&](int64_t j) EAVES_INLINE {
    return hn::And(hn::LoadU(d, reinterpret_cast<const Bits*>(x) + j),
                   hn::Set(d, std::numeric_limits<Bits>::max()));
  };
  auto top = hn::Zero(d);
  for (int64_t j = 0; j < count; j += 2 * kEach)
    top = hn::Max(top, hn::Max(size(j), size(j + kEach)));
  Wholes words = hn::BitCast(math::tag::i32, top);
  if constexpr (sizeof(S) == 2)
    words = hn::Max(hn::And(words, whole(-65536)), hn::ShiftLeft<16>(words));
  return from_bits(words)
      .fold([](V a, V b) EAVES_INLINE { return from_bits(hn::Max(bits_of(a), bits_of(b))); })
      .first();
}

template <class Coder, class F>
EAVES_FN void encode(char* to, int64_t first, int64_t count, F value) {
  alignas(64) std::int8_t codes[kPart];
  auto* out = Coder::kIsPaired ? codes : reinterpret_cast<std::int8_t*>(to);
  for (int64_t j = 0; j < count; j += kUnit) {
    Wholes found[4];
    math::unrolled<4>(
        [&](auto k) EAVES_INLINE { found[k] = Coder::code(value(first + j + k * kLanes, k)); });
    store_bytes(out + j, found);
  }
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
  const int64_t columns = job.columns;
  const int64_t block = is_plain ? kPart : stage.block[0];
  const Scratch smoothed(factors != nullptr && !is_plain ? 4 * columns : 0, Scratch::uninitialised);
  const Scratch divisors(4 * ceil_div(columns, block));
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
    for (int64_t n = 0, j = 0; !is_plain && j < columns; ++n, j += block) {
      const int64_t count = std::min(block, columns - j);
      const float top = factors != nullptr ? top_of(u + j, count) : top_of(x + j, count);
      if (!(top < INFINITY)) return false;
      const auto grid = stage.grid_for<float>(top, 0);
      divisors.get<float>()[n] = grid.divisor;
      stage.put_scale(stage.scales.line(row) + n * stage.scales.stride[0], grid.stored);
    }
    const float* divisor = divisors.get<float>();
    for (int64_t j = 0, end = block; j < columns; j += kPart) {
      const int64_t count = std::min(kPart, columns - j);
      constexpr int kShare = Coder::kIsPaired ? 2 : 1;
      char* to = outlet.claim(stage.codes.values.line(row) + j / kShare, count / kShare);
      V by = 0;
      const auto divided = [&](V value, int64_t at, int k) EAVES_INLINE {
        if (k == 0 && at == end) end += block, ++divisor;
        if (k == 0) by = *divisor;
        return value / by;
      };
      if (is_plain) {
        if (!(top_of(x + j, count) < INFINITY)) return false;
        encode<Coder>(to, j, count, [&](int64_t at, int k) EAVES_INLINE {
          return multiplies ? load(at, k) * V::load(factors + at)
                            : load(at, k) / V::load(factors + at);
        });
      } else if (factors != nullptr) {
        encode<Coder>(to, j, count, [&](int64_t at, int k) EAVES_INLINE {
          return divided(V::load(u + at), at, k);
        });
      } else {
        encode<Coder>(to, j, count,
                      [&](int64_t at, int k) EAVES_INLINE { return divided(load(at, k), at, k); });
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
                          stage.block[0] % kUnit == 0 && stage.rounding == tiles::Rounding::even;
  return job.stages == 1 && !job.groups && job.batch.rank == 0 && !job.gate.is_on &&
         job.source.steps.count == 0 && (x.dtype == DType::bfloat16 || x.dtype == DType::float32) &&
         x.stride[0] == size_of(x.dtype) && stage.codes.values.stride[0] == 1 &&
         job.columns % kUnit == 0 &&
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
