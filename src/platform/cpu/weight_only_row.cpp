#include "platform/cpu/weight_only_row.h"

#include <numeric>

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

// The row, in units that are scaled once. Each has the sum of its values in each lane.
//
// An int4 is converted where it lies in its lane, as a number from 0 to 15 times a power of 16. The
// row's values are put in that order, and divided by that power.
struct Row {
  Row(const float* x, int64_t depth, int64_t size, bool packed)
      : unit(size), values(depth * 4), sums(depth / size * kLanes * 4) {
    for (int64_t first = 0; first < depth; first += unit) {
      float* to = values.get<float>() + first;
      V sum = 0;
      for (int64_t j = 0; j < unit / kLanes; ++j, to += kLanes) {
        for (int64_t lane = 0; lane < kLanes; ++lane)
          to[lane] = x[first + (packed ? lane * kWord + j : j * kLanes + lane)];
        sum = sum + V::load(to);
        if (packed && j + 1 < kWord)
          (V::load(to) * V(1.0F / static_cast<float>(1 << 4 * j))).store(to);
      }
      sum.store(sums.get<float>() + first / unit * kLanes);
    }
  }

  int64_t unit;
  Scratch values;
  Scratch sums;
};

// Some rows of the weight, with their scales and offsets in float32.
template <int Count>
struct Lines {
  const char* weights[Count];
  const float* scales[Count];
  const float* offsets[Count];
};

// `Split` units have several groups, side by side in their lanes.
template <bool Packed, bool Split, bool Shifts, int Count>
void dot(float* to, int64_t gap, const Row& row, const Lines<Count> lines, const Plan& plan,
         const WeightOnlyKernel& job) {
  const int64_t unit = Packed ? kWord * kLanes : row.unit;
  std::int32_t owners[kLanes];
  for (int64_t lane = 0; lane < kLanes; ++lane)
    owners[lane] = static_cast<int>(lane * kWord / job.group);
  const auto owner = hn::SetTableIndices(math::tag::f32, owners);
  const auto spread = [&](const float* p) EAVES_INLINE {
    return Split ? V(hn::TableLookupLanes(V::load(p).raw, owner)) : V(*p);
  };
  const V sign = job.sign;
  const int64_t groups_each = Split ? unit / job.group : 1;
  const int64_t units_each = Split ? 1 : job.group / unit;
  const float* x = row.values.get<float>();
  const float* lane_sums = row.sums.get<float>();
  const auto each = [](auto f) EAVES_INLINE { math::unrolled<Count>(f); };
  V totals[Count];
  each([&](auto n) EAVES_INLINE { totals[n] = 0; });
  for (int64_t at = 0, group = 0, left = units_each, depth = plan.shape[2]; at < depth;
       at += unit, lane_sums += kLanes) {
    V sums[Count];
    each([&](auto n) EAVES_INLINE {
      const V shift = Packed ? -8 : 0;
      sums[n] = Shifts || Packed
                    ? (Shifts ? mul_add(spread(lines.offsets[n] + group), sign, shift) : shift) *
                          V::load(lane_sums)
                    : V(0);
    });
    if constexpr (Packed) {
      const auto u32 = math::tag::u32;
      decltype(hn::Zero(u32)) words[Count];
      each([&](auto n) EAVES_INLINE {
        const char* p = lines.weights[n] + at / 2;
        prefetch<1>(p, kAhead);
        words[n] = hn::Xor(hn::LoadU(u32, reinterpret_cast<const std::uint32_t*>(p)),
                           hn::Set(u32, 0x88888888));
      });
      // The lines take turns, since each one's sum waits for its last product.
      math::unrolled<kWord>([&](auto j) EAVES_INLINE {
        const V value = V::load(x + at + j * kLanes);
        each([&](auto n) EAVES_INLINE {
          const auto field = j + 1 < kWord ? hn::And(words[n], hn::Set(u32, 15U << 4 * j))
                                           : hn::ShiftRight<28>(words[n]);
          const V weight = hn::ConvertTo(math::tag::f32, hn::BitCast(math::tag::i32, field));
          sums[n] = mul_add(weight, value, sums[n]);
        });
      });
    } else {
      for (int64_t k = at; k < at + unit; k += WeightOnlyKernel::kUnit) {
        each([&](auto n) EAVES_INLINE { prefetch<1>(lines.weights[n] + k, kAhead); });
        math::unrolled<WeightOnlyKernel::kUnit / kLanes>([&](auto j) EAVES_INLINE {
          const V value = V::load(x + k + j * kLanes);
          each([&](auto n) EAVES_INLINE {
            const auto* p = reinterpret_cast<const std::int8_t*>(lines.weights[n]) + k + j * kLanes;
            sums[n] = mul_add(load_bytes(p), value, sums[n]);
          });
        });
      }
    }
    each([&](auto n) EAVES_INLINE {
      totals[n] = mul_add(sums[n], spread(lines.scales[n] + group), totals[n]);
    });
    if (--left == 0) left = units_each, group += groups_each;
  }
  each([&](auto n)
           EAVES_INLINE { to[n * gap] += totals[n].fold([](V a, V b) { return a + b; }).first(); });
}

template <bool Packed, bool Split, bool Shifts>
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
    // Lines that are taken together lie far apart, so that each continues a run of memory.
    const int64_t gap = ceil_div(columns, kAbreast);
    for (int64_t j = 0; j < gap; ++j) {
      Lines<kAbreast> lines;
      for (int n = 0; n < kAbreast; ++n) {
        const int64_t own = std::min(j + n * gap, columns - 1);
        lines.weights[n] = plan.in[1].data + (left + own) * plan.in[1].stride[0];
        lines.scales[n] = scales + own * groups;
        lines.offsets[n] = offsets + own * groups;
      }
      dot<Packed, Split, Shifts>(sums + j, gap, row, lines, plan, job);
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

}  // namespace

bool try_weight_only_row(const Plan& plan, const WeightOnlyKernel& job) {
  const bool packed = plan.in[1].dtype == DType::uint8;
  const bool shifts = plan.in[3].data != nullptr;
  const int64_t depth = plan.shape[2];
  const int64_t unit = packed ? kWord * kLanes : std::gcd<int64_t>(job.group, 256);
  const bool splits = job.group % unit != 0;
  const auto* x = reinterpret_cast<const float*>(plan.in[0].data);
  if (depth % unit != 0 || (splits && unit % job.group != 0) || !are_moderate(x, depth))
    return false;
  const Row row(x, depth, unit, packed);
  auto* run = shifts ? multiply<false, false, true> : multiply<false, false, false>;
  if (packed && splits) run = shifts ? multiply<true, true, true> : multiply<true, true, false>;
  if (packed && !splits) run = shifts ? multiply<true, false, true> : multiply<true, false, false>;
  parallel(plan, ceil_div(plan.shape[1], kColumns), plan.shape[1] * depth / 2,
           [&](int64_t first, int64_t last) { run(plan, job, row, first, last); });
  return true;
}

}  // namespace eaves::cpu
