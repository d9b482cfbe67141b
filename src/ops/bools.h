#pragma once

#include "core/promotion.h"
#include "core/variable.h"
#include "skeleton/basic.h"
#include "skeleton/launch.h"

namespace eaves {

/// `x` as an operand of a result of `dtype`. Bools compute as integers, among which a fraction
/// would vanish and -1 would cancel 1, so their operands become bools first.
inline Tensor operand_for(const Tensor& x, DType dtype) {
  if (dtype != DType::boolean || is_storage(x.dtype())) return x;
  if (x.is_number()) return number(x) != 0;
  const Aside aside;
  return as_dtype(detach(x), dtype);
}

}  // namespace eaves
