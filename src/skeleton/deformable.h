// The skeleton of multi-scale deformable attention, with its derivatives.
#pragma once

#include "core/check.h"

namespace eaves {

/// Takes checked arguments as multi_scale_deformable_attention does, and gives
/// [batch, queries, heads, channels].
Tensor attend_deformably(const Tensor& value, const Dims& heights, const Dims& widths,
                         const Tensor& locations, const Tensor& weights, Site site = EAVES_CALLER);

}  // namespace eaves
