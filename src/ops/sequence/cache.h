// What the operators that write to paged caches share.
#pragma once

#include "ops/sequence/checks.h"
#include "skeleton/place.h"

namespace eaves {

void require_slots(const Tensor& slots, const Tensor& heads, Site site);

/// Checks a cache that `heads` are written to. One of other integers needs a scale.
Coding cache_for(const Named& cache, const Tensor& heads, const Named& scale,
                 const Named& zero_point, Site site);

/// Checks the slots against each cache that is given, for Placing.
Tensor slots_in(const Tensors& caches, const Tensor& slots, Site site);

}  // namespace eaves
