// Products with int8 and int4 weights, which are widened a few rows at a time, within the L1 cache.
#include "platform/cpu/parallel.h"
#include "platform/cpu/products.h"
#include "platform/cpu/transfer.h"
#include "platform/cpu/weight_only_row.h"
#include "platform/register.h"

namespace eaves::cpu {
namespace {

namespace hn = math::hn;
using products::kVectors;

constexpr std::int64_t kRows = 64;
constexpr std::int64_t kColumns = 64;
constexpr std::int64_t kDepth = 1024;
constexpr std::int64_t kUnit = WeightOnlyKernel::kUnit;
constexpr std::int64_t kSpare = kTileSlack / sizeof(float);

const hn::ScalableTag<float> floats;

// Calls f(i, values) for each vector of a unit, or if it is packed, f(i, evens, odds).
template <bool Packed, class F>
EAVES_FN void unpack(const char* unit, F f) {
  const hn::RebindToSigned<decltype(floats)> integers;
  const hn::Rebind<std::int8_t, decltype(floats)> bytes;
  math::unrolled<(Packed ? kUnit / 2 : kUnit) / kLanes>([&](int n) EAVES_INLINE {
    const int i = n * kLanes;
    const auto x =
        hn::PromoteTo(integers, hn::LoadU(bytes, reinterpret_cast<const std::int8_t*>(unit) + i));
    if constexpr (Packed) {
      f(2 * i, hn::ConvertTo(floats, hn::ShiftRight<28>(hn::ShiftLeft<28>(x))),
        hn::ConvertTo(floats, hn::ShiftRight<4>(x)));
    } else {
      f(i, hn::ConvertTo(floats, x));
    }
  });
}

void read_run(float* to, const Operand& x, std::int64_t at, std::int64_t count, std::int64_t step) {
  if (x.data == nullptr) return void(std::fill_n(to, count, 0.0F));
  gather_for(x.dtype, DType::float32)(reinterpret_cast<char*>(to), x.data + at,
                                      {1, count, 0, step, false});
}

// Scales or offsets in float32. A row has few, so they are read many rows at a time if they can be.
class Factors {
 public:
  Factors(const Operand& x, std::int64_t per_row, std::int64_t end_row)
      : x_(x), per_row_(per_row), end_(end_row * per_row) {}

  const float* at(std::int64_t row, std::int64_t group, std::int64_t count) {
    static constexpr float kZeros[kDepth / kUnit] = {};
    if (x_.data == nullptr) return kZeros;
    const std::int64_t place = row * per_row_ + group;
    if (place < first_ || place + count > first_ + held_) {
      first_ = place;
      held_ = x_.stride[0] == per_row_ * x_.stride[1] ? std::min(kHeld, end_ - place) : count;
      read_run(values_, x_, row * x_.stride[0] + group * x_.stride[1], held_, x_.stride[1]);
    }
    return values_ + (place - first_);
  }

 private:
  static constexpr std::int64_t kHeld = 1024;
  alignas(64) float values_[kHeld + kSpare];
  const Operand& x_;
  std::int64_t per_row_;
  std::int64_t end_;
  std::int64_t first_ = 0;
  std::int64_t held_ = 0;
};

struct Weight {
  const Operand& values;
  std::int64_t group;
  float sign;
  Factors scales;
  Factors offsets;
};

// `depth` values of the weight's row `row`, from `first` on. `depth` is at most kDepth.
struct Run {
  std::int64_t row;
  std::int64_t first;
  std::int64_t depth;
};

// Calls f(unit, place in the run, scale, offset).
template <bool Packed, class F>
EAVES_FN void for_each_unit(Weight& weight, const Run run, F f) {
  const std::int64_t group = weight.group;
  const std::int64_t first_group = run.first / group;
  const std::int64_t groups = (run.first + run.depth - 1) / group - first_group + 1;
  const float* scales = weight.scales.at(run.row, first_group, groups);
  const float* offsets = weight.offsets.at(run.row, first_group, groups);
  const char* unit =
      weight.values.data + run.row * weight.values.stride[0] + run.first / (Packed + 1);
  std::int64_t group_end = (first_group + 1) * group - run.first;
  for (std::int64_t g = 0, at = 0; at < run.depth; at += kUnit, unit += kUnit / (Packed + 1)) {
    if (at == group_end) ++g, group_end += group;
    prefetch<1>(unit);
    f(unit, at, hn::Set(floats, scales[g]), hn::Set(floats, weight.sign * offsets[g]));
  }
}

template <bool Packed>
void widen(float* to, Weight& weight, const Run& run) {
  const auto one = [&](const char* unit, std::int64_t at, auto scale, auto offset) EAVES_INLINE {
    unpack<Packed>(unit, [&](int i, auto... w) EAVES_INLINE {
      if constexpr (Packed) {
        hn::StoreInterleaved2((w + offset) * scale..., floats, to + at + i);
      } else {
        hn::StoreU((w + offset) * scale..., floats, to + at + i);
      }
    });
  };
  for_each_unit<Packed>(weight, run, one);
}

template <bool Packed>
void multiply_tile(const Plan& plan, const WeightOnlyKernel& job, std::int64_t top,
                   std::int64_t left) {
  const Operand& x = plan.in[0];
  const Operand& bias = plan.in[4];
  const Operand& y = plan.out[0];
  const std::int64_t rows = std::min(kRows, plan.shape[0] - top);
  const std::int64_t columns = std::min(kColumns, plan.shape[1] - left);
  alignas(64) float sums[kRows * kColumns + kSpare];
  alignas(64) float wide[kVectors][kDepth + 16];
  read_run(sums, bias, bias.data == nullptr ? 0 : left * bias.stride[0], columns, bias.stride[0]);
  for (std::int64_t i = 1; i < rows; ++i) std::copy_n(sums, columns, sums + i * kColumns);

  const std::int64_t per_row = plan.shape[2] / job.group;
  Weight weight = {plan.in[1], job.group, job.sign, Factors(plan.in[2], per_row, left + columns),
                   Factors(plan.in[3], per_row, left + columns)};
  for (std::int64_t j = 0; j < columns; j += kVectors) {
    const std::int64_t count = std::min<std::int64_t>(kVectors, columns - j);
    for (std::int64_t k = 0; k < plan.shape[2]; k += kDepth) {
      const std::int64_t depth = std::min(kDepth, plan.shape[2] - k);
      const Matrix<float> a = {reinterpret_cast<float*>(x.data + top * x.stride[0]) + k,
                               x.stride[0] / 4};
      for (int n = 0; n < count; ++n) widen<Packed>(wide[n], weight, {left + j + n, k, depth});
      multiply_rows<FineLanes>(Matrix<float>{sums + j, kColumns}, a,
                               Matrix<float>{wide[0], kDepth + 16}, {rows, count, depth});
    }
  }

  const Scatter scatter = scatter_for(y.dtype, DType::float32);
  for (std::int64_t i = 0; i < rows; ++i) {
    scatter(y.data + (top + i) * y.stride[0] + left * y.stride[1],
            reinterpret_cast<char*>(sums + i * kColumns), {1, columns, 0, y.stride[1], false});
  }
}

void multiply_all(const Plan& plan, const WeightOnlyKernel& job, const float* codes) {
  if (plan.shape[0] == 1 && try_weight_only_row(plan, job, codes)) return;
  const std::int64_t across = ceil_div(plan.shape[1], kColumns);
  const std::int64_t tasks = across * ceil_div(plan.shape[0], kRows);
  const auto tile = plan.in[1].dtype == DType::uint8 ? multiply_tile<true> : multiply_tile<false>;
  const std::int64_t work = plan.shape[1] * plan.shape[2] * ceil_div(plan.shape[0], 4);
  parallel(plan, tasks, work, [&](std::int64_t first, std::int64_t last) {
    for (std::int64_t task = first; task < last; ++task) {
      tile(plan, job, task / across * kRows, task % across * kColumns);
    }
  });
}

void weight_only(const Plan& plan, const WeightOnlyKernel& job) {
  const auto* scales = reinterpret_cast<const float*>(plan.in[5].data);
  if (scales == nullptr) return multiply_all(plan, job, nullptr);
  const auto* codes = reinterpret_cast<const float*>(plan.in[0].data);
  const std::int64_t count = plan.shape[0] * plan.shape[2];
  const Scratch x(count * 4, Scratch::uninitialised);
  for (std::int64_t first = 0; first < count; first += job.group, ++scales) {
    for (std::int64_t i = first; i < first + job.group; i += kLanes)
      (FineLanes::load(codes + i) * *scales).store(x.get<float>() + i);
  }
  Plan scaled = plan;
  scaled.in[0].data = x.get();
  multiply_all(scaled, job, codes);
}

const Register<WeightOnlyKernel, weight_only> registered;

}  // namespace
}  // namespace eaves::cpu
