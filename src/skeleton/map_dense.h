#pragma once

#include "skeleton/map.h"

namespace eaves {

/// Runs the commonest map, which needs no promotion, broadcasting or layout: of numbers, and of
/// contiguous CPU tensors with one shape and one floating dtype. False for any other, and where
/// derivatives are taken.
bool run_dense_map(const MapCall& call, Inputs inputs, Tensor& result);

}  // namespace eaves
