// The random skeleton. Element i, in logical order, depends on the seed, the offset and i alone.
// Tensors that are not contiguous cost a copy each.
#pragma once

#include "core/check.h"
#include "platform/random_jobs.h"

namespace eaves {

/// Samples with the shape, dtype, device and memory order of `like`, found in `compute`. `input`
/// broadcasts to them, for a kind that has one.
Tensor draw(const Tensor& like, const RandomKernel& job, DType compute, const Tensor& input = {},
            Site site = EAVES_CALLER);

/// The packed mask for as many elements as `like` has.
Tensor draw_bits(const Tensor& like, const RandomKernel& job, Site site = EAVES_CALLER);

/// Dropout, and if it is wanted, the mask.
Tensors drop(const Tensor& x, const RandomKernel& job, bool with_mask, Site site = EAVES_CALLER);

/// `x * mask * scale`, for a packed mask that is long enough.
Tensor mask_by_bits(const Tensor& x, const Tensor& bits, double scale, Site site = EAVES_CALLER);

}  // namespace eaves
