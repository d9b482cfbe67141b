// Products with int8 and int4 weights, which are widened a few rows at a time, within the L1 cache.
#include "platform/cpu/parallel.h"
#include "platform/cpu/products.h"
#include "platform/cpu/transfer.h"
#include "platform/optional_jobs.h"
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

template <bool Packed>
EAVES_FN void widen_unit(float* to, const char* from, float scale, float offset) {
  const hn::ScalableTag<float> floats;
  const hn::RebindToSigned<decltype(floats)> integers;
  const hn::Rebind<std::int8_t, decltype(floats)> bytes;
  const auto widened = [&](auto x) EAVES_INLINE {
    return (hn::ConvertTo(floats, x) + hn::Set(floats, offset)) * hn::Set(floats, scale);
  };
  for (int i = 0; i < (Packed ? kUnit / 2 : kUnit); i += kLanes) {
    const auto x =
        hn::PromoteTo(integers, hn::LoadU(bytes, reinterpret_cast<const std::int8_t*>(from) + i));
    if constexpr (Packed) {
      hn::StoreInterleaved2(widened(hn::ShiftRight<28>(hn::ShiftLeft<28>(x))),
                            widened(hn::ShiftRight<4>(x)), floats, to + 2 * i);
    } else {
      hn::StoreU(widened(x), floats, to + i);
    }
  }
}

void read_run(float* to, const Operand& x, std::int64_t at, std::int64_t count, std::int64_t step) {
  if (x.data == nullptr) return void(std::fill_n(to, count, 0.0F));
  gather_for(x.dtype, DType::float32)(reinterpret_cast<char*>(to), x.data + at,
                                      {1, count, 0, step, false});
}

// `depth` values of the weight's row `row`, from `first` on.
template <bool Packed>
void widen_row(float* to, const Plan& plan, std::int64_t group, std::int64_t row,
               std::int64_t first, std::int64_t depth) {
  const std::int64_t first_group = first / group;
  const std::int64_t groups = (first + depth - 1) / group - first_group + 1;
  alignas(64) float factors[2][kDepth / kUnit + kSpare];
  for (const int k : {0, 1}) {
    const Operand& x = plan.in[2 + k];
    const std::int64_t at = x.data == nullptr ? 0 : row * x.stride[0] + first_group * x.stride[1];
    read_run(factors[k], x, at, groups, x.stride[1]);
  }
  const char* from = plan.in[1].data + row * plan.in[1].stride[0];
  for (std::int64_t g = 0, at = first; g < groups; ++g) {
    for (; at < std::min(first + depth, (first_group + g + 1) * group); at += kUnit) {
      const char* unit = from + (Packed ? at / 2 : at);
      prefetch<1>(unit);
      widen_unit<Packed>(to + (at - first), unit, factors[0][g], factors[1][g]);
    }
  }
}

template <bool Packed>
void multiply_tile(const Plan& plan, std::int64_t group, std::int64_t top, std::int64_t left) {
  const Operand& x = plan.in[0];
  const Operand& bias = plan.in[4];
  const Operand& y = plan.out[0];
  const std::int64_t rows = std::min(kRows, plan.shape[0] - top);
  const std::int64_t columns = std::min(kColumns, plan.shape[1] - left);
  alignas(64) float sums[kRows * kColumns + kSpare];
  alignas(64) float wide[kVectors][kDepth + 16];
  read_run(sums, bias, bias.data == nullptr ? 0 : left * bias.stride[0], columns, bias.stride[0]);
  for (std::int64_t i = 1; i < rows; ++i) std::copy_n(sums, columns, sums + i * kColumns);

  for (std::int64_t j = 0; j < columns; j += kVectors) {
    const std::int64_t count = std::min<std::int64_t>(kVectors, columns - j);
    for (std::int64_t k = 0; k < plan.shape[2]; k += kDepth) {
      const std::int64_t depth = std::min(kDepth, plan.shape[2] - k);
      for (int n = 0; n < count; ++n) {
        widen_row<Packed>(wide[n], plan, group, left + j + n, k, depth);
      }
      const Matrix<float> a = {reinterpret_cast<float*>(x.data + top * x.stride[0]) + k,
                               x.stride[0] / 4};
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

void weight_only(const Plan& plan, const WeightOnlyKernel& job) {
  const std::int64_t across = ceil_div(plan.shape[1], kColumns);
  const std::int64_t tasks = across * ceil_div(plan.shape[0], kRows);
  const auto tile = plan.in[1].dtype == DType::uint8 ? multiply_tile<true> : multiply_tile<false>;
  const std::int64_t work = plan.shape[1] * plan.shape[2] * ceil_div(plan.shape[0], 4);
  parallel(plan, tasks, work, [&](std::int64_t first, std::int64_t last) {
    for (std::int64_t task = first; task < last; ++task) {
      tile(plan, job.group, task / across * kRows, task % across * kColumns);
    }
  });
}

const Register<WeightOnlyKernel, weight_only> registered;

}  // namespace
}  // namespace eaves::cpu
