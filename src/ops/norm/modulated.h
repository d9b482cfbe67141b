#pragma once

#include "ops/norm/weights.h"

namespace eaves {

/// The weights with which a norm of `x` gives what `w` does, times `1 + scale`, plus `shift`.
RowWeights modulated(const RowWeights& w, const Tensor& x, const Tensor& scale, const Tensor& shift,
                     Site site = EAVES_CALLER);

}  // namespace eaves
