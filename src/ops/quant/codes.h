// Argument checks for quantised values and their scales.
#pragma once

#include "ops/operator.h"
#include "skeleton/quantize.h"

namespace eaves {

/// What a quantiser stores. `columns` is the length of its rows.
Code code_named(DType dtype, const std::string& format, std::int64_t columns, Site site);

/// A stage with the code's levels.
tiles::Stage stage_for(Code code, tiles::Stage::Rule rule, Site site);

tiles::Rounding rounding_named(const std::string& name, Site site);

constexpr bool is_whole(Code code) {
  return kind_of(code.dtype) == 1 && code.packing != Packing::fp4;
}

/// Values of a floating dtype, float8, int8 or uint8, with at least `rank` axes.
Coding coding_of(const Tensor& x, const char* name, const std::string& format, int paired_axis,
                 int rank, Site site);

/// A 1-D list of integers, if it is given.
void require_list(const Tensor& x, const char* argument, Site site);

/// Matrices, as their terms see them.
struct Matrices {
  Dims shape;
  Device device;
  Site site;
  /// Of blocks, as rows and columns. Where they are zero, a term's values stand for equal runs.
  std::int64_t block[2] = {};
  /// The axis along which exponents stand for 32 values each, unless the block says otherwise.
  int inner_axis = 1;
  /// With groups, the axis that they split, and their number.
  int split_axis = -1;
  std::int64_t groups = 0;

  /// Takes `(rows, columns)`, or one size for the inner axis.
  Matrices with_block(const Dims& sizes, const char* argument) const;

  /// `x` broadcasts to the matrices, or has a value for each block. It may be left out.
  Term term(Op op, const Tensor& x, const char* name) const;

  /// A factor, of which uint8 values are exponents.
  Term scale(const Tensor& x, const char* name) const;

  /// With groups of rows, a matrix `x` has a row for each group.
  Term row_term(Op op, const Tensor& x, const char* name) const;
};

/// Those of `x`. With `offsets`, it is one matrix, whose rows are in groups.
Matrices grouped_matrices(const Coding& x, const Tensor& offsets, Site site);

/// `x` with at least two axes.
Tensor as_matrices(const Tensor& x);

/// Divides by `scale`, rounds to the code's levels, and adds `zero_point`. Nothing, without a
/// scale.
void add_quantizing(Terms& terms, const Matrices& like, Code code, const Tensor& scale,
                    const char* scale_name, const Tensor& zero_point = {},
                    const char* zero_name = nullptr);

}  // namespace eaves
