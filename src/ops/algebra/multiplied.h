#pragma once

#include "skeleton/map.h"

namespace eaves {

/// `a * b`, with a map's options.
Tensor multiplied(const Tensor& a, const Tensor& b, const MapOptions& options,
                  Site site = EAVES_CALLER);

}  // namespace eaves
