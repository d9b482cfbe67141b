// The gemm skeleton: matrix products of any strides and floating dtypes, added in float32 or wider.
#pragma once

#include "core/check.h"

namespace eaves {

/// `a @ b + addend`, rounded once, to `dtype`. Leading axes are a batch, and must broadcast. The
/// addend broadcasts to the result, and may be left out.
Tensor gemm(const Tensor& a, const Tensor& b, DType dtype, const Tensor& addend = {},
            Site site = EAVES_CALLER);

/// The same, but a forward may keep only 11 bits of each float32 operand.
Tensor rough_gemm(const Tensor& a, const Tensor& b, DType dtype, const Tensor& addend, Site site);

/// The first into `target`, which may be the addend. It has no derivative.
void gemm_into(const Tensor& target, const Tensor& a, const Tensor& b, const Tensor& addend = {},
               Site site = EAVES_CALLER);

}  // namespace eaves
