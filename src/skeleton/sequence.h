// Tensors whose values follow from their positions.
#pragma once

#include "core/check.h"
#include "core/layout.h"
#include "platform/layout_jobs.h"

namespace eaves {

Tensor sequence(const SequenceKernel& job, std::int64_t count, DType dtype, Device device,
                Site site = EAVES_CALLER);

/// 0, `step`, 2 * `step` and so on, as scratch.
Tensor counting(std::int64_t count, DType dtype, Device device, std::int64_t step = 1);

/// Each element's flat position on `axes` of `x`, with size 1 on its other axes, as scratch.
Tensor positions_on(const Tensor& x, Axes axes, DType dtype);

/// For each of `count` positions, the run that it lies in, or after the last the number of runs.
/// `ends` does not fall. The result is scratch.
Tensor run_owners(const Tensor& ends, std::int64_t count, Site site = EAVES_CALLER);

}  // namespace eaves
