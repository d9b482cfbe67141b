#include "platform/cpu/weight_only_row.h"

#include <numeric>
#include <vector>

#include "math/pack.h"
#include "platform/cpu/parallel.h"
#include "platform/cpu/tile_lines.h"
#include "platform/cpu/transfer.h"

namespace eaves::cpu {
namespace {

namespace hn = math::hn;
using std::int64_t;
using V = FineLanes;

constexpr int64_t kWord = 8;  // The int4 in a lane.
constexpr int64_t kColumns = 64;
constexpr int64_t kAhead = 1024;

enum class Form { int8, int4, int4_by_bytes };

// Some of the row, which is scaled once.
struct Unit {
  int64_t first;
  int64_t group;
  std::int32_t owners[kLanes];  // Each lane's scale, as bytes of the four from that group on.
  float sums[kLanes];           // Of its values in each lane.
};

// An int4 is multiplied where it lies in its lane, as a number from 0 to 15 times a power of 16.
// The row's values are put in that order, and divided by that power. Bytes are first multiplied by
// 256. The last unit may step back, and has zeros for what another has.
struct Row {
  Row(const float* x, int64_t depth, int64_t group, int64_t unit_size, Form form)
      : size(unit_size), values(round_up(depth, size) * 4), units(ceil_div(depth, size)) {
    int64_t done = 0;
    for (Unit& unit : units) {
      unit.first = std::min(done, depth - size);
      unit.group = unit.first / group;
      const int64_t skipped = done - unit.first;
      const float* from = x + unit.first;
      float* floats = values.get<float>() + done;
      auto* shorts = values.get<std::int16_t>() + done;
      for (int64_t i = 0; i < size && form == Form::int8; ++i)
        unit.sums[i % kLanes] += floats[i] = from[i];
      for (int64_t lane = 0; lane < kLanes && form != Form::int8; ++lane) {
        const int64_t owner = (unit.first + lane * kWord) / group - unit.group;
        unit.owners[lane] = static_cast<int>(0x03020100 + 0x04040404 * owner);
        math::unrolled<kWord>([&](int j) EAVES_INLINE {
          const float value = lane * kWord < skipped ? 0 : from[lane * kWord + j];
          unit.sums[lane] += value;
          if (form == Form::int4) {
            floats[j * kLanes + lane] = value / static_cast<float>(1 << 4 * (j % 7));
          } else {
            shorts[(j % 4 * kLanes + lane) * 2 + j / 4] =
                static_cast<std::int16_t>(static_cast<int>(value) * (256 >> 4 * (j % 4 % 3)));
          }
        });
      }
      done += size;
    }
  }

  int64_t size;
  Scratch values;
  std::vector<Unit> units;
};

// Some rows of the weight, with their scales and offsets in float32.
template <int Count>
struct Lines {
  const char* weights[Count];
  const float* scales[Count];
  const float* offsets[Count];
};

// From 0 to 15, for -8 to 7.
EAVES_FN auto load_words(const char* p) {
  const auto u32 = math::tag::u32;
  prefetch<1>(p, kAhead);
  return hn::Xor(hn::LoadU(u32, reinterpret_cast<const std::uint32_t*>(p)),
                 hn::Set(u32, 0x88888888));
}

template <int Count>
EAVES_FN void add_int8(V (&sums)[Count], const float* x, const Lines<Count>& lines, int64_t first,
                       int64_t size) {
  for (int64_t k = 0; k < size; k += WeightOnlyKernel::kUnit) {
    math::unrolled<Count>([&](auto n)
                              EAVES_INLINE { prefetch<1>(lines.weights[n] + first + k, kAhead); });
    math::unrolled<WeightOnlyKernel::kUnit / kLanes>([&](auto j) EAVES_INLINE {
      const V value = V::load(x + k + j * kLanes);
      math::unrolled<Count>([&](auto n) EAVES_INLINE {
        const auto* p = reinterpret_cast<const std::int8_t*>(lines.weights[n]) + first;
        sums[n] = mul_add(load_bytes(p + k + j * kLanes), value, sums[n]);
      });
    });
  }
}

template <int Count>
EAVES_FN void add_int4(V (&sums)[Count], const float* x, const Lines<Count>& lines, int64_t first) {
  decltype(load_words(nullptr)) words[Count];
  math::unrolled<Count>(
      [&](auto n) EAVES_INLINE { words[n] = load_words(lines.weights[n] + (first >> 1)); });
  // The lines take turns, since each one's sum waits for its last product.
  math::unrolled<kWord>([&](auto j) EAVES_INLINE {
    const V value = V::load(x + j * kLanes);
    math::unrolled<Count>([&](auto n) EAVES_INLINE {
      const auto field = j + 1 < kWord ? hn::And(words[n], hn::Set(math::tag::u32, 15U << 4 * j))
                                       : hn::ShiftRight<28>(words[n]);
      const V weight = hn::ConvertTo(math::tag::f32, hn::BitCast(math::tag::i32, field));
      sums[n] = mul_add(weight, value, sums[n]);
    });
  });
}

// Exact. Where a target mixes up the lanes of these products, a unit has only one group.
EAVES_FN V byte_products(const std::int16_t* x, const char* weights, Wholes start) {
  const hn::ScalableTag<std::int16_t> shorts;
  const auto halves = hn::BitCast(math::tag::u16, load_words(weights));
  Wholes other = hn::Zero(math::tag::i32);
  math::unrolled<4>([&](auto j) EAVES_INLINE {
    const auto field = j < 3 ? hn::And(halves, hn::Set(math::tag::u16, 15U << 4 * (j % 3)))
                             : hn::ShiftRight<12>(halves);
    start = hn::ReorderWidenMulAccumulate(math::tag::i32, hn::BitCast(shorts, field),
                                          hn::LoadU(shorts, x + j * 2 * kLanes), start, other);
  });
  return hn::ConvertTo(math::tag::f32, hn::Add(start, other));
}

// `Split` units have several groups, side by side in their lanes.
template <Form F, bool Split, bool Shifts, int Count>
void dot(float* to, int64_t gap, const Row& row, const Lines<Count> lines, float sign) {
  const int64_t size = F == Form::int8 ? row.size : kWord * kLanes;
  const auto each = [](auto f) EAVES_INLINE { math::unrolled<Count>(f); };
  const char* x = row.values.get();
  V totals[Count];
  each([&](auto n) EAVES_INLINE { totals[n] = 0; });
  for (const Unit& unit : row.units) {
    const Wholes owner = hn::LoadU(math::tag::i32, unit.owners);
    const auto spread = [&](const float* p) EAVES_INLINE {
      if constexpr (!Split) return V(p[unit.group]);
      const auto four = hn::BitCast(math::tag::i32, hn::LoadDup128(math::tag::f32, p + unit.group));
      return V(hn::BitCast(math::tag::f32, hn::TableLookupBytes(four, owner)));
    };
    V sums[Count];
    each([&](auto n) EAVES_INLINE {
      const V shift = F == Form::int8 ? 0 : -8;
      if constexpr (F == Form::int4_by_bytes) {
        sums[n] = byte_products(reinterpret_cast<const std::int16_t*>(x),
                                lines.weights[n] + (unit.first >> 1),
                                nearest(V::load(unit.sums) * (256 * shift)));
      } else if constexpr (Shifts) {
        sums[n] = mul_add(spread(lines.offsets[n]), V(sign), shift) * V::load(unit.sums);
      } else {
        sums[n] = F == Form::int8 ? V(0) : shift * V::load(unit.sums);
      }
    });
    if constexpr (F == Form::int8)
      add_int8(sums, reinterpret_cast<const float*>(x), lines, unit.first, size);
    if constexpr (F == Form::int4)
      add_int4(sums, reinterpret_cast<const float*>(x), lines, unit.first);
    each([&](auto n)
             EAVES_INLINE { totals[n] = mul_add(sums[n], spread(lines.scales[n]), totals[n]); });
    x += size * (F == Form::int4_by_bytes ? 2 : 4);
  }
  each([&](auto n) EAVES_INLINE {
    const float total = totals[n].fold([](V a, V b) { return a + b; }).first();
    to[n * gap] += F == Form::int4_by_bytes ? total / 256 : total;
  });
}

template <Form F, bool Split, bool Shifts>
void multiply(const Plan& plan, const WeightOnlyKernel& job, const Row& row, int64_t first,
              int64_t last) {
  constexpr int kAbreast = 4;
  const int64_t groups = plan.shape[2] / job.group;
  const Scratch factors(2 * kColumns * groups * 4);
  float* const scales = factors.get<float>();
  float* const offsets = scales + kColumns * groups;
  const auto read = [](float* to, const Operand& x, int64_t at, const Block& block) {
    gather_for(x.dtype, DType::float32)(reinterpret_cast<char*>(to), x.data + at * x.stride[0],
                                        block);
  };
  const Operand& bias = plan.in[4];
  const Operand& y = plan.out[0];
  for (int64_t left = first * kColumns; left < std::min(last * kColumns, plan.shape[1]);
       left += kColumns) {
    const int64_t columns = std::min(kColumns, plan.shape[1] - left);
    alignas(64) float sums[kColumns + kTileSlack / 4] = {};
    if (bias.data != nullptr) read(sums, bias, left, {1, columns, 0, bias.stride[0], false});
    for (int k = 0; k < (Shifts ? 2 : 1); ++k) {
      const Operand& x = plan.in[2 + k];
      read(k == 0 ? scales : offsets, x, left, {columns, groups, x.stride[0], x.stride[1]});
    }
    for (int64_t j = 0; F == Form::int4_by_bytes && j < columns; ++j) {
      const auto* own = reinterpret_cast<const float*>(plan.in[5].data);
      for (int64_t g = 0; g < groups; ++g) scales[j * groups + g] *= own[g];
    }
    // Lines that are taken together lie far apart, so that each continues a run of memory.
    const int64_t gap = ceil_div(columns, kAbreast);
    for (int64_t j = 0; j < gap; ++j) {
      const Operand& next = plan.in[2];
      if (next.stride[1] == size_of(next.dtype))
        prefetch_run(next.data, (left + kColumns + j * kAbreast) * next.stride[0],
                     kAbreast * groups * next.stride[1]);
      Lines<kAbreast> lines;
      for (int n = 0; n < kAbreast; ++n) {
        const int64_t own = std::min(j + n * gap, columns - 1);
        lines.weights[n] = plan.in[1].data + (left + own) * plan.in[1].stride[0];
        lines.scales[n] = scales + own * groups;
        lines.offsets[n] = offsets + own * groups;
      }
      dot<F, Split, Shifts>(sums + j, gap, row, lines, job.sign);
    }
    scatter_for(y.dtype, DType::float32)(y.data + left * y.stride[1], reinterpret_cast<char*>(sums),
                                         {1, columns, 0, y.stride[1], false});
  }
}

// Others would underflow when divided, or leave NaN when offsets are taken from them.
bool are_moderate(const float* x, int64_t count) {
  int outside = 0;
  for (int64_t i = 0; i < count; ++i)
    outside |= static_cast<int>(!(std::abs(x[i]) < 0x1p90F)) |
               (static_cast<int>(std::abs(x[i]) < 0x1p-90F) & static_cast<int>(x[i] != 0));
  return outside == 0;
}

template <Form F, bool Shifts>
auto* multiply_for(bool splits) {
  return splits ? multiply<F, F != Form::int8, Shifts> : multiply<F, false, Shifts>;
}

}  // namespace

bool try_weight_only_row(const Plan& plan, const WeightOnlyKernel& job, const float* codes) {
  const bool packed = plan.in[1].dtype == DType::uint8;
  const bool shifts = plan.in[3].data != nullptr;
  const bool has_bytes = packed && !shifts && codes != nullptr;
  const auto* x = reinterpret_cast<const float*>(plan.in[0].data);
  const int64_t depth = plan.shape[2];
  const int64_t unit = packed ? kWord * kLanes : std::gcd<int64_t>(job.group, 256);
  const bool splits = job.group % unit != 0;
  if (depth < unit || !are_moderate(x, depth)) return false;
  const Row row(has_bytes ? codes : x, depth, job.group, unit,
                has_bytes ? Form::int4_by_bytes : (packed ? Form::int4 : Form::int8));
  auto* run = (shifts ? multiply_for<Form::int8, true> : multiply_for<Form::int8, false>)(splits);
  if (packed)
    run = (shifts ? multiply_for<Form::int4, true> : multiply_for<Form::int4, false>)(splits);
  if (has_bytes) run = multiply_for<Form::int4_by_bytes, false>(splits);
  parallel(plan, ceil_div(plan.shape[1], kColumns), plan.shape[1] * depth / 2,
           [&](int64_t first, int64_t last) { run(plan, job, row, first, last); });
  return true;
}

}  // namespace eaves::cpu
