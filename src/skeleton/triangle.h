#pragma once

#include "platform/algebra_jobs.h"
#include "skeleton/launch.h"

namespace eaves {

/// tril or triu, with their derivatives. Undefined where the kernel does not suit.
Tensor try_triangle(const Tensor& x, const TriangleKernel& job, Site site);

}  // namespace eaves
