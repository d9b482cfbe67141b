// The product of large matrices that have to be widened anyway, or of few rows and a large weight.
// The library's own packing would cost a third of either. Operands are packed in the order that the
// registers want, as words: a float32, or two bfloat16 that are neighbours in depth.
#pragma once

#include "platform/cpu/products.h"
#include "platform/cpu/transfer.h"

namespace eaves::cpu {

/// An operand from the corner of a tile on. Its index is `a`'s row or `b`'s column.
struct Factor {
  const char* data;
  DType dtype;
  std::int64_t index_step;  ///< In bytes.
  std::int64_t depth_step;

  bool runs_in_depth() const { return std::abs(depth_step) <= std::abs(index_step); }
  Factor from(std::int64_t index) const {
    return {data + index * index_step, dtype, index_step, depth_step};
  }
};

class PackedProduct {
 public:
  static constexpr int kRows = kLanes == 16 ? 12 : 6;
  static constexpr int kColumns = 2 * kLanes;

  /// The most words of depth, and columns, at once. Rows of `a` then stay in L1, and `b` in L2.
  static constexpr int kWords = kLanes == 16 ? 384 : 256;
  static constexpr int kMostColumns = kLanes == 16 ? 512 : 256;

  /// Whether the CPU multiplies pairs at twice the rate of float32. Subnormals then count as zero.
  static bool has_pairs();

  PackedProduct(bool pairs, std::int64_t most_columns);

  /// c += a @ b. `c` has room for whole blocks of kRows and kColumns.
  void add(Matrix<float> c, Factor a, Factor b, const ProductSize& size);

 private:
  void read_in_depth(float* to, Factor x, std::int64_t count) const;
  void read_across(float* to, Factor x, std::int64_t count, std::int64_t word) const;
  void pack_rows(Factor a, std::int64_t rows);
  void pack_columns(Factor b, std::int64_t columns);
  void foresee(Factor a, std::int64_t rows);

  bool pairs_;
  std::int64_t depth_ = 0;
  std::int64_t words_ = 0;
  Scratch left_;
  Scratch right_;
  Scratch spare_;
  Forecast forecast_;
};

}  // namespace eaves::cpu
