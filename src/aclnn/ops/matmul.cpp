#include "aclnn/function.h"

namespace eaves::acl {

/// aclnn_matmul.h: The matrix product, with batch axes that broadcast. The operands may differ in
/// dtype. Every precision adds in float32 or wider.
void Matmul(In a, In b, Out y, int8_t /*precision*/) {
  const bool is_wide_enough = promote(b.dtype(), y.dtype()) == b.dtype();
  put(y, [&] { return matmul(is_wide_enough ? Tensor(a) : as_wide_as(a, y), b); });
}

/// aclnn_mm.h: aclnnMatmul of two matrices.
void Mm(In a, In b, Out y, int8_t precision) {
  expect_rank(a, 2, 2);
  expect_rank(b, 2, 2);
  Matmul(a, b, y, precision);
}

/// aclnn_mv.h: aclnnMatmul of a matrix and a vector.
void Mv(In matrix, In vector, Out y, int8_t precision) {
  expect_rank(matrix, 2, 2);
  expect_rank(vector, 1, 1);
  Matmul(matrix, vector, y, precision);
}

/// aclnn_batch_matmul.h: aclnnMatmul with one batch axis.
void BatchMatMul(In a, In b, Out y, int8_t precision) {
  expect_rank(a, 3, 3);
  expect_rank(b, 3, 3);
  Matmul(a, b, y, precision);
}

/// aclnn_trans_matmul_weight.h: Readies a weight for products. They read it by its strides whatever
/// its format, so it stays as it is.
void TransMatmulWeight(Quantized w) { expect_rank(w, 2, 3); }

/// aclnn_weight_quant_batch_matmul_v2.h: x[M, K] times ((w[K, N] + w_offset) * w_scale), plus
/// bias. w is int8 or int4. w_scale and w_offset are [K / group, N], or with group 0, one for each
/// column or for all. y_scale and y_offset must be null. Unconfirmed: the meaning of w_offset.
void WeightQuantBatchMatmulV2(In x, Quantized w, In w_scale, MaybeIn w_offset, MaybeIn y_scale,
                              MaybeIn y_offset, MaybeIn bias, int64_t group, Out y) {
  expect_supported(!y_scale.defined() && !y_offset.defined(), "y_scale and y_offset", "null");
  expect_rank(w, 2, 2);
  require_dtype(w, w.integer >= 0 || w.dtype() == DType::int8, "w", "int8 or int4", kCaller);
  const Tensor weight = (w.integer == 1 ? unpack_int4(w) : Tensor(w)).permute({1, 0});
  const int64_t depth = w.size(0) * (w.integer == 0 ? 2 : 1);
  expect(group == 0 || (group > 0 && depth % group == 0), "group", "0, or a divisor of K", group);
  const Dims shape = {group == 0 ? 1 : depth / group, weight.size(0)};
  const auto by_column = [&](In factors) {
    if (!factors.defined()) return Tensor();
    require_broadcasts(factors, shape, factors.name, kCaller);
    return factors.expand(shape).permute({1, 0});
  };
  put(y, [&] {
    return weight_only_linear(as_wide_as(x, y), weight, by_column(w_scale), by_column(w_offset),
                              bias.defined() ? reshaped(bias, bias.numel()) : Tensor());
  });
}

/// aclnn_triangular_solve.h: Solves matrix * solution = rhs, or with transpose, that of the
/// transposed matrix. matrix_copy gets the matrix.
void TriangularSolve(In rhs, In matrix, bool upper, bool transpose, bool unit_diagonal,
                     Out solution, MaybeOut matrix_copy) {
  expect_rank(matrix, 2, kMaxRank);
  Dims order;
  for (int i = 0; i < matrix.rank(); ++i) order.push_back(i);
  if (transpose) std::swap(order[order.size() - 1], order[order.size() - 2]);
  put(solution, [&] {
    return solve_triangular(matrix.permute(order), rhs, {upper != transpose, true, unit_diagonal});
  });
  put(matrix_copy, [&] { return matrix.expand(matrix_copy.shape()); });
}

}  // namespace eaves::acl
