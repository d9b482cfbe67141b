#include "aclnn/function.h"

namespace eaves::acl {

/// aclnn_clamp.h: x limited to the range from low to high.
void ClampTensor(In x, MaybeIn low, MaybeIn high, Out y) {
  put(y, [&] { return clamp(x, low, high); });
}

/// aclnn_clamp.h: x limited to the range from low to high.
void Clamp(In x, MaybeScalar low, MaybeScalar high, Out y) { ClampTensor(x, low, high, y); }

/// aclnn_clamp.h: max(x, low).
void ClampMin(In x, Scalar low, Out y) { ClampTensor(x, low, {}, y); }

/// aclnn_clamp.h: min(x, high), in place.
void InplaceClampMax(InOut x, Scalar high) { ClampTensor(x, {}, high, x); }

/// aclnn_minimum.h: The smaller of a and b.
void Minimum(In a, In b, Out y) {
  put(y, [&] { return minimum(a, b); });
}

/// aclnn_maximum.h: The larger of a and b.
void Maximum(In a, In b, Out y) {
  put(y, [&] { return maximum(a, b); });
}

/// aclnn_eq_tensor.h: 1 where a == b, otherwise 0, in any dtype.
void EqTensor(In a, In b, Out y) {
  put(y, [&] { return eq(a, b); });
}

/// aclnn_gt_scalar.h: 1 where a > b, otherwise 0, in any dtype.
void GtScalar(In a, Scalar b, Out y) {
  put(y, [&] { return gt(a, b); });
}

/// aclnn_s_where.h: a where cond holds, otherwise b.
void SWhere(In cond, In a, In b, Out y) {
  put(y, [&] { return where(cond, a, b); });
}

/// aclnn_masked_fill_scalar.h: Writes value wherever mask holds.
void InplaceMaskedFillScalar(InOut x, In mask, Scalar value) {
  put(x, [&] { return masked_fill(x, mask, value); });
}

/// aclnn_masked_fill_tensor.h: Writes value, which has one element, wherever mask holds.
void InplaceMaskedFillTensor(InOut x, In mask, In value) {
  expect(value.numel() == 1, "value", "one element", value.shape());
  put(x, [&] { return masked_fill(x, mask, value.view({})); });
}

/// aclnn_tril.h: x where column - row <= diagonal, otherwise 0.
void Tril(In x, int64_t diagonal, Out y) {
  put(y, [&] { return tril(x, diagonal); });
}

/// aclnn_triu.h: x where column - row >= diagonal, otherwise 0.
void Triu(In x, int64_t diagonal, Out y) {
  put(y, [&] { return triu(x, diagonal); });
}

/// aclnn_triu.h: aclnnTriu in place.
void InplaceTriu(InOut x, int64_t diagonal) { Triu(x, diagonal, x); }

}  // namespace eaves::acl
