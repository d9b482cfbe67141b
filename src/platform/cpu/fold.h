#pragma once

#include "platform/cpu/map.h"

namespace eaves::cpu {

/// Folds input 0, or with `loops` runs a map and folds its summed outputs.
///
/// Values meet in SIMD accumulators of the compute type for a block at a time, and blocks in
/// float64 or int64. Blocks, and the chunks that threads share, follow from the shape alone.
void run_fold(const Plan& plan, const MapLoops* loops, const void* functor);

}  // namespace eaves::cpu
