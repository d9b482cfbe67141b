// How a product is cut into tiles, and what multiplies them.
#pragma once

#include "platform/cpu/parallel.h"

namespace eaves::cpu {

namespace gemm_axes {
enum GemmAxis { kColumns, kRows, kDepth, kBatch };
}

/// Whether `x` has contiguous rows that do not overlap.
bool has_rows(const Plan& plan, const Operand& x, gemm_axes::GemmAxis down,
              gemm_axes::GemmAxis along);

/// Whether turned() would be faster.
bool is_better_turned(const Plan& plan);

/// The transposed product, into the transposed result.
Plan turned(Plan plan);

struct GemmTiling {
  /// Large products go to the library or are packed here. Those of few rows are bound by reading
  /// `b`, so they read it where it lies: as dot products, or as a mix of its rows.
  enum Method { library, packs, dots, mixes };

  explicit GemmTiling(const Plan& plan);

  std::int64_t across(const Plan& plan) const {
    return ceil_div(plan.shape[gemm_axes::kColumns], columns);
  }
  std::int64_t tiles(const Plan& plan) const {
    return across(plan) * ceil_div(plan.shape[gemm_axes::kRows], rows);
  }
  std::int64_t tasks(const Plan& plan) const {
    return tiles(plan) * plan.count(gemm_axes::kBatch, plan.rank);
  }

  Method method;
  bool pairs;  ///< See packed.h.
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
};

}  // namespace eaves::cpu
