// Products of quantised, grouped or sparse matrices: see docs/quantization.md. Weights are [in,
// out], with any strides, and four-bit values are paired along the inner axis. A scale has its
// operand's axes, with one value for each block. `offsets` are where groups end, or with `counts`,
// their sizes.
#pragma once

#include <optional>
#include <string>

#include "eaves/ops/foreach.h"
#include "eaves/ops/norm.h"
#include "eaves/tensor.h"

#pragma GCC visibility push(default)

namespace eaves {

struct ScaledMmOptions {
  std::string a_format = {};
  std::string b_format = {};
  Dims a_block = {};
  Dims b_block = {};
  Tensor a_scale2 = {};
  Tensor b_scale2 = {};
  std::int64_t coarse_block = 512;
  std::string activation = "none";
  Tensor addend = {};
  bool sum_batch = false;
  Tensor output_scale = {};
  std::optional<DType> dtype = {};
};

/// `activation((a * a_scale) @ (b * b_scale) + bias) + addend`, for int8, int4, float8 and fp4.
/// Integer sums are exact, and an integer `bias` joins them. Without scales they are int32, and
/// otherwise `dtype` is float32 by default. A quantised `dtype` is divided by `output_scale`. The
/// second scales stand for `coarse_block` inner values each. `sum_batch` adds up the batch.
Tensor scaled_mm(const Tensor& a, const Tensor& b, const Tensor& a_scale = {},
                 const Tensor& b_scale = {}, const Tensor& bias = {},
                 const ScaledMmOptions& options = {});

struct WeightOnlyOptions {
  std::string format = {};
  Dims block = {};
  Tensor output_scale = {};
  Tensor output_zero_point = {};
};

/// `x @ ((weight - zero_point) * scale) + bias`, widening a tile of the weight at a time.
/// With `output_scale` the result is quantised to int8. Only `x` and `bias` have derivatives.
Tensor weight_only_mm(const Tensor& x, const Tensor& weight, const Tensor& scale,
                      const Tensor& zero_point = {}, const Tensor& bias = {},
                      const WeightOnlyOptions& options = {});

struct GroupedMmOptions {
  bool counts = false;
  std::string split = "rows";
  std::string activation = "none";
  Tensor addend = {};
  Tensor x_scale = {};
  Tensor w_scale = {};
  Tensor w_zero_point = {};
  std::string x_format = {};
  std::string w_format = {};
  Dims x_block = {};
  Dims w_block = {};
  bool quantizes = false;
  Tensor smooth = {};
  std::optional<DType> dtype = {};
};

/// `activation(x[group] @ w[g] + bias[g])` for each group of rows, and zeros after the last.
/// `w` is `[groups, in, out]` or a list. With `split="inner"` it is one matrix, and result `g` is
/// `x[:, group] @ w[group] + addend[g]`. Scales are as in `scaled_mm`. If it `quantizes`, `x *
/// smooth` first becomes int8, by `x_scale` or else row by row. What is quantised has no
/// derivative.
Tensor grouped_mm(const Tensor& x, const Operands& w, const Tensor& offsets,
                  const Tensor& bias = {}, const GroupedMmOptions& options = {});

/// `xs[g] @ ws[g] + biases[g]` for matrices of any sizes.
Tensors grouped_mm_list(const Tensors& xs, const Tensors& ws, const Tensors& biases = {});

struct GroupedSwigluOptions {
  bool counts = false;
  Tensor bias = {};
  Tensor smooth = {};
  std::string x_format = {};
  std::string w_format = {};
  Dims x_block = {};
  Dims w_block = {};
  DType dtype = DType::int8;
  std::string format = {};
};

/// `swiglu_quant` of a quantised `grouped_mm`. Scratch: that product, in float32.
QuantizedRows grouped_mm_swiglu_quant(const Tensor& x, const Operands& w, const Tensor& offsets,
                                      const Tensor& x_scale, const Tensor& w_scale,
                                      const GroupedSwigluOptions& options = {});

struct GroupedUnpermuteOptions {
  bool counts = false;
  Tensor bias = {};
  Tensor x_scale = {};
  Tensor w_scale = {};
  std::string w_format = {};
  Dims w_block = {};
  Tensor shared = {};
  double shared_weight = 1.0;
  std::int64_t shared_start = 0;
  DType dtype = DType::float32;
};

/// Adds each row of a `grouped_mm`, times its weight, to row `token_index` of `tokens` rows.
/// `shared * shared_weight` is added from row `shared_start` on. It has no derivative. Scratch: the
/// product, in float32.
Tensor grouped_mm_unpermute(const Tensor& x, const Operands& w, const Tensor& offsets,
                            const Tensor& token_index, const Tensor& weights, std::int64_t tokens,
                            const GroupedUnpermuteOptions& options = {});

struct SparseMmOptions {
  bool transpose_a = false;
  bool transpose_b = false;
};

/// The matrix of `shape` that has `values` at the `[2, count]` `indices`, times `b`.
/// Values at the same place add up, in order.
Tensor sparse_mm(const Tensor& indices, const Tensor& values, const Dims& shape, const Tensor& b,
                 const SparseMmOptions& options = {});

struct SemiStructured {
  Tensor values;
  Tensor positions;
};

/// The two largest magnitudes of every four neighbours in an int8 `[out, in]` weight, in order.
/// Each byte of `positions` has four places of two bits, the first lowest. 8 must divide `in`.
SemiStructured to_semi_structured(const Tensor& weight);

struct SemiStructuredOptions {
  std::optional<DType> dtype = {};
};

/// `scaled_mm` of the int8 `x` and the transpose of a weight from `to_semi_structured`.
Tensor semi_structured_mm(const Tensor& x, const Tensor& values, const Tensor& positions,
                          const Tensor& x_scale = {}, const Tensor& w_scale = {},
                          const Tensor& bias = {}, const SemiStructuredOptions& options = {});

}  // namespace eaves

#pragma GCC visibility pop
