#pragma once

#include "platform/cpu/map.h"

namespace eaves::cpu {

/// Runs a bitwise functor of two on whole vectors, whatever the dtype. False if the operands are
/// not single values and dense runs of the result's dtype.
bool try_words(const Plan& plan, const MapLoops& loops, const void* functor);

}  // namespace eaves::cpu
