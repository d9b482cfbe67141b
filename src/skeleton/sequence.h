// Tensors whose values follow from their positions.
#pragma once

#include "core/check.h"
#include "platform/layout_jobs.h"

namespace eaves {

Tensor sequence(const SequenceKernel& job, std::int64_t count, DType dtype, Device device,
                Site site = EAVES_CALLER);

/// 0, 1, 2 and so on, in int64.
Tensor counting(std::int64_t count, Device device, Site site = EAVES_CALLER);

/// For each of `count` positions, the run that it lies in, or after the last the number of runs.
/// `ends` is contiguous int64, and does not fall.
Tensor run_owners(const Tensor& ends, std::int64_t count, Site site = EAVES_CALLER);

}  // namespace eaves
