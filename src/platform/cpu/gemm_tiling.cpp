#include "platform/cpu/gemm_tiling.h"

#include "platform/cpu/library.h"
#include "platform/cpu/packed.h"
#include "platform/cpu/vector.h"

namespace eaves::cpu {

using namespace gemm_axes;

namespace {

// Up to here the register kernels measure faster than widening and packing `b`.
constexpr std::int64_t kMostThinRows = 48;
constexpr std::int64_t kFewestTurnedRows = 10;

// Such products may flush subnormals. A smaller one takes less time than describing it to the
// library.
bool is_large_in_bfloat16(const Plan& plan) {
  return plan.in[0].dtype == DType::bfloat16 && plan.in[1].dtype == DType::bfloat16 &&
         plan.count(0, kBatch) >= 1 << 21;
}

bool takes_pairs(const Plan& plan) {
  return is_large_in_bfloat16(plan) && PackedProduct::has_pairs();
}

bool runs_in_depth(const Operand& x, GemmAxis other) {
  return std::abs(x.stride[kDepth]) < std::abs(x.stride[other]);
}

// With AVX2 it reads the float32 operands of a small result where they lie: at half speed, if the
// steps in depth fall into the same cache sets.
bool thrashes_library(const Plan& plan) {
  if (kLanes != 8) return false;
  const auto rows = static_cast<double>(plan.shape[kRows]);
  const auto columns = static_cast<double>(plan.shape[kColumns]);
  const auto collides = [](const Operand& x) {
    return x.dtype == DType::float32 && x.stride[kDepth] % 2048 == 0;
  };
  return 1 / rows + 1 / columns >= 0.0038 && (collides(plan.in[0]) || collides(plan.in[1]));
}

bool suits_library(const Plan& plan) {
  const Operand& a = plan.in[0];
  const Operand& b = plan.in[1];
  // The library packs all of a weight before it starts.
  if (takes_pairs(plan) && runs_in_depth(a, kRows) && runs_in_depth(b, kColumns)) return false;
  if (thrashes_library(plan)) return false;
  const bool takes = is_large_in_bfloat16(plan)
                         ? has_bfloat16_products()
                         : a.dtype == DType::float32 && b.dtype == a.dtype && has_library();
  return takes && (has_rows(plan, a, kRows, kDepth) || has_rows(plan, a, kDepth, kRows)) &&
         (has_rows(plan, b, kDepth, kColumns) || has_rows(plan, b, kColumns, kDepth));
}

}  // namespace

bool has_rows(const Plan& plan, const Operand& x, GemmAxis down, GemmAxis along) {
  return x.stride[along] == size_of(x.dtype) &&
         x.stride[down] >= plan.shape[along] * x.stride[along];
}

// Packing has to transpose columns that run in depth, but not rows, which it also fetches while it
// multiplies. So a large weight does better as the rows.
bool is_better_turned(const Plan& plan) {
  return plan.compute == DType::float32 && plan.shape[kRows] >= kFewestTurnedRows &&
         plan.shape[kColumns] > std::max(plan.shape[kRows], 4 * kMostThinRows) &&
         plan.shape[kDepth] >= 256 && runs_in_depth(plan.in[1], kColumns) && !suits_library(plan);
}

Plan turned(Plan plan) {
  std::swap(plan.shape[kRows], plan.shape[kColumns]);
  std::swap(plan.in[0], plan.in[1]);
  const auto turn = [](Operand& x) { std::swap(x.stride[kRows], x.stride[kColumns]); };
  std::for_each(plan.in, plan.in + plan.inputs, turn);
  turn(plan.out[0]);
  return plan;
}

GemmTiling::GemmTiling(const Plan& plan) : pairs(takes_pairs(plan)) {
  method = runs_in_depth(plan.in[1], kColumns) || plan.shape[kColumns] == 1 ? dots : mixes;
  if (plan.shape[kRows] > kMostThinRows && plan.compute == DType::float32) {
    method = suits_library(plan) ? library : packs;
  }
  const auto even = [&](GemmAxis axis, std::int64_t most, std::int64_t unit) {
    const std::int64_t size = plan.shape[axis];
    return std::min(size, round_up(ceil_div(size, ceil_div(size, most)), unit));
  };
  const bool large = method == library || method == packs;
  rows = large ? even(kRows, 1056, PackedProduct::kRows) : even(kRows, kMostThinRows, 4);
  if (large) {
    // Smaller tiles pack their operands more often, but the threads need equal shares of them.
    const std::int64_t widest = plan.out[0].dtype == DType::float32 ? 2048 : 1024;
    columns = even(kColumns, method == packs ? PackedProduct::kMostColumns : widest, 32);
    depth = even(kDepth, method == packs ? PackedProduct::kWords * (pairs ? 2 : 1) : 2048, 16);
    const std::int64_t team = team_size(plan);
    const auto is_uneven = [&] { return tasks(plan) % team != 0 && tasks(plan) < 8 * team; };
    std::int64_t counts[] = {across(plan), ceil_div(plan.shape[kRows], rows)};
    while (is_uneven() && std::max(rows, columns) > 96) {
      if (columns >= rows) {
        columns = round_up(ceil_div(plan.shape[kColumns], ++counts[kColumns]), 32);
      } else {
        rows = round_up(ceil_div(plan.shape[kRows], ++counts[kRows]), PackedProduct::kRows);
      }
    }
  } else if (method == dots) {
    columns = even(kColumns, 256, 16);
    depth = even(kDepth, std::max<std::int64_t>(8192 / rows, 256), 16);
  } else {
    const std::int64_t share = ceil_div(plan.shape[kColumns], team_size(plan));
    columns =
        even(kColumns, std::max<std::int64_t>(std::min<std::int64_t>(8192 / rows, share), 512), 64);
    depth = even(kDepth, 256, 16);
  }
}

}  // namespace eaves::cpu
