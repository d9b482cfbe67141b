// The place skeleton: see platform/tiles/place.h. It has no derivative, and runs within a launch
// that has checked its tensors. They all broadcast to the source, which is `[tokens..., heads,
// channels]`.
#pragma once

#include "platform/tiles/place.h"
#include "skeleton/coding.h"

namespace eaves {

struct Placing {
  Coding source;
  tiles::PlaceKernel::Norm norm = tiles::PlaceKernel::no_norm;
  double eps = 0;
  Terms weights = {};
  Tensor cos = {};
  Tensor sin = {};
  tiles::PlaceKernel::Pairs pairs = tiles::PlaceKernel::halves;
  Tensor plain = {};  ///< It may be the source.
  Coding cache = {};  ///< `[pages, page_size, heads, channels]`. Its terms are applied on the way.
  Tensor slots = {};  ///< From last_slots().
};

void place_heads(const Launch& launch, const Placing& how);

}  // namespace eaves
