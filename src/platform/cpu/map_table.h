#pragma once

#include "platform/cpu/map.h"

namespace eaves::cpu {

/// Runs a large map of one 16-bit input by computing all 65,536 results and looking them up, if
/// that is faster. False, with nothing done, otherwise.
bool try_table(const Plan& plan, const MapLoops& loops, const void* functor);

}  // namespace eaves::cpu
