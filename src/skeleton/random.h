// The random skeleton. Element i, in logical order, depends on the seed and on i alone.
#pragma once

#include "core/check.h"
#include "platform/jobs.h"

namespace eaves {

/// Random values with the shape, dtype, device and memory order of `like`.
Tensor draw(const Tensor& like, const RandomKernel& job, Site site = EAVES_CALLER);

}  // namespace eaves
